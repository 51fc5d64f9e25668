import asyncio

import pytest
from stellar_sdk import Account, TransactionBuilder, scval

from tests.chains.stellar.test_sending import BURN, PAYOUT, allow
from tests.devnet.stellar.world import BUYER, CHANNELS, NOTRUST, OTHER, TREASURY, settings
from tollway.chains.ports import Misconfigured, Outflow, Unavailable
from tollway.chains.stellar import adapter, node


def pay_classically(world, sender, recipient, *amounts, close=True):
    account = Account(sender.public_key, world.sequence(sender))
    builder = TransactionBuilder(account, world.network.passphrase).add_time_bounds(0, 0)
    for amount in amounts:
        builder.append_payment_op(recipient, world.client.usdc, amount)
    envelope = builder.build()
    envelope.sign(sender)
    assert world.submit(envelope) == "PENDING"
    if close:
        world.close()
    return envelope.hash_hex()


async def read_all(world, cursor):
    movements = []
    while True:
        page = await world.treasury.history(cursor)
        movements, cursor = movements + list(page.movements), page.cursor
        if page.balance is not None:
            return movements, page


async def test_history_explains_the_balance_and_signings_name_what_the_key_did(world):
    opening = await world.treasury.opening()
    pulled, paid = await world.land(await world.pull()), await world.land(PAYOUT)
    await allow(world)
    burned = await world.land(BURN)
    pay_classically(world, BUYER, TREASURY.public_key, "1")
    by_hand = pay_classically(world, TREASURY, OTHER.public_key, "2")
    destroyed = pay_classically(world, TREASURY, world.network.usdc_issuer, "3")

    movements, last = await read_all(world, opening.cursor)
    signed = (await world.treasury.signings(opening.cursor)).tx_hashes

    assert opening.balance + sum(m.amount for m in movements) == last.balance
    assert last.balance == await world.balance(TREASURY)
    assert [m.event_id for m in movements[:3]] == [p.event_id for p in (pulled, paid, burned)]
    assert [signed[0], *signed[2:]] == [paid.tx_hash, burned.tx_hash, by_hand, destroyed]
    assert await world.treasury.outflow(signed[1]) == Outflow(amount=0)
    assert await world.treasury.outflow(burned.tx_hash) == Outflow(
        amount=BURN.amount, recipient=BURN.target.recipient.hex()
    )


async def test_a_stranger_who_moves_nothing_from_the_treasury_is_no_signing(world):
    start = (await world.treasury.opening()).cursor
    parties = [scval.to_address(each.public_key) for each in (OTHER, TREASURY, OTHER)]

    landed = world.run(
        world.call(world.network.usdc, "transfer_from", *parties, scval.to_int128(0))
    )

    assert landed["status"] == "SUCCESS"
    assert not (await world.treasury.signings(start)).tx_hashes
    assert not (await world.treasury.history(start)).movements


async def test_paging_misses_nothing_over_crowded_ledgers_and_long_gaps(world, monkeypatch):
    monkeypatch.setattr(node, "EVENTS_PER_PAGE", 3)
    start = (await world.treasury.opening()).cursor
    for count in (6, 1, 2):
        pay_classically(world, BUYER, TREASURY.public_key, *["1"] * count, close=False)
        pay_classically(world, OTHER, TREASURY.public_key, "2")
    world.close(25_000)
    pay_classically(world, BUYER, TREASURY.public_key, "4", "4", "4")

    movements, _ = await read_all(world, start)

    assert [m.amount // 10**7 for m in movements] == [*[1] * 6, 2, 1, 2, 1, 1, 2, 4, 4, 4]
    assert len({m.event_id for m in movements}) == 15


async def test_a_node_that_lags_or_has_forgotten_gives_no_history(world):
    world.ledger.retention = 5
    start = world.latest
    world.close(10)

    for cursor in (start, world.latest + 1):
        with pytest.raises(Unavailable):
            await world.treasury.history(str(cursor))


async def test_waiting_out_outlasts_a_transaction_in_flight(world, monkeypatch):
    attempt, asked = await world.sign(PAYOUT, world.only(CHANNELS[0])), world.methods.call

    def closing(method, params):
        if method == "getHealth":
            asyncio.get_running_loop().call_soon(world.close)
        return asked(method, params)

    monkeypatch.setattr(world.methods, "call", closing)
    await world.treasury.wait_out()

    assert attempt.signed.notes["max_time"] < world.ledger.state.close_times[-2]


@pytest.mark.parametrize(
    ("changes", "hint"),
    [
        ({"passphrase": "Another Network"}, "rpcUrls"),
        ({"usdc_issuer": OTHER.public_key}, "usdcIssuer"),
        ({"forwarder": settings("stellar:pubnet").forwarder}, "forwarder"),
        ({"treasury": NOTRUST.public_key}, "trustline"),
    ],
)
async def test_settings_that_the_chain_contradicts_are_named(world, changes, hint):
    await world.treasury.check()

    with pytest.raises(Misconfigured, match=hint):
        await adapter.treasury(settings(**changes), world.rpc, world.clock).check()
