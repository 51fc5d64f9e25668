"""How far money has come, in four words. Each saga is in exactly one stage."""

from collections.abc import Mapping
from enum import StrEnum, auto
from typing import Final

from tollway.saga.table import RESUMABLE, RETRIED_FROM, TRAITS, State, Status
from tollway.store.search import CLOSED


class Stage(StrEnum):
    # Its step has failed, and has got no further since, whatever retries there were.
    STUCK = auto()
    MOVING = auto()
    # In a treasury, until its pull is final, its success is claimed or its batch is due.
    ACCRUING = auto()
    CLOSED = auto()

    @property
    def states(self) -> frozenset[State]:
        """A state to which a retry leads is in two stages, and `is_stuck` tells which."""
        return _STATES[self]


_ACCRUING: Final = frozenset(s for s in State if TRAITS[s].status is Status.ACCRUING) - CLOSED
_STATES: Final[Mapping[Stage, frozenset[State]]] = {
    Stage.STUCK: RESUMABLE.union(RETRIED_FROM),
    Stage.MOVING: frozenset(State) - RESUMABLE - _ACCRUING - CLOSED,
    Stage.ACCRUING: _ACCRUING,
    Stage.CLOSED: CLOSED,
}
