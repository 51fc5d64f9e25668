"""What shows that a transaction is absent: whose turn an envelope takes, and when it was read."""

import pytest
from stellar_sdk import Account as Source
from stellar_sdk import MuxedAccount, TransactionBuilder

from tests.support.stellar_model import CHANNELS, OTHER
from tollway.chains.ports import Unseen
from tollway.chains.stellar import transactions
from tollway.chains.stellar.observer import AttemptNotes, judge_absence
from tollway.chains.stellar.replies import Account, LedgerSpan

CHANNEL = CHANNELS[0]


@pytest.mark.parametrize("form", ["version 0", "plain", "muxed", "bumped"])
def test_the_turn_is_read_from_every_form_of_envelope(form):
    muxed = form in ("muxed", "bumped")
    source = MuxedAccount(CHANNEL.public_key, 7 if muxed else None)
    builder = TransactionBuilder(Source(source, 2**40), "test", v1=form != "version 0")
    envelope = builder.add_time_bounds(0, 0).append_bump_sequence_op(1).build()
    if form == "bumped":
        payer = MuxedAccount(OTHER.public_key, 9)
        envelope = TransactionBuilder.build_fee_bump_transaction(payer, 200, envelope, "test")

    turn = transactions.source_and_sequence(envelope.to_xdr_object().to_xdr_bytes())

    assert turn == (CHANNEL.raw_public_key(), 2**40 + 1)


@pytest.mark.parametrize(
    ("oldest", "close_time", "sequence", "read_at"),
    [(1, 500, 9, 105), (102, 600, 8, 100)],
    ids=["spent after the search", "unspent before the expiry"],
)
def test_answers_from_different_ledgers_prove_nothing(oldest, close_time, sequence, read_at):
    notes = AttemptNotes(sequence=9, max_time=500, signed_after=100, bid=100)
    searched = LedgerSpan(
        latest_ledger=104, latest_ledger_close_time=close_time, oldest_ledger=oldest
    )
    source = Account(sequence=sequence, balance=0, sub_entries=0, ledger=read_at)

    assert judge_absence(notes, searched, source) == Unseen()
