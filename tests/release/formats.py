"""How the code reads each thing that is stored or sent on the bus, by the name of its format.

A release's samples are read through this table twice: by the release when it is frozen, and by
today's code in the test. So it uses only names that every release has.
"""

import enum
from base64 import b64encode
from datetime import datetime
from functools import partial

import msgspec
from stellar_sdk import xdr
from tollway.chains.evm.cursor import Cursor
from tollway.recorder.audit.report import Report

from tollway.chains.evm import payment as evm
from tollway.chains.solana import keyring, transactions
from tollway.chains.solana import treasury as solana_treasury
from tollway.chains.stellar import observer as stellar_observer
from tollway.chains.stellar import payment as stellar
from tollway.gateway import mpp, paging
from tollway.messages.calls import Payment
from tollway.messages.envelopes import COMMANDS, EVENTS, Letter
from tollway.messages.outcomes import Attested
from tollway.messages.steps import Step, effect_key
from tollway.recorder.webhooks import events
from tollway.saga.changes import Change
from tollway.saga.merchants import Merchant
from tollway.saga.records import Entry, Payout, Settlement, payout_id, settlement_id
from tollway.saga.signals import Signal
from tollway.store import listings, merchants, statements
from tollway.store.attempts import decode_attempt
from tollway.store.members import Member

CHALLENGE_KEY = bytes(range(32))


def _json(kind):
    return partial(msgspec.json.decode, type=kind)


def _message(reader, stored):
    message = reader.read(stored)
    return {"message": message, "subject": message.subject}


def _letter(stored):
    letter = _json(Letter)(stored)
    command = COMMANDS.read(letter.body)
    return {"letter": letter, "subject": command.subject, "message_id": command.message_id}


def _solana_authorization(stored):
    payment = _json(Payment)(stored)
    fee_payer = str(keyring.fee_payer_of(payment))
    return {"fee_payer": fee_payer, "last_height": transactions.last_height_of(payment)}


def _ids(stored):
    """Rows are found again by names that are worked out from their content."""
    payment = _json(Payment)(stored)
    id = settlement_id(payment)
    return {
        "settlement": id,
        "payout": payout_id("mer_1", payment.network, 7, id, payment.amount),
        "effects": {step.value: effect_key(id, step) for step in Step},
        "api_key": merchants.key_hash(payment.identity),
    }


def _webhooks(stored):
    """An event that is made again must have the same id and fields on the wire."""
    change, settlement, payout, member = _json(tuple[Change, Settlement, Payout, Member])(stored)
    made = [
        events.settlement_event(change, settlement),
        *events.member_events(change, payout, [member]),
        events.payout_event(change, payout),
    ]
    return msgspec.to_builtins(made)


def _challenge(stored):
    challenge = _json(mpp.Challenge)(stored)
    return {"expires": mpp.check_echo(challenge, challenge, CHALLENGE_KEY)}


READERS = {
    "attempt": decode_attempt,
    "solana notes": lambda stored: decode_attempt(stored).signed.notes[transactions.LAST_HEIGHT],
    "stellar notes": lambda stored: msgspec.convert(
        decode_attempt(stored).signed.notes, stellar_observer.Notes
    ),
    "eip155 authorization": lambda stored: evm.Authorization.of(_json(Payment)(stored)),
    "solana authorization": _solana_authorization,
    "stellar authorization": lambda stored: stellar.Authorization.behind(_json(Payment)(stored)),
    "command": partial(_message, COMMANDS),
    "event": partial(_message, EVENTS),
    "letter": _letter,
    "poll": COMMANDS.read,
    "poll's attestation": partial(msgspec.msgpack.decode, type=Attested),
    "settlement": _json(Settlement),
    "payout": _json(Payout),
    "merchant": _json(Merchant),
    "signal": _json(Signal),
    "journal entry": _json(Entry),
    "webhook change": _json(Change),
    "webhooks": _webhooks,
    "audit report": _json(Report),
    "listing": _json(listings.Row),
    "ledger mark": _json(statements._Mark),
    "eip155 cursor": lambda stored: Cursor.parse(stored.decode()),
    "solana cursor": lambda stored: solana_treasury._Place.at(stored.decode()),
    "page cursor": lambda stored: paging.position(stored.decode(), "stl_"),
    "challenge": _challenge,
    "ids": _ids,
}


def fields(value, like=None):
    """A value as plain JSON, by attribute name. With `like`, only the fields that it has too.

    Field names come from the attributes and not from the encoder, which would follow a rename.
    """
    names = getattr(value, "__struct_fields__", None) or getattr(value, "_fields", None)
    if names or isinstance(value, msgspec.Struct):
        tag = getattr(getattr(value, "__struct_config__", None), "tag", None)
        value = {name: getattr(value, name) for name in names or ()} | (
            {"(tag)": tag} if tag else {}
        )
    if isinstance(value, dict):
        if not isinstance(like, dict):
            return {name: fields(each) for name, each in value.items()}
        return {name: fields(value[name], like[name]) for name in like if name in value}
    if isinstance(value, list | tuple):
        likes = like if isinstance(like, list) and len(like) == len(value) else [None] * len(value)
        return [fields(each, model) for each, model in zip(value, likes, strict=True)]
    if isinstance(value, xdr.SorobanAuthorizationEntry | xdr.SCVal):
        return value.to_xdr()
    if isinstance(value, bytes):
        return b64encode(value).decode()
    if isinstance(value, enum.Enum):
        return value.name
    return value.isoformat() if isinstance(value, datetime) else value
