"""Makes a release's samples, with that release's own code.

Some are taken from a stack that was stopped in flight. The others are built with every field set
away from its default, since a field that is lost in decoding falls back to that default.
"""

import json
from base64 import b64encode
from collections import Counter
from datetime import UTC, datetime, timedelta
from itertools import count
from typing import get_args

import msgspec
from msgspec import inspect
from msgspec.structs import replace
from tollway.chains.evm.payment import Authorization
from tollway.recorder.audit.report import Report

from tests.release.formats import CHALLENGE_KEY, READERS, fields
from tollway.bus.streams import COMMANDS_STREAM
from tollway.chains.ports import Attempt
from tollway.gateway import mpp, paging
from tollway.messages.calls import Call, Payment
from tollway.messages.envelopes import COMMANDS, Attest, Command, Nudge, Record, Result, seal
from tollway.messages.outcomes import Attested, Outcome
from tollway.saga.changes import Change
from tollway.saga.merchants import Merchant
from tollway.saga.records import Entry, Payout, Settlement
from tollway.saga.signals import Signal
from tollway.saga.table import State
from tollway.store import listings, retention, statements
from tollway.store.attempts import decode_attempt
from tollway.store.members import Member

as_json, as_msgpack = msgspec.json.encode, msgspec.msgpack.encode
START = datetime(2026, 1, 2, 3, 4, 5, 678901, UTC)


def lines(left):
    """One line of JSON for each sample. Of several with one name, the first is kept."""
    kept = {}
    for format, name, stored in (*_taken(left), *_built()):
        kept.setdefault((format, name), stored)
    assert {format for format, _ in kept} == READERS.keys()
    for (format, name), stored in sorted(kept.items()):
        try:
            form = {"text": stored.decode("ascii")}
        except UnicodeDecodeError:
            form = {"base64": b64encode(stored).decode()}
        values = fields(READERS[format](stored))
        yield json.dumps({"format": format, "name": name, **form, "values": values})


def _taken(left):
    def rows(table):
        return [(json.loads(text), text.encode()) for text in left["tables"][table]]

    def family(row):
        return row["network"].partition(":")[0]

    def bytea(text):
        return bytes.fromhex(text.removeprefix("\\x"))

    for row, _ in rows("attempts"):
        stored = bytea(row["body"])
        call = type(decode_attempt(stored).call).__name__.lower()
        yield "attempt", f"{family(row)} {call}{' replacement' * row['replacement']}", stored
        if (notes := f"{family(row)} notes") in READERS:
            yield notes, call, stored
    for row, text in rows("settlements"):
        yield "settlement", row["state"], text
        yield f"{family(row)} authorization", "stock", as_json(row["payment"])
        yield "ids", family(row), as_json(row["payment"])
    for row, text in rows("payouts"):
        yield "payout", row["state"], text
    for row, text in rows("merchants"):
        yield "merchant", family(row), text
    for row, text in rows("signals"):
        yield "signal", row["kind"], text
    for row, _ in rows("attestation_polls"):
        yield "poll", family(row), bytea(row["command"])
    for row, _ in rows("treasuries"):
        # Stellar's is a bare ledger number.
        if (cursor := f"{family(row)} cursor") in READERS:
            yield cursor, "signings", row["signings_cursor"].encode()
    for body in left["streams"][COMMANDS_STREAM]:
        yield "command", COMMANDS.read(body).step.value, body


def _built():
    full = _Builder().build
    for kind in get_args(Call):
        yield "attempt", f"full {kind.__name__}", as_msgpack(full(Attempt, call=full(kind)))
    yield "attempt", "trimmed", as_msgpack(retention._husk(full(Attempt)))
    for kind in (*get_args(Call), Attest, Record):
        if kind.__name__ != "Upkeep":
            letter = seal(full(Command, task=full(kind)), "00-trace")
            yield "command", f"full {kind.__name__}", letter.body
    yield "letter", "full", as_json(letter)
    for kind in get_args(Outcome):
        yield "event", kind.__name__, seal(full(Result, outcome=full(kind))).body
    yield "event", "Nudge", seal(full(Nudge)).body
    yield "poll's attestation", "full", as_msgpack(full(Attested))
    smart_wallet = full(Payment, authorization=full(Authorization).encode())
    yield "eip155 authorization", "full", as_json(smart_wallet)

    settlement = full(Settlement, id="stl_0a1b")
    amounts = {"member_fees": 20, "payout_fee": 30, "dust_in": 4, "dust_out": 5, "bridge_fee": 6}
    payout = full(Payout, gross=1000, amount=949, **amounts)
    yield "settlement", "full", as_json(settlement)
    yield "payout", "full", as_json(payout)
    for format, kind in (
        ("merchant", Merchant),
        ("signal", Signal),
        ("journal entry", Entry),
        ("webhook change", Change),
        ("audit report", Report),
    ):
        yield format, "full", as_json(full(kind))
    for state in (State.SETTLED, State.REFUNDED, State.MINT_PENDING):
        change = full(Change, state=state)
        yield "webhooks", state.value, as_json([change, settlement, payout, full(Member)])
    same_chain = replace(payout, seller_network=payout.network, arrival=None)
    change = full(Change, state=State.SETTLED)
    yield "webhooks", "transfer", as_json([change, settlement, same_chain, full(Member)])

    listing = listings.Row({"type": "http"}, {"eip155:1": {"scheme": "exact"}}, START)
    yield "listing", "full", as_json(listing)
    totals = Counter({("eip155:1", 6, "owed"): -5})
    yield "ledger mark", "full", as_json(statements._Mark(START, 9, list(totals.items())))
    yield "eip155 cursor", "full", b"11:22:33"
    yield "solana cursor", "full", b"11:22:33"
    yield "page cursor", "full", paging.cursor_after(settlement).encode()
    challenge = mpp.Challenge(realm="shop", request="e30", expires=mpp.timestamp(START))
    yield "challenge", "full", as_json(challenge.signed(CHALLENGE_KEY, "nonce"))


class _Builder:
    """Gives each field a value of its own, so that two cannot be swapped unnoticed."""

    def __init__(self):
        self._numbers = count(2)

    def build(self, kind, **given):
        return self._struct(inspect.type_info(kind), given)

    def _struct(self, info, given):
        made = {f.name: self._value(f.type, f) for f in info.fields if f.name != "version"}
        return info.cls(**made | given)

    def _value(self, info, field):
        number = next(self._numbers)
        match info:
            case inspect.StructType():
                return self._struct(info, {})
            case inspect.UnionType():
                return self._value(info.types[0], field)
            case inspect.EnumType():
                return next(member for member in reversed(info.cls) if member != field.default)
            case inspect.DictType():
                return {f"key {number}": self._value(info.value_type, field)}
            case inspect.ListType():
                return [self._value(info.item_type, field)]
            case inspect.BoolType():
                return field.default is not True
        return {
            inspect.IntType: number,
            inspect.FloatType: number + 0.5,
            inspect.StrType: f"{field.name} {number}",
            inspect.BytesType: b"\xff" + number.to_bytes(2),
            inspect.DateTimeType: START + timedelta(seconds=number),
        }[type(info)]
