"""The saga table's states and transitions, as pieces of SQL."""

from collections.abc import Iterable
from functools import cache

from tollway.saga.table import CUSTODY, RESUMABLE, RETRIED_FROM, State, Trigger


@cache
def state_after(*triggers: Trigger) -> str:
    """Returns an expression for the state to which one of the triggers takes a settlement.

    It is NULL where the table has no such row, which the column refuses, so the statement fails.
    To skip that settlement instead would leave it owed after its payout was made.
    """
    rows = " ".join(
        f"WHEN '{state}' THEN '{exits[trigger]}'"
        for state, exits in CUSTODY.items()
        for trigger in triggers
        if trigger in exits
    )
    return f"CASE state {rows} END"


def listed(states: Iterable[State]) -> str:
    """Returns literals for `IN (...)`. A parameter would hide from the planner which index fits."""
    return ", ".join(f"'{state}'" for state in sorted(states))


def in_state(state: State, *, stuck: bool | None) -> str | None:
    """Returns a condition for a state and a value of `is_stuck`. None if no saga has both."""
    if stuck is not None and state in RETRIED_FROM:
        return f"state = '{state}' AND {'retried' if stuck else 'retried IS NOT TRUE'}"
    return f"state = '{state}'" if stuck in (None, state in RESUMABLE) else None


def in_states(states: Iterable[State], *, stuck: bool | None) -> str:
    """Returns a condition as `in_state` does, for any of the states."""
    tests = filter(None, (in_state(state, stuck=stuck) for state in sorted(states)))
    return f"({' OR '.join(tests) or 'false'})"
