"""Which accounts can be ours, and which senders can take a deposit back."""

from base64 import b64decode

import pytest
from msgspec.structs import replace
from stellar_sdk import Keypair, Payment, xdr

from tests.chains.stellar.test_treasury import read_all
from tests.support.stellar_model import BUYER, CHANNELS, NOTRUST, TREASURY, settings
from tollway.chains.stellar import adapter, addresses, transactions
from tollway.chains.tags import tagged
from tollway.operations.treasury.replacement import why_unfit

SHARED = addresses.join(BUYER.public_key, 7)


def set_thresholds(model, key, *weight_low_medium_high):
    changes = model.ledger.changes()
    account = changes.account(key.public_key)
    account.thresholds = xdr.Thresholds(bytes(weight_low_medium_high))
    changes.put_account(account)
    changes.commit()


async def problems(model, network):
    findings = await adapter.checks(network, {"node": model.rpc})
    own = (each for each in findings if " accounts" in each.check and each.status != "ok")
    return [(each.status, *each.check.split()[2:]) for each in own]


@pytest.mark.parametrize(
    ("thresholds", "needed"),
    [
        ((1, 0, 0, 0), None),
        ((2, 1, 2, 9), None),
        ((0, 0, 0, 0), 1),
        ((1, 1, 2, 2), 2),
        ((1, 3, 1, 1), 3),
    ],
)
async def test_a_key_that_cannot_sign_alone_is_named(model, thresholds, needed):
    for key in (TREASURY, CHANNELS[1]):
        set_thresholds(model, key, *thresholds)
    names = [TREASURY.public_key, CHANNELS[1].public_key]

    flaws = {await model.treasury.account_flaw(name) for name in names}

    why = f"its key cannot sign alone: it has weight {thresholds[0]}, and needs {needed}"
    assert flaws == {why if needed else None}
    assert await problems(model, model.network) == [("failed", n, "key") for n in names if needed]


async def test_an_account_that_the_node_does_not_show_is_not_passed(model):
    assert "does not show" in await model.treasury.account_flaw(Keypair.random().public_key)


async def test_a_treasury_without_a_trustline_fails_the_check_and_cannot_take_over(model):
    network = settings(treasury=NOTRUST.public_key)

    assert await problems(model, network) == [("failed", NOTRUST.public_key, "trustline")]
    assert "has no USDC trustline" in await why_unfit(network, model.rpc, arriving=0)


@pytest.mark.parametrize("bumped", [False, True])
@pytest.mark.parametrize(
    ("source", "own_sources", "from_wallet"),
    [
        (BUYER.public_key, [None, SHARED, BUYER.public_key], [True, False, True]),
        (SHARED, [None, BUYER.public_key, SHARED], [False, True, False]),
    ],
    ids=["plain source", "muxed source"],
)
async def test_a_muxed_sender_is_no_wallet(model, source, own_sources, from_wallet, bumped):
    start = (await model.treasury.opening()).cursor
    payments = [Payment(TREASURY.public_key, model.client.usdc, "1", own) for own in own_sources]
    envelope = model.classic(BUYER, *payments, source=source)
    model.submit(model.bump(b64decode(envelope.to_xdr())) if bumped else envelope)
    model.close()

    moved, _ = await read_all(model, start)

    assert {each.counterparty for each in moved} == {BUYER.public_key}
    for tag in ("", TREASURY.public_key):
        stored = [replace(each, event_id=tagged(each.event_id, tag)) for each in moved]
        assert [(await model.treasury.origin(m)).is_from_wallet for m in stored] == from_wallet


async def test_an_operation_of_a_version_0_envelope_can_be_muxed(model):
    payments = [Payment(TREASURY.public_key, model.client.usdc, "1", own) for own in (None, SHARED)]
    envelope = model.classic(BUYER, *payments)
    envelope.transaction.v1 = False
    old = envelope.to_xdr_object()

    assert old.v0
    assert [transactions.has_muxed_source(old, place) for place in (0, 1)] == [False, True]
