"""A whole Stellar stack behind nodes that answer wrongly, judged by the wallets."""

from stellar_sdk import Payment

from tests.support.hostile.stellar import torn_not_found
from tests.support.world import STELLAR, open_world, until
from tollway.devnet.stellar.client import Client

SERVICES = ("gateway", "coordinator", "puller", "burner", "recorder")
OPEN_FIRST_TRANSFERS = """
    SELECT tx_hash FROM attempts
    WHERE effect_key LIKE '%:transfer' AND number = 1 AND ending IS NULL
"""


async def test_a_landed_transfer_that_is_not_found_is_paid_once(tmp_path):
    async with open_world(tmp_path, networks=[STELLAR], services=SERVICES, proxied=True) as world:
        seller, chain, torn = await world.seller(STELLAR), world.chains[STELLAR], []
        # Other people's money, from which a second payout could be made.
        client = Client(STELLAR, chain.rpc)
        await client.send([Payment(chain.network.treasury, client.usdc, "5")], client.root)

        async def tear_the_transfer(call, forward):
            """Answers only once the transfer has landed, so that its sequence shows as spent."""
            if call["method"] not in ("getLedgerEntries", "getTransaction"):
                return await forward(call)
            hashes = [row["tx_hash"] for row in await world.sql(OPEN_FIRST_TRANSFERS)]
            if hashes:
                await until(seller.balance)
            if call["params"].get("hash") not in hashes:
                return await forward(call)
            torn.append(call)
            return await torn_not_found(call, forward)

        with world.proxies[STELLAR].using(tear_the_transfer):
            payment = await world.pay(seller, STELLAR)
            await payment.reaches("settled")

        assert torn
        assert await seller.balance() == await payment.quote()
