"""A gas key that leaves the settings while its pull is under way."""

import asyncio

from tests.support import spares
from tests.support.gateways import paid, signed, slow_chain
from tests.support.world import BASE, until


async def test_a_key_that_is_dropped_too_early_shows_and_its_payment_is_made_once(edge):
    seller = await edge.seller(BASE)
    payment, table = await edge.sign(seller, BASE), spares.table_of(edge, BASE)
    before = await edge.chains[BASE].balance(payment.payer)

    async def dropped():
        _, listing = await edge.cli("gas", "list", "--network", BASE, "--json")
        return [key["address"] for key in listing["items"] if key["standing"] == "dropped"]

    try:
        with slow_chain(edge):
            answer = asyncio.create_task(payment.succeeds())
            query = "SELECT signer FROM attempts WHERE tx_hash = $1"
            [[key]] = await edge.sql(query, await signed(edge, seller))
            spares.drop_gas_account(edge, BASE, key)
            await edge.stack.restart("puller", "minter")

            assert await dropped() == [key]
            status, said = await edge.cli("check", "--network", BASE)
            assert status == 1
            assert f"gas key {key}: it is not in gasAddresses" in said

        await answer
        await paid(seller, await payment.quote())
        assert await edge.chains[BASE].balance(payment.payer) == before - payment.amount

        async def is_unneeded():
            return not await dropped()

        await until(is_unneeded, "its attempts to end")
    finally:
        spares.change(edge, BASE, **{"ownAddresses": None} | table)
        await edge.stack.restart("puller", "minter")
