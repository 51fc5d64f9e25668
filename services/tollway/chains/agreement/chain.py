"""The `Chain` port, holding back each verdict that would release money until it is agreed."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from time import monotonic
from typing import Any, Final

from cachetools import LRUCache, TTLCache
from msgspec.structs import replace
from prometheus_client import Gauge

from tollway.chains import ports
from tollway.chains.agreement.votes import Vote, releases_money, tally, vote
from tollway.chains.agreement.witness import MAX_VIEWS, Question, Witness
from tollway.chains.network import Network
from tollway.chains.ports import (
    Attempt,
    Chain,
    Depth,
    Mined,
    PullSharer,
    TransactionStatus,
    Unavailable,
    Unseen,
    Void,
)
from tollway.messages.calls import Call, Pull, Upkeep

log = logging.getLogger(__name__)

DISAGREEMENTS: Final = Gauge(
    "tollway_provider_disagreements", "Verdicts that wait for providers to agree", ["network"]
)

# How long a round waits for the providers. A later answer counts in the next round.
ANSWER_SECONDS: Final = 1
ASK_AGAIN_SECONDS: Final = 2
WATCH_SECONDS: Final = 30
# Another replica may have seen the providers agree since.
DISPUTE_LASTS_SECONDS: Final = 300


class AgreeingChain:
    def __init__(self, network: Network, chain: Chain[Any], each: Sequence[Chain[Any]]) -> None:
        """`each` has one chain for each of the network's URLs, which asks no other."""
        self._network = network
        self._chain = chain
        self._sharer = chain if isinstance(chain, PullSharer) else None
        self._witnesses = [Witness(f"rpcUrls[{n}]", alone) for n, alone in enumerate(each)]
        self._held_since: LRUCache[str, float] = LRUCache(MAX_VIEWS)
        self._disputes: TTLCache[str, str] = TTLCache(MAX_VIEWS, DISPUTE_LASTS_SECONDS)
        self._watched: TTLCache[str, bool] = TTLCache(MAX_VIEWS, WATCH_SECONDS)
        DISAGREEMENTS.labels(network.id).set_function(self._disputes.__len__)

    async def observe(self, attempts: Sequence[Attempt]) -> Mapping[str, TransactionStatus]:
        statuses = dict(await self._chain.observe(attempts))
        effects: dict[str, list[Attempt]] = defaultdict(list)
        verdicts: dict[str, Mined | Void] = {}
        for attempt in attempts:
            effects[attempt.effect_key].append(attempt)
            status = statuses.get(attempt.id)
            if isinstance(status, Mined | Void) and releases_money(attempt.call, status):
                verdicts[attempt.id] = status

        def needs_asking(witness: Witness, id: str) -> bool:
            if verdict := verdicts.get(id):
                return vote(verdict, witness.view(id)) is not Vote.FOR
            # The state that proves a revert must be read before the node prunes it.
            return isinstance(status := statuses.get(id), Mined) and bool(status.failure)

        await _answers(
            witness.observe(
                [
                    effect
                    for effect in effects.values()
                    if any(needs_asking(witness, attempt.id) for attempt in effect)
                ]
            )
            for witness in self._witnesses
        )
        return statuses | {id: self._agreed(id, v) for id, v in verdicts.items()}

    async def find(self, call: Call) -> Mined | Void | None:
        found = await self._chain.find(call)
        if not isinstance(call, Pull):
            return found
        subject = f"the payment {call.payment.identity}"
        if found is None or not releases_money(call, found):
            self._keep_watching(subject, call)
            return found
        await _answers(
            witness.find(subject, call)
            for witness in self._witnesses
            if vote(found, witness.view(subject)) is not Vote.FOR
        )
        if isinstance(status := self._agreed(subject, found), Unseen):
            if status.doubt:
                raise Unavailable(status.doubt)
            return None
        return status

    def _keep_watching(self, subject: str, pull: Pull) -> None:
        """That an authorization expired unused may show only to one who saw it unused before."""
        if subject not in self._watched:
            self._watched[subject] = True
            for witness in self._witnesses:
                witness.find(subject, pull)

    def _agreed(self, subject: str, verdict: Mined | Void) -> TransactionStatus:
        """The verdict if it is agreed, and else a status under which its money waits."""
        views = {witness.name: witness.view(subject) for witness in self._witnesses}
        count = tally(verdict, views)
        if count.is_agreed:
            self._held_since.pop(subject, None)
            self._disputes.pop(subject, None)
            return verdict
        waited = monotonic() - self._held_since.setdefault(subject, monotonic())
        doubt = ""
        if count.is_contradicted or waited > self._network.agreement_seconds:
            doubt = f"the providers do not agree: {count.account}"
            if self._disputes.get(subject) != doubt:
                log.error("%s on %s waits, since %s", subject, self._network.id, doubt)
            self._disputes[subject] = doubt
        # A seller is still answered while a provider merely lags.
        only_lags = not count.is_contradicted
        if isinstance(verdict, Mined) and only_lags and (verdict.proof or not doubt):
            return replace(verdict, depth=Depth.ANSWER, final_in_seconds=ASK_AGAIN_SECONDS)
        shown = (verdict, *(view.status for view in views.values()))
        return Unseen(doubt, is_in_block=any(isinstance(each, Mined) for each in shown))

    @property
    def signers(self) -> Sequence[str]:
        return self._chain.signers

    async def next_block(self) -> None:
        await self._chain.next_block()

    async def prepare(self, effect_key: str, call: Call) -> Any:
        return await self._chain.prepare(effect_key, call)

    @property
    def pulls_per_transaction(self) -> int:
        return self._sharer.pulls_per_transaction if self._sharer else 1

    def can_share(self, call: Call) -> bool:
        return self._sharer is not None and self._sharer.can_share(call)

    async def prepare_shared(self, effect_key: str, call: Call) -> Any:
        prepare = self._sharer.prepare_shared if self._sharer else self._chain.prepare
        return await prepare(effect_key, call)

    async def sign(
        self, drafts: Sequence[Any], lanes: Mapping[str, ports.SignerState]
    ) -> Sequence[ports.Signed | None]:
        return await self._chain.sign(drafts, lanes)

    async def replace(self, attempt: Attempt) -> ports.Signed | None:
        return await self._chain.replace(attempt)

    async def broadcast(self, transactions: Sequence[ports.Signed]) -> Mapping[str, str]:
        return await self._chain.broadcast(transactions)

    async def due_upkeep(self, burns: Sequence[ports.DeliveredBurn]) -> Sequence[Upkeep]:
        return await self._chain.due_upkeep(burns)


async def _answers(questions: Iterable[Question | None]) -> None:
    if asked := [question for question in questions if question]:
        await asyncio.wait(asked, timeout=ANSWER_SECONDS)
