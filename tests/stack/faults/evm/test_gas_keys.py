"""A gas key that a thief keeps empty."""

from tests.stack.audit.operating import tollway
from tests.stack.faults.families.chains import keeping_sends
from tests.support.books import attempts, open_books, signed
from tests.support.journaling import journaled_command
from tests.support.world import ARBITRUM, BASE, until


async def test_another_key_mints_for_an_abandoned_one_whose_bytes_then_pay_nothing(mesh):
    base = mesh.base
    async with open_books(mesh) as books:
        payment = await books.accrued(ARBITRUM, BASE)
        with keeping_sends(base.proxy) as kept:
            await books.release(payment)
            stuck = await signed(payment, "mint")
            address, key = stuck["signer"], (stuck["signer"], "--network", BASE)
            gas = await base.rpc.call("eth_getBalance", [address, "latest"])
            await base.rpc.call("anvil_setBalance", [address, "0x0"])

        async def is_minted():
            # A repricing that was under way can outlast one run.
            assert (await tollway(mesh, "gas", "abandon", *key))[0] == 0
            return await payment.seller.balance()

        async def has_landed():
            await kept.deliver()
            count = await base.rpc.call("eth_getTransactionCount", [address, "latest"])
            return int(count, 16) > stuck["slot"]

        try:
            assert "retire it first" in (await tollway(mesh, "gas", "abandon", *key))[1]
            await journaled_command(mesh, "gas retire", *key)
            await journaled_command(mesh, "gas abandon", *key)
            await until(is_minted, "a mint by another key")
            assert (await attempts(payment, "mint"))[-1]["signer"] != address
            assert "was abandoned" in (await tollway(mesh, "gas", "reinstate", *key))[1]
        finally:
            await base.rpc.call("anvil_setBalance", [address, gas])
            # With its nonce used, the key can serve the next test.
            await until(has_landed, "the abandoned mint")
            await mesh.sql("UPDATE gas_keys SET accepted_until = NULL")
