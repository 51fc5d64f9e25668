import asyncio

import pytest
from stellar_sdk import Account, TransactionBuilder, scval

from tests.chains.stellar.test_sending import BURN, PAYOUT, allow
from tests.support.stellar_model import BUYER, CHANNELS, NOTRUST, OTHER, TREASURY, settings
from tollway.chains.ports import Misconfigured, Outflow, Unavailable
from tollway.chains.stellar import adapter, node


def pay_classically(model, sender, recipient, *amounts, close=True):
    account = Account(sender.public_key, model.sequence(sender))
    builder = TransactionBuilder(account, model.network.passphrase).add_time_bounds(0, 0)
    for amount in amounts:
        builder.append_payment_op(recipient, model.client.usdc, amount)
    envelope = builder.build()
    envelope.sign(sender)
    assert model.submit(envelope) == "PENDING"
    if close:
        model.close()
    return envelope.hash_hex()


async def read_all(model, cursor):
    movements = []
    while True:
        page = await model.treasury.history(cursor)
        movements, cursor = movements + list(page.movements), page.cursor
        if page.balance is not None:
            return movements, page


async def test_history_explains_the_balance_and_signings_name_what_the_key_did(model):
    opening = await model.treasury.opening()
    pulled, paid = await model.land(await model.pull()), await model.land(PAYOUT)
    await allow(model)
    burned = await model.land(BURN)
    pay_classically(model, BUYER, TREASURY.public_key, "1")
    by_hand = pay_classically(model, TREASURY, OTHER.public_key, "2")
    destroyed = pay_classically(model, TREASURY, model.network.usdc_issuer, "3")

    movements, last = await read_all(model, opening.cursor)
    signed = (await model.treasury.signings(opening.cursor)).tx_hashes

    assert opening.balance + sum(m.amount for m in movements) == last.balance
    assert last.balance == await model.balance(TREASURY)
    assert [m.event_id for m in movements[:3]] == [p.event_id for p in (pulled, paid, burned)]
    assert [signed[0], *signed[2:]] == [paid.tx_hash, burned.tx_hash, by_hand, destroyed]
    assert await model.treasury.outflow(signed[1]) == Outflow(amount=0)
    assert await model.treasury.outflow(burned.tx_hash) == Outflow(
        amount=BURN.amount, recipient=BURN.target.recipient.hex()
    )


async def test_a_stranger_who_moves_nothing_from_the_treasury_is_no_signing(model):
    start = (await model.treasury.opening()).cursor
    parties = [scval.to_address(each.public_key) for each in (OTHER, TREASURY, OTHER)]

    landed = model.run(
        model.call(model.network.usdc, "transfer_from", *parties, scval.to_int128(0))
    )

    assert landed["status"] == "SUCCESS"
    assert not (await model.treasury.signings(start)).tx_hashes
    assert not (await model.treasury.history(start)).movements


async def test_paging_misses_nothing_over_crowded_ledgers_and_long_gaps(model, monkeypatch):
    monkeypatch.setattr(node, "EVENTS_PER_PAGE", 3)
    start = (await model.treasury.opening()).cursor
    for count in (6, 1, 2):
        pay_classically(model, BUYER, TREASURY.public_key, *["1"] * count, close=False)
        pay_classically(model, OTHER, TREASURY.public_key, "2")
    model.close(25_000)
    pay_classically(model, BUYER, TREASURY.public_key, "4", "4", "4")

    movements, _ = await read_all(model, start)

    assert [m.amount // 10**7 for m in movements] == [*[1] * 6, 2, 1, 2, 1, 1, 2, 4, 4, 4]
    assert len({m.event_id for m in movements}) == 15


async def test_a_node_that_lags_or_has_forgotten_gives_no_history(model):
    model.ledger.retention = 5
    start = model.latest
    model.close(10)

    for cursor in (start, model.latest + 1):
        with pytest.raises(Unavailable):
            await model.treasury.history(str(cursor))


async def test_waiting_out_outlasts_a_transaction_in_flight(model, monkeypatch):
    attempt, asked = await model.sign(PAYOUT, model.only(CHANNELS[0])), model.methods.call

    def closing(method, params):
        if method == "getHealth":
            asyncio.get_running_loop().call_soon(model.close)
        return asked(method, params)

    monkeypatch.setattr(model.methods, "call", closing)
    await model.treasury.wait_out()

    assert attempt.signed.notes["max_time"] < model.ledger.state.close_times[-2]

    def lagging(method, params):
        reply = asked(method, params)
        return reply | {"latestLedger": model.latest - 2} if method == "getHealth" else reply

    monkeypatch.setattr(model.methods, "call", lagging)
    with pytest.raises(Unavailable, match="behind the end of the wait"):
        await model.treasury.signings(str(model.latest - 3))


@pytest.mark.parametrize(
    ("changes", "hint"),
    [
        ({"passphrase": "Another Network"}, "rpcUrls"),
        ({"usdc_issuer": OTHER.public_key}, "usdcIssuer"),
        ({"forwarder": settings("stellar:pubnet").forwarder}, "forwarder"),
    ],
)
async def test_settings_that_the_chain_contradicts_are_named(model, changes, hint):
    await model.treasury.check()

    with pytest.raises(Misconfigured, match=hint):
        await adapter.treasury(settings(**changes), model.rpc, model.clock).check()


async def test_no_books_open_for_a_treasury_without_a_trustline(model):
    treasury = adapter.treasury(settings(treasury=NOTRUST.public_key), model.rpc, model.clock)

    with pytest.raises(Misconfigured, match=f"give {NOTRUST.public_key} a USDC trustline"):
        await treasury.opening()
