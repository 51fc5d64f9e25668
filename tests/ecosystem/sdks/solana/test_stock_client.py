from tests.ecosystem.sdks.solana import stock
from tests.support.solana_cluster import BUYER, TREASURY, USDC, running_cluster
from tollway.chains.ports import Terms
from tollway.devnet.chains import SOLANA
from tollway.messages.calls import Pull


async def test_the_stock_buyer_s_payment_lands_and_solana_py_reads_it_back():
    async with running_cluster() as cluster:
        asset, pay_to = str(USDC), str(TREASURY.pubkey())
        extra = cluster.verifier.supported_extra() | {"memo": "invoice 42, café"}
        requirements = {"scheme": "exact", "network": SOLANA, "asset": asset, "payTo": pay_to}
        requirements |= {"amount": "10000", "maxTimeoutSeconds": 60, "extra": extra}
        terms = Terms(
            asset=asset, pay_to=pay_to, amount=10_000, max_timeout_seconds=60, extra=extra
        )

        payload = await stock.sign(cluster.url, str(BUYER), requirements)
        payment = await cluster.verifier.check(cluster.verifier.parse(payload, terms), terms)
        tx_hash = (await cluster.make("pull", Pull(payment))).proof.tx_hash

        seen = await stock.read(cluster.url, str(BUYER.pubkey()), asset, tx_hash)
        assert seen == {"balance": 9_990_000, "fee": 10_001, "history": [tx_hash]}
