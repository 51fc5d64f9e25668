"""Learns when a chain's blocks appear, so that its node is asked only when one is due. Pure.

Times are of our own monotonic clock, at which a question was sent. So neither a block's timestamp
nor the node's latency plays a part.
"""

import math
from collections import deque
from typing import Final

# A block that came early makes the polls start as much sooner, for this many blocks.
REMEMBERED_BLOCKS: Final = 16
# How fast our clock and the chain's are taken to part while no block is timed.
DRIFT: Final = 1e-4
# A wait that is not urgent asks this share of a block time late, so that one question will do.
LATE_SHARE: Final = 0.05


class Cadence:
    def __init__(self, block_seconds: float, poll_seconds: float) -> None:
        self._block_seconds = block_seconds
        self._poll_seconds = poll_seconds
        # The highest block seen, and when the node's last answer was asked for and came.
        self.height = -1
        self._asked_at = self._answered_at = -math.inf
        # A height, and a time by which that block had appeared.
        self._anchor: tuple[int, float] | None = None
        # Whether the node lacked that block a poll earlier.
        self._is_timed = False
        self._earliness: deque[float] = deque(maxlen=REMEMBERED_BLOCKS)

    @property
    def knows_pace(self) -> bool:
        return bool(self._earliness)

    def note(self, height: int, asked_at: float, answered_at: float) -> None:
        """Takes in one answer of the node."""
        if height > self.height:
            self._note_new(height, asked_at)
            self.height = height
        self._asked_at, self._answered_at = asked_at, answered_at

    def step_back(self, height: int) -> None:
        """Starts afresh from a lower block, as when the highest came from a node that is wrong."""
        self.height, self._anchor, self._is_timed = height, None, False

    def next_question(self, *, is_urgent: bool) -> float:
        """When to ask for the block after `height`. It may be past.

        An urgent wait starts before the block is due and asks every `poll_seconds`. Any other asks
        once it is due, and then ever more seldom.
        """
        soonest = self._asked_at + self._poll_seconds
        if self._anchor is None or (is_urgent and not (self._is_timed and self.knows_pace)):
            return soonest
        due = self._due(self.height + 1)
        if is_urgent:
            if (early := max(0, *self._earliness)) > self._block_seconds / 2:
                return soonest  # Its blocks keep no time.
            drift = DRIFT * (due - self._anchor[1])
            return max(soonest, due - self._poll_seconds - early - drift)
        overdue = min(self._asked_at - due, self._block_seconds / 2)
        return max(soonest, due + LATE_SHARE * self._block_seconds, self._asked_at + overdue)

    def _due(self, height: int) -> float:
        if self._anchor is None:
            return math.inf
        anchor_height, anchor_time = self._anchor
        return anchor_time + (height - anchor_height) * self._block_seconds

    def _note_new(self, height: int, asked_at: float) -> None:
        due, was_timed = self._due(height), self._is_timed
        if asked_at - self._answered_at <= 2 * self._poll_seconds:
            if was_timed:
                self._earliness.append(min(due - asked_at, self._block_seconds))
            self._is_timed = True
        elif asked_at < due:
            # It came early, and by how much is not known.
            if was_timed:
                self._earliness.append(min(2 * (due - asked_at), self._block_seconds))
        elif self._asked_at > due or asked_at > due + self._block_seconds + self._poll_seconds:
            # It came late, or the chain has made fewer blocks than we reckoned with.
            self._is_timed = False
        else:
            return
        self._anchor = height, asked_at
