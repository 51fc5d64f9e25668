"""Through the real sender and its journal, judged by balances on the chain."""

from base64 import b64decode

from solders.transaction import VersionedTransaction

from tests.support.rpc_proxy import HangUp
from tests.support.world import SOLANA, open_world, until

BATCHING = {"threshold": "99000000", "maxAgeSeconds": 86400}


def fee_payer(send):
    return str(
        VersionedTransaction.from_bytes(b64decode(send["params"][0])).message.account_keys[0]
    )


async def test_a_transfer_that_landed_is_not_made_again_after_an_outage_and_a_null(tmp_path):
    async with open_world(tmp_path, networks=[SOLANA], proxied=True) as world:
        chain, proxy, nulls = world.chains[SOLANA], world.proxies[SOLANA], []
        # Another merchant's money, out of which a second payment could be made.
        saver = await world.seller(SOLANA, payout=BATCHING)
        await (await world.pay(saver, SOLANA, 1_000_000)).accrues()
        seller = await world.seller(SOLANA)

        async def goes_away_after_the_transfer(call, forward):
            if call["method"] == "sendTransaction" and fee_payer(call) == chain.network.treasury:
                proxy.down = True
                await forward(call)
                raise HangUp
            return await forward(call)

        async def one_null_from_history(call, forward):
            reply = await forward(call)
            is_status = call["method"] == "getSignatureStatuses"
            if is_status and call["params"][1]["searchTransactionHistory"] and not nulls:
                nulls.extend(call["params"][0])
                reply["result"]["value"] = [None] * len(nulls)
            return reply

        with proxy.using(goes_away_after_the_transfer):
            payment = await world.pay(seller, SOLANA, 250_000)
            await until(seller.balance, "the transfer to land")
        # Past its blockhash, and past the node's recent statuses.
        await chain.rpc.call("skipAhead", [350])
        with proxy.using(one_null_from_history):
            proxy.down = False
            await payment.reaches("settled")

        assert nulls
        assert await seller.balance() == 249_200
