"""The SQL of refunds, under the names by which the real `Refunds` calls it."""

from contextlib import ExitStack, contextmanager
from itertools import count
from types import SimpleNamespace
from unittest.mock import patch

from msgspec.structs import replace

from tests.simulation.holds import is_in_doubt
from tests.simulation.treasuries import ask
from tollway.operations import refunds as operations
from tollway.saga.table import GOING_BACK, State
from tollway.store import changes, refunds, sagas, search, signals
from tollway.store.refunds import RefundWithTransfer, Tally


def lock_of(id):
    """Its transfer is another row with the same id."""
    return "refund", id


def is_waiting(refund):
    return not (refund.funded_at or refund.cancelled_at)


def waiting_in(tables, merchant_id, network):
    """Oldest first, each with its payment."""
    found = [
        (refund, tables.sagas[refund.settlement_id])
        for refund in tables.refunds.values()
        if is_waiting(refund) and (refund.merchant_id, refund.network) == (merchant_id, network)
    ]
    return sorted(found, key=lambda pair: (pair[0].created_at, pair[0].id))


def can_fund(tables, payment):
    is_a_sale = payment.direct or payment.state in (State.ACCRUING, State.IN_PAYOUT)
    is_free = payment.id not in tables.holds and not is_in_doubt(tables, payment)
    return payment.pulled_at is not None and is_a_sale and is_free


def standing_refunds(tables, settlement_id):
    """Those that are not cancelled, each with its transfer or None."""
    return [
        (refund, tables.sagas.get(refund.id))
        for refund in tables.refunds.values()
        if refund.settlement_id == settlement_id and not refund.cancelled_at
    ]


def tally(tables, settlement_id):
    standing = standing_refunds(tables, settlement_id)
    return Tally(
        count=sum(refund.settlement_id == settlement_id for refund in tables.refunds.values()),
        amount=sum(refund.amount for refund, _ in standing),
        unfinished=[refund.id for refund, sent in standing if not (sent and sent.departure)],
    )


def is_unfounded(tables, id):
    sent, refund = tables.sagas.get(id), tables.refunds.get(id)
    if sent is None or sent.state is State.VOIDED:
        return False
    if refund is None or refund.cancelled_at:
        return True
    paid = tables.sagas[refund.settlement_id]
    total = sum(other.amount for _, other in standing_refunds(tables, paid.id) if other)
    return not (
        paid.pulled_at
        and paid.state not in GOING_BACK
        and (paid.id, paid.merchant_id) == (sent.settlement_id, sent.merchant_id)
        and paid.network == sent.network == sent.seller_network
        and (paid.payment.payer, refund.amount) == (sent.wallet, sent.amount)
        and total <= paid.amount
    )


def update(tables, id, **columns):
    tables.refunds[id] = replace(tables.refunds[id], **columns)


def _joined(tables, refund):
    payment = tables.sagas[refund.settlement_id]
    return RefundWithTransfer(
        refund=refund,
        transfer=tables.sagas.get(refund.id),
        payer=payment.payment.payer,
        external_id=payment.external_id,
        traceparent=payment.traceparent,
        is_pulled=payment.pulled_at is not None,
    )


async def _load(source, ids):
    tables = await ask(source)
    return [_joined(tables, tables.refunds[id]) for id in ids if id in tables.refunds]


def _keyed(tables, merchant_id, key):
    rows = tables.refunds.values()
    return next((r for r in rows if (r.merchant_id, r.idempotency_key) == (merchant_id, key)), None)


async def _with_key(source, merchant_id, key):
    tables = await ask(source)
    return (refund := _keyed(tables, merchant_id, key)) and _joined(tables, refund)


async def _tally(source, settlement_id):
    return tally(await ask(source), settlement_id)


async def _count_waiting(source, merchant_id, network):
    return len(waiting_in(await ask(source), merchant_id, network))


async def _insert(connection, refund):
    """A unique key makes it wait for another transaction that inserts the same."""
    merchant_id, key = refund.merchant_id, refund.idempotency_key
    tables = await ask(connection, [("key", merchant_id, key or refund.id)])
    if refund.id in tables.refunds or (key and _keyed(tables, merchant_id, key)):
        return False
    connection.writes.append(lambda: tables.refunds.update({refund.id: refund}))
    return True


async def _cancel_waiting(connection, id, now):
    tables = await ask(connection, [lock_of(id)])
    if found := id in tables.refunds and is_waiting(tables.refunds[id]):
        connection.writes.append(lambda: update(tables, id, cancelled_at=now))
    return found


async def _by_reference(source, id):
    settlement = (await ask(source)).sagas.get(id)
    return settlement and SimpleNamespace(settlement=settlement)


async def _load_sagas(source, ids, *, lock=False):
    tables = await ask(source, ids if lock else ())
    return [tables.sagas[id] for id in ids if id in tables.sagas]


async def _is_signalled(source, saga_id, kind):
    return (saga_id, kind) in (await ask(source)).signals


async def _find_merchant(source, id):
    return (await ask(source)).merchants[id]


async def _tell_webhooks(connection, told):
    pass


COPIES = {
    refunds: {
        "load": _load,
        "with_key": _with_key,
        "tally": _tally,
        "count_waiting": _count_waiting,
        "insert": _insert,
        "cancel_waiting": _cancel_waiting,
    },
    operations: {"find_merchant": _find_merchant},
    search: {"by_reference": _by_reference},
    sagas: {"load": _load_sagas},
    signals: {"is_waiting": _is_signalled},
    changes: {"put": _tell_webhooks},
}


@contextmanager
def in_place_of_sql():
    numbers = count()
    with ExitStack() as patches:
        for module, functions in COPIES.items():
            patches.enter_context(patch.multiple(module, **functions))
        # A refund without a key has a random id, which would not replay.
        tokens = SimpleNamespace(token_hex=lambda _: str(next(numbers)))
        patches.enter_context(patch.object(operations, "secrets", tokens))
        yield
