"""What these tests ask of a world, beyond what all tests do."""

from tests.support.world import until

# No hash, address or amount can hold this by chance.
CASE = "aml_4711"
REASON = f"case {CASE} <b>"
# The hashes of all that a treasury has signed to move these settlements' money.
_SIGNED = """SELECT DISTINCT s.id, tx_hash FROM unnest($1::text[]) s(id)
             LEFT JOIN payout_members m ON settlement_id = s.id
             JOIN attempts ON effect_key IN (
                 s.id || ':refund', payout_id || ':transfer', payout_id || ':burn')"""


async def hold(world, path):
    status, reply = await world.admin("POST", f"{path}/hold", {"reason": REASON})
    assert status == 200, reply
    return reply


async def release(world, path):
    status, reply = await world.admin("POST", f"{path}/release", {"reason": "cleared"})
    assert status == 200, reply
    return reply


async def signed_for(world, payments):
    """Gives (settlement id, hash) pairs."""
    return list(map(tuple, await world.sql(_SIGNED, [payment.id for payment in payments])))


async def comes_to_rest(payment):
    """Waits until its refund or payout has been stopped by a hold."""

    async def is_stopped():
        return "stopped_by_hold" in [line["event"] for line in await payment.journal()]

    await until(is_stopped, "a hold to stop it")


async def others_are_paid(world, source, destination=None):
    """Pays another merchant in full. All that was due before it has then had its turn."""
    payment = await world.pay(await world.seller(destination or source), source)
    await payment.reaches("settled")


async def books_close(world):
    status, report = await world.cli("audit", "--json")
    assert status == 0, report
