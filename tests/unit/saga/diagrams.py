"""Draws the diagrams and the table of states in `docs/sagas.md` from `saga/table.py`."""

import re
from collections import defaultdict

from tests.support.paths import ROOT
from tollway.saga.table import FLOWS, TRAITS, State

PAGE = ROOT / "docs" / "sagas.md"
COMMAND = "python -m tests.unit.saga.diagrams"
START, END = f"<!-- Written by `{COMMAND}` -->", "<!-- End of the written part -->"


def diagram(flow):
    triggers = defaultdict(list)
    for state, exits in flow.items():
        for trigger, after in exits.items():
            triggers[state, after].append(trigger)
    ends = dict.fromkeys(after for _, after in triggers if after not in flow)
    arrows = [
        f"[*] --> {State.NEW}",
        *(f"{state} --> {after}: {', '.join(names)}" for (state, after), names in triggers.items()),
        *(f"{state} --> [*]" for state in ends),
    ]
    return "\n    ".join(["```mermaid\nstateDiagram-v2", *arrows]) + "\n```"


def statuses():
    states = defaultdict(list)
    for state, traits in TRAITS.items():
        states[traits.status].append(f"`{state}`")
    rows = [f"| `{status}` | {', '.join(names)} |" for status, names in states.items()]
    return "\n".join(["| Status | States |", "|---|---|", *rows])


def redrawn(page):
    sections = [f"## {name}\n\n{diagram(flow)}" for name, flow in FLOWS.items()]
    written = "\n\n".join([START, *sections, f"## Statuses\n\n{statuses()}", END])
    before, _, after = re.split(f"(?s)({re.escape(START)}.*{re.escape(END)})", page)
    return before + written + after


if __name__ == "__main__":
    PAGE.write_text(redrawn(PAGE.read_text()))
