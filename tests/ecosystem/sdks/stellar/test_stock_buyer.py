from tests.ecosystem.sdks.stellar import buyer
from tollway.chains.ports import Terms
from tollway.chains.stellar import adapter
from tollway.clock import wall_clock
from tollway.devnet.chains import STELLAR, local_chain


async def test_the_stock_buyer_signs_a_payment_that_passes_every_check(tmp_path):
    async with local_chain(STELLAR, tmp_path, block_seconds=0.25) as chain:
        network, key = chain.network, chain.genesis.buyer_keys[0]
        terms = Terms(
            asset=network.usdc, pay_to=network.treasury, amount=12_345_678, max_timeout_seconds=3600
        )
        requirements = {
            "scheme": "exact",
            "network": STELLAR,
            "asset": terms.asset,
            "payTo": terms.pay_to,
            "amount": str(terms.amount),
            "maxTimeoutSeconds": terms.max_timeout_seconds,
        }
        verifier = adapter.verifier(network, chain.rpc, wall_clock)

        payload = await buyer.sign(chain, key, requirements | {"extra": verifier.supported_extra()})

        payment = await verifier.check(verifier.parse(payload, terms), terms)
        assert (payment.payer, payment.amount) == (chain.local.address_of(key), terms.amount)
