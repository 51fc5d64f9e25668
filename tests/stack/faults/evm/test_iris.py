"""Iris as it really behaves. Transfers from Arbitrum are fast ones here."""

import asyncio

from msgspec.structs import replace

from tests.support.books import (
    all_reach,
    attempts,
    circles_fee,
    entries,
    gives_reason,
    journaled,
    open_books,
    payout_id,
)
from tests.support.processes import frozen
from tests.support.world import ARBITRUM, BASE, holds, until
from tollway.chains.cctp import Message
from tollway.devnet import attester

TEN_USDC = 10_000_000
FOR_EVER = 10**6
# The kernel picks a gateway for each connection. This many reach both.
QUOTES_TO_REACH_EACH_GATEWAY = 32


async def booked(payment, kind):
    query = "SELECT amount FROM ledger WHERE reference = $1 AND kind = $2"
    return [row[0] for row in await payment.world.sql(query, await payout_id(payment), kind)]


async def has_a_fast_price(mesh):
    """Until Iris has named one, transfers go standard. Each gateway learns it in its own time."""

    async def is_quoted():
        for _ in range(QUOTES_TO_REACH_EACH_GATEWAY):
            if not int((await mesh.quote(ARBITRUM, BASE, TEN_USDC))["bridgeFee"]):
                return False
        return True

    await until(is_quoted, "the price of a fast transfer")


async def test_after_one_429_no_replica_asks_until_the_penalty_is_over(mesh):
    async with open_books(mesh) as books:
        await mesh.stack.steer_iris(outageStatus=429)
        first, second = await asyncio.gather(
            books.pay(BASE, ARBITRUM), books.accrued(BASE, ARBITRUM)
        )
        await until(lambda: mesh.sql("SELECT FROM iris_budget WHERE paused_until > now()"))
        await mesh.stack.steer_iris(outageStatus=None)

        await books.release(second)
        burn = (await second.reaches("attesting"))["burnTxHash"]
        await (await books.pay(BASE, BASE)).reaches("settled")
        assert not [path for path in mesh.iris.paths if burn in path]
        assert not await entries(first, "attempt_failed")

        await mesh.sql("UPDATE iris_budget SET paused_until = now()")
        await all_reach([first, second], "settled")


async def test_an_overdue_attestation_shows_as_stuck_is_in_flight_and_is_still_polled(mesh):
    async with open_books(mesh) as books:
        await mesh.stack.steer_iris(delaySeconds=FOR_EVER)
        payment = await books.pay(BASE, ARBITRUM)
        await payment.reaches("ATTESTATION_TIMEOUT")
        assert await until(lambda: booked(payment, "burn")) == [await payment.quote()]
        assert (await payment.signal("refund"))[0] == 409
        await mesh.stack.steer_iris(delaySeconds=0)
        await payment.reaches("settled")


async def test_a_fast_transfer_books_its_fee_and_is_attested_again_when_it_expires(mesh):
    await has_a_fast_price(mesh)
    async with open_books(mesh) as books:
        await mesh.stack.steer_iris(expiryBlocks=0)
        payment = await books.pay(ARBITRUM, BASE, TEN_USDC)
        await payment.reaches("settled")

    assert "expired" in (await journaled(payment, "attestation_outdated"))["detail"]
    [burned] = await booked(payment, "burn")
    fee = burned * 13 // 100_000
    assert await booked(payment, "bridge_fee") == [fee]
    assert await payment.seller.balance() == burned - fee >= await payment.quote()


async def test_a_fee_that_has_become_too_low_shows_the_reason_and_goes_standard(mesh):
    await has_a_fast_price(mesh)
    async with open_books(mesh) as books:
        with frozen(mesh, "burner"):
            payment = await books.pay(ARBITRUM, BASE, TEN_USDC)
            await mesh.stack.steer_iris(fastFeeBps=50, delaySeconds=FOR_EVER)
        await gives_reason(payment, "insufficient_fee")
        await until(lambda: mesh.sql("SELECT FROM bridge_rates WHERE ppm = 5500"), "the new fee")
        await mesh.stack.steer_iris(delaySeconds=0)
        await payment.reaches("settled")

    assert await circles_fee(payment) == 0
    assert await booked(payment, "mint") == [await payment.seller.balance()]


async def test_attesters_that_rotate_before_or_after_the_chain_delay_the_mint_and_no_more(mesh):
    def refusals():
        return sum("reattest" in path for path in mesh.iris.paths)

    async def signed_by_unknown_attesters(generation):
        await mesh.stack.steer_iris(attesterGeneration=generation)
        before, payment = refusals(), await books.pay(BASE, ARBITRUM)
        await journaled(payment, "attestation_outdated")
        await holds(lambda: refusals() > before, "a request to attest again")
        return payment

    arbitrum = mesh.arbitrum
    async with open_books(mesh) as books:
        retired = await signed_by_unknown_attesters(1)
        await mesh.stack.steer_iris(attesterGeneration=0)
        await retired.reaches("settled")

        # Iris never signs this one again: it is the chain that was behind.
        early = await signed_by_unknown_attesters(2)
        for address in attester.attesters(2):
            transmitter = arbitrum.network.message_transmitter
            await arbitrum.send(transmitter, "enableAttester(address)", address)
        await early.reaches("settled")


async def test_a_well_signed_message_that_is_not_our_burn_is_never_minted(mesh):
    def halve(reply):
        for entry in reply["messages"]:
            if entry["status"] == "complete":
                ours = Message.decode(bytes.fromhex(entry["message"][2:]))
                other = replace(ours, amount=ours.amount // 2).encode()
                entry["message"] = "0x" + other.hex()
                entry["attestation"] = "0x" + attester.sign(other).hex()

    async with open_books(mesh) as books:
        mesh.iris.rewrite = halve
        payment = await books.pay(BASE, ARBITRUM)

        async def refused_or_minted():
            status = await payment.status()
            return "not our burn" in status.get("reason", "") or "mintTxHash" in status

        await until(refused_or_minted, "a verdict on the message")
        assert not await attempts(payment, "mint")
        mesh.iris.rewrite = None
        await payment.reaches("settled")
