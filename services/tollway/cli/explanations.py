"""Prints a settlement or a refund with what it says of itself."""

from collections.abc import Iterator

import msgspec

from tollway.cli.common import Arguments
from tollway.cli.output import plain, print_json, print_record
from tollway.operations.explanations.explanation import PAUSE_MEANS, Explanation
from tollway.operations.explanations.reader import ExplainedRefund, ExplainedSettlement


def print_explained(arguments: Arguments, view: ExplainedSettlement | ExplainedRefund) -> None:
    if arguments.json:
        print_json(view)
        return
    fields = msgspec.to_builtins(view)
    del fields["explanation"]
    print_record(arguments, fields)
    print("", *map(plain, _sentences(view.explanation)), sep="\n")


def _sentences(said: Explanation) -> Iterator[str]:
    yield said.where
    if said.waits_for:
        yield f"{said.waits_for} (At this step since {said.since:%F %T} UTC.)"
    if said.cause:
        yield said.cause
    if said.next:
        yield f"{said.next} (Due {said.next_at:%F %T} UTC.)" if said.next_at else said.next
    yield from said.notes
    for pause in said.pauses:
        yield f"{pause.subject} is paused by {pause.sender}: {pause.reason or 'no reason given'}"
    if said.pauses:
        yield PAUSE_MEANS
    yield said.advice
