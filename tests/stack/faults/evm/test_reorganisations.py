"""Nothing counts before `finalDepth`, and what a reorganisation takes away happens once."""

import asyncio

from eth_account import Account

from tests.support.books import all_reach, entries, journaled, open_books, payout_id
from tests.support.processes import frozen
from tests.support.world import ARBITRUM, BASE, holds


async def cancel_authorization(anvil, key, payment):
    network = anvil.network
    nonce = payment.body["paymentPayload"]["payload"]["authorization"]["nonce"]
    domain = {
        "name": network.eip712_name,
        "version": network.eip712_version,
        "chainId": network.chain_id,
        "verifyingContract": network.usdc,
    }
    fields = [{"name": "authorizer", "type": "address"}, {"name": "nonce", "type": "bytes32"}]
    values = {"authorizer": payment.payer, "nonce": nonce}
    signed = Account.sign_typed_data(key, domain, {"CancelAuthorization": fields}, values)
    await anvil.usdc(
        "cancelAuthorization(address,bytes32,bytes)",
        *(payment.payer, bytes.fromhex(nonce[2:]), bytes(signed.signature)),
    )


async def test_a_pull_that_is_reorganised_away_funds_no_payout_until_it_lands_again(mesh):
    base, key = mesh.base, mesh.chains[BASE].genesis.buyer_keys[0]
    async with open_books(mesh) as books:
        payments = again, gone = [await books.sign(BASE, BASE, key=key) for _ in range(2)]
        async with base.halted():
            for payment in payments:
                await base.pooled(await books.accepted(payment), "pull")
            await base.mine()
            await asyncio.gather(*map(books.answered, payments))
            with base.dropping():
                await base.reorganise(1)
                await cancel_authorization(base, key, gone)
                for _ in range(base.network.final_depth):
                    await base.mine()
                await journaled(again, "reorganised")
                status = await gone.reaches("PULL_REVERSED")
                assert not await payout_id(again)
                assert await again.seller.balance() == 0
        await again.reaches("settled")

    assert not status["resumable"]
    assert len(await entries(again, "included")) >= 2


async def test_a_transfer_burn_mint_and_refund_that_are_reorganised_away_happen_once(mesh):
    base, seen = mesh.base, set()

    async def note_receipts(call, forward):
        reply = await forward(call)
        if call["method"] == "eth_getTransactionReceipt" and reply.get("result"):
            seen.add(call["params"][0])
        return reply

    async with open_books(mesh) as books:
        transfer, burn, mint, refund = payments = await asyncio.gather(
            books.accrued(BASE, BASE),
            books.accrued(BASE, ARBITRUM),
            books.accrued(ARBITRUM, BASE),
            books.accrued(BASE, BASE),
        )
        async with base.halted():
            await books.release(transfer, burn, mint)
            await refund.signal("refund")
            steps = ("transfer", "burn", "mint", "refund")
            hashes = set(await asyncio.gather(*map(base.pooled, payments, steps)))
            with base.proxy.using(note_receipts):
                await base.mine()
                await holds(lambda: hashes <= seen, "the workers to see their receipts")
            with base.dropping() as sent_again:
                with frozen(mesh, "burner", "minter"):
                    await base.reorganise(1)
                    for _ in range(base.network.final_depth):
                        await base.mine()
                await holds(lambda: hashes <= sent_again, "the same bytes again")
                assert [await each.seller.balance() for each in payments] == [0] * 4
        await all_reach([transfer, burn, mint], "settled")
        await refund.reaches("refunded")
