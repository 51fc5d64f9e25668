"""Holds results against the database: anyone on the bus can say that money has moved."""

import logging
from functools import partial

from msgspec.structs import replace

from tollway.loops import Batcher
from tollway.messages.envelopes import Event, Nudge, Result
from tollway.messages.outcomes import Landed
from tollway.messages.steps import Step, effect_key
from tollway.store import proofs
from tollway.store.database import Database

log = logging.getLogger(__name__)


class Vetting:
    def __init__(self, database: Database, *, has_roles: bool) -> None:
        self._proof = Batcher(partial(proofs.find, database))
        # A pull is what lets money leave. Without roles any pod can store a proof, so a result
        # of another step is believed, and can tell a restored database what it has forgotten.
        self._steps = set(Step) if has_roles else {Step.PULL}

    async def proven(self, event: Event) -> Event:
        """Returns the event, or a mere nudge if it says "landed" and no sender stored a proof."""
        if not (isinstance(event, Result) and isinstance(event.outcome, Landed)):
            return event
        if event.step not in self._steps:
            return event
        if proof := await self._proof(effect_key(event.saga_id, event.step)):
            return replace(event, outcome=Landed(proof))
        log.warning("ignoring %s: the database holds no proof of it", event.message_id)
        return Nudge(saga_id=event.saga_id, cause="unproven")
