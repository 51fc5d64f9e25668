"""Walks a saga through the table: transitions, attempts, backoff and deadlines.

The coordinator locks a saga's row, wraps it in a `Decision`, and applies what has happened: a
worker's result (`apply_result`), the time (`apply_timer`), a final block (`apply_wakeup`), or a
signal (`retry`, `fire`). The decision collects the new row, its journal entries and at most one
command, which then commit in one transaction. Nothing here does I/O: the time and the jitter arrive
in `DecisionInputs`.

`state` says which step the saga is at. It changes by a row of `table.py`: here through `fire`, and
in SQL through `store/states.py`. `phase` says what happens within the step when `due_at` comes:

    ISSUED       a command is out            issue it again, or fail the attempt if it timed out
    WAITING      the worker said "not yet"   issue it again, in the same attempt
    BACKING_OFF  the attempt failed          start the next attempt
    IDLE         no step is under way        end the grace period of an unclaimed payment

Every command has a new `delivery` number, and results can come late or twice. A fact about the
chain (included, landed, voided) counts whichever delivery reports it. A report that can go stale
(waiting, failed, reorganised, outdated) counts only from the latest.

When its attempts run out, a pull is given up, unless signed bytes can still land, and is then
only watched. Any other step shows as failed, and is still tried on a slow timer.

A payout whose burn is in a block may already be attested and minted: `early.py` says how.

A saga whose money is held issues no command and spends no attempt until it is released.
"""

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any, Final

from msgspec import Struct
from msgspec.structs import replace

from tollway.messages.calls import Proof
from tollway.messages.envelopes import Command, Result
from tollway.messages.outcomes import (
    Attested,
    Failed,
    Included,
    Landed,
    Outdated,
    Recorded,
    Reorganised,
    Voided,
    Waiting,
)
from tollway.messages.steps import Step
from tollway.saga import early
from tollway.saga.commands import command_for
from tollway.saga.early import EarlyRules, early_step, inclusions_of
from tollway.saga.records import EARLY_MINT_VERSION, HELD, Entry, Payout, Phase, Saga, Settlement
from tollway.saga.retries import RetryPolicy
from tollway.saga.table import ABANDONED_PULL, LEAVING, RESUMABLE, State, Trigger

MAX_REASON_LENGTH: Final = 500
MAX_WAIT_SECONDS: Final = 3600
# An authorization can last for ever, so checks on an abandoned one must grow ever rarer. A deposit
# that may be its pull brings the next check forward.
MAX_WATCH_SECONDS: Final = 365 * 86400


class Rules(Struct, frozen=True, kw_only=True):
    retries: Mapping[Step, RetryPolicy]
    silence_seconds: float
    slow_retry_seconds: float
    unclaimed_grace_seconds: float
    # The networks on which payouts are made before their pull is final.
    advancing: frozenset[str] = frozenset()
    early: EarlyRules = EarlyRules()


class DecisionInputs(Struct, frozen=True, kw_only=True):
    """All that a decision takes from outside the saga."""

    now: datetime
    rules: Rules
    # A draw from [0, 1), for jitter.
    chance: float = 0
    # The step has a signed attempt that landed or still can. Read under the saga's row lock.
    signed: bool = False
    # A hold stops its money, and nothing that is signed can still move it.
    held: bool = False


class Refused(Exception):
    """The table has no such transition."""


class Decision:
    """A saga as events change it, with all that must commit together with the change."""

    def __init__(self, saga: Saga, inputs: DecisionInputs) -> None:
        self.before = saga
        self.saga = saga
        self.entries: list[Entry] = []
        self.command: Command | None = None
        # Money moved, and no record step follows at once.
        self.needs_recording = False
        self._inputs = inputs

    @property
    def changed(self) -> bool:
        return self.saga is not self.before

    def allows(self, trigger: Trigger) -> bool:
        return trigger in self.saga.flow.get(self.saga.state, {})

    def fire(self, trigger: Trigger, detail: str = "", **notes: Any) -> None:
        """Takes one transition, and sets the timer and the command that the new state needs."""
        if not self.allows(trigger):
            raise Refused(f"{self.saga.id} in {self.saga.state} does not allow {trigger}")
        old = self.saga
        self._set(state=old.flow[old.state][trigger])
        if trigger is Trigger.RETRY or old.retried:
            self._set(retried=trigger is Trigger.RETRY)
        self.journal(trigger, detail, step=old.step, **notes)
        state = self.saga.state

        if state is State.UNCLAIMED:
            self._rest(self._inputs.rules.unclaimed_grace_seconds)
        elif self.saga.step is None or trigger is Trigger.AUTHORIZATION_VOID:
            self._rest()
        elif state in RESUMABLE:
            self._pause(Phase.BACKING_OFF, self._inputs.rules.slow_retry_seconds)
        elif trigger not in (Trigger.INCLUDED, Trigger.REORGANISED, Trigger.ATTESTED_EARLY):
            self._set(attempt=1, attempt_started_at=self._inputs.now, silences=0)
            self._issue()

    def apply_result(self, result: Result) -> None:
        """Applies a worker's result, unless it is for another step or has gone stale."""
        if result.step is not self.saga.step or self.saga.phase is Phase.IDLE:
            self._apply_early_result(result)
            return
        latest = result.delivery == self.saga.delivery and self.saga.phase is not Phase.BACKING_OFF
        latest &= not self._is_held()
        match result.outcome:
            case Landed() | Attested() | Recorded() as done if not _can_finish(done, result.step):
                # Anyone on the bus can send one, and only `Landed` is held against a proof.
                return
            case Attested() as attested if attested == getattr(self.saga, "attested", None):
                # Iris may repeat an outdated attestation. Only the delivery tells that from a
                # late copy of the old result.
                if result.delivery == self.saga.delivery:
                    self._finish(attested)
            case Landed() | Attested() | Recorded() as done:
                self._finish(done)
            case Included() | Reorganised() as news if isinstance(self.saga, Payout):
                if latest:
                    self._note_inclusion(result.step, news)
            case Included(tx_hash) if self.allows(Trigger.INCLUDED) and not self._is_refused():
                self._set(pull_tx=tx_hash, reason="", reason_code="")
                self.fire(Trigger.INCLUDED, tx_hash=tx_hash)
            case Voided(reason):
                if self.saga.state not in ABANDONED_PULL:
                    self._set(reason=_storable(reason))
                self.fire(Trigger.AUTHORIZATION_VOID, reason)
            case Reorganised() if latest and self.allows(Trigger.REORGANISED):
                self.fire(Trigger.REORGANISED)
                if self.saga.phase is Phase.WAITING:
                    # It has come after its command's last result, so only a new look can tell.
                    self._pause(Phase.WAITING, 0)
            case Outdated(reason) if latest:
                self.fire(Trigger.ATTESTATION_OUTDATED, reason)
            case Waiting() as waiting if latest:
                self._wait(waiting)
                self._note_burn_wait()
            case Failed() as failed if latest:
                self._fail(failed)

    def apply_timer(self) -> None:
        """Starts a new saga, or does what its phase calls for once it is due."""
        saga, now = self.saga, self._inputs.now
        if saga.state is State.NEW:
            self.fire(Trigger.START)
        elif self._is_held():
            self._wait_for_release()
        elif saga.due_at is None or saga.due_at > now:
            return
        elif isinstance(saga, Settlement) and saga.state is State.UNCLAIMED:
            self._end_grace(saga)
        elif saga.reason_code == HELD:
            self.journal("resumed")
            self._set(attempt_started_at=now, silences=0)
            self._issue()
        elif saga.phase is Phase.BACKING_OFF:
            self._set(attempt=saga.attempt + 1, attempt_started_at=now)
            self._issue()
        elif saga.phase is Phase.WAITING:
            # A wait that was cut short had put the attempt's start at its own end.
            self._set(attempt_started_at=min(saga.attempt_started_at or now, now))
            self._issue()
        else:
            self._set(silences=saga.silences + 1)
            if self._attempt_timed_out():
                self._fail(Failed("no worker answered in time"))
            else:
                self.journal("overdue")
                self._issue()

    def apply_wakeup(self, step: Step, proof: Proof | None) -> None:
        """Ends a step's wait for finality. Without a proof, its worker must look again."""
        if step is Step.MINT and self.saga.state is State.MINTING_EARLY:
            self._note_inclusion(step, Included(proof.tx_hash) if proof else Reorganised())
            # A new look at the burn brings a new command for the mint.
            step, proof = Step.BURN if proof is None else step, None
        if step is not self.saga.step or self.saga.phase is Phase.IDLE:
            return
        if proof:
            self._finish(Landed(proof))
        elif self.saga.phase is not Phase.BACKING_OFF:
            # Also while it is issued: the result that starts the wait may still be on its way.
            self._pause(Phase.WAITING, 0)

    def retry(self, sender: str) -> None:
        """Resumes a failed step with fresh attempts, or cuts short the wait of a running one."""
        if self.allows(Trigger.RETRY):
            self.fire(Trigger.RETRY, sender=sender)
        else:
            self.journal("hurried", sender=sender)
            self._set(due_at=self._inputs.now)
            self.apply_timer()

    def book_loss(self) -> None:
        """Charges the operator with an advance that has left, and whose pull was reversed."""
        self._set(lost_at=self._inputs.now)
        self.journal("advance_lost", "its pull was reversed after it was signed")
        self.needs_recording = True

    def journal(self, event: str, detail: str = "", step: Step | None = None, **notes: Any) -> None:
        saga = self.saga
        self.entries.append(
            Entry(
                saga_id=saga.id,
                at=self._inputs.now,
                event=event,
                state=saga.state,
                step=step or saga.step,
                attempt=saga.attempt,
                detail=_storable(detail),
                **notes,
            )
        )

    def _finish(self, outcome: Landed | Attested | Recorded) -> None:
        if self._is_refused():
            # Its seller was told no, so it ends as any pull that lands after it was given up.
            self.fire(Trigger.EXHAUSTED, self.saga.reason)
        saga, now = self.saga, self._inputs.now
        trigger, tx_hash = Trigger.DONE, None
        match outcome:
            case Attested():
                self._set(attested=outcome)
            case Landed(proof):
                tx_hash = proof.tx_hash
                match saga.step:
                    case Step.PULL:
                        self._set(pull_tx=tx_hash, pulled_at=now)
                        if isinstance(saga, Settlement) and saga.advance_id:
                            self._set(payout_id=saga.advance_id)
                            trigger = Trigger.DONE_ADVANCED
                        elif isinstance(saga, Settlement) and saga.claim is None:
                            trigger = Trigger.DONE_UNCLAIMED
                    case Step.REFUND:
                        self._set(refund_tx=tx_hash)
                    case Step.MINT:
                        self._set(arrival=proof)
                    case _:
                        self._set(departure=proof, departed_at=now)
                if saga.step is not Step.BURN and self._inputs.rules.early.follows(saga, saga.step):
                    self._set(included=early.with_delivery(inclusions_of(saga), tx_hash, now))
        self._set(reason="", reason_code="")
        self.fire(trigger, tx_hash=tx_hash)
        self.needs_recording |= tx_hash is not None and self.saga.step is not Step.RECORD

    def _apply_early_result(self, result: Result) -> None:
        """Applies the result of a command that went out beside the burn's."""
        saga, seen = self.saga, inclusions_of(self.saga)
        if result.step is not early_step(saga) and saga.state is not State.MINTING_EARLY:
            return
        is_latest_mint = result.step is Step.MINT and result.delivery == seen.asked_in
        match result.outcome:
            # Without a burn that can still land, the payout stays free to be voided.
            case Attested() as attested if early_step(saga) is Step.ATTESTATION:
                if self._inputs.signed:
                    seen = replace(seen, asked_in=0, expected_at=self._inputs.now)
                    version = max(saga.version, EARLY_MINT_VERSION)
                    self._set(attested=attested, included=seen, version=version)
                    self.fire(Trigger.ATTESTED_EARLY)
                    self._go_on_early()
            case Landed(proof) if result.step is Step.MINT:
                self._note_inclusion(Step.MINT, Included(proof.tx_hash))
            case Included() | Reorganised() as news if is_latest_mint:
                self._note_inclusion(Step.MINT, news)
            case Failed(reason) | Outdated(reason) if is_latest_mint:
                self.journal("attempt_failed", reason, step=Step.MINT)

    def _note_inclusion(self, step: Step, news: Included | Reorganised) -> None:
        saga, now, rules = self.saga, self._inputs.now, self._inputs.rules.early
        if not isinstance(saga, Payout) or not rules.follows(saga, step):
            return
        seen, known = inclusions_of(saga), early.seen_hash(saga, step)
        match news:
            case Reorganised() if known:
                self._set(included=early.without(seen, step, now))
                self.journal("left_its_block", step=step, tx_hash=known)
            case Included(tx_hash) if tx_hash != known and step is not Step.BURN:
                self._set(included=early.with_delivery(seen, tx_hash, now))
                self.journal("delivered", step=step, tx_hash=tx_hash)
            case Included(tx_hash, Proof() as burn) if tx_hash != known:
                self._set(included=early.with_burn(seen, burn, now, rules.wait_for(saga) or 0))
                self.journal("in_a_block", step=step, tx_hash=tx_hash)
        self._go_on_early()

    def _note_burn_wait(self) -> None:
        if self.saga.step is Step.BURN and (seen := inclusions_of(self.saga)).burn:
            self._set(included=replace(seen, burn_due_at=self.saga.due_at))
            self._go_on_early()

    def _go_on_early(self) -> None:
        """Issues one early command for each of the burn's, and sets the time to repeat it."""
        saga, seen, step = self.saga, inclusions_of(self.saga), early_step(self.saga)
        has_issued_burn = self.command is not None and self.command.step is Step.BURN
        if step and seen.asked_in != saga.delivery and not has_issued_burn:
            self._set(included=replace(seen, asked_in=saga.delivery))
            self.command = self._command(step)
        if saga.step is Step.BURN and saga.phase is Phase.WAITING and seen.burn_due_at:
            again = early.ask_again_at(seen, self._inputs.now, self._inputs.rules.silence_seconds)
            self._set(due_at=min(seen.burn_due_at, again) if step else seen.burn_due_at)

    def _end_grace(self, settlement: Settlement) -> None:
        if settlement.claim is not None:
            self.fire(Trigger.CLAIMED)
        elif settlement.pay_unclaimed:
            self.fire(Trigger.CLAIMED, "no one claimed its success; the merchant chose to be paid")
        elif self._inputs.held:
            self._wait_for_release()
        else:
            self.fire(Trigger.REFUND, "no one claimed its success")

    def _is_held(self) -> bool:
        return self._inputs.held and self.saga.state in LEAVING

    def _wait_for_release(self) -> None:
        saga = self.saga
        if saga.reason_code != HELD:
            # Anyone can read `reason`, so it says nothing of the hold.
            self._set(reason=saga.reason if saga.state in RESUMABLE else "", reason_code=HELD)
            self.journal("stopped_by_hold")
        # A release brings the due time forward.
        self._pause(Phase.WAITING if saga.step else Phase.IDLE, MAX_WAIT_SECONDS)

    def _is_refused(self) -> bool:
        return isinstance(self.saga, Settlement) and self.saga.is_refused

    def _awaits_inclusion(self) -> bool:
        saga = self.saga
        if self._inputs.rules.early.follows(saga, saga.step):
            return not early.seen_hash(saga, saga.step)
        return self.allows(Trigger.INCLUDED)

    def _give_up_once_dead(self) -> None:
        if not self._inputs.signed:
            self.fire(Trigger.EXHAUSTED, self.saga.reason)
            return
        waited = (self._inputs.now - self.saga.created_at).total_seconds()
        self._pause(Phase.WAITING, min(waited / 4, self._policy().max_backoff_seconds))

    def _wait(self, waiting: Waiting) -> None:
        if self._is_refused():
            self._give_up_once_dead()
            return
        if waiting.stalled and self._attempt_timed_out():
            self._fail(Failed(f"the attempt timed out: {waiting.reason}"))
            return
        reason = _storable(waiting.reason)
        if reason not in ("", self.saga.reason) and self.saga.state not in ABANDONED_PULL:
            self._set(reason=reason, reason_code="")
            self.journal("waiting", reason)
        if waiting.is_watched and self.saga.retried:
            # Its transaction is in a block, and needs only finality.
            self._set(retried=False)
        if waiting.overdue and self.allows(Trigger.EXHAUSTED):
            self.fire(Trigger.EXHAUSTED, reason)
        longest: float = (
            MAX_WATCH_SECONDS if self.saga.state in ABANDONED_PULL else MAX_WAIT_SECONDS
        )
        if waiting.is_watched and self._awaits_inclusion():
            # The news of its block is late or lost, and the watcher would not repeat it.
            longest = self._inputs.rules.silence_seconds
        self._pause(Phase.WAITING, min(waiting.seconds, longest))
        self._set(silences=0)
        if not waiting.stalled:
            self._set(attempt_started_at=self.saga.due_at)

    def _fail(self, failed: Failed) -> None:
        saga, policy = self.saga, self._policy()
        if self._is_refused():
            self._give_up_once_dead()
            return
        if saga.state in RESUMABLE or saga.state in ABANDONED_PULL:
            # The slow timer can run for months, so only a new reason is journaled.
            if saga.state in RESUMABLE and _storable(failed.reason) != saga.reason:
                self._note_failure(failed)
            self._pause(Phase.BACKING_OFF, self._inputs.rules.slow_retry_seconds)
            return
        self._note_failure(failed)
        spent = saga.attempt >= policy.attempts or not failed.can_heal
        # PULL_FAILED promises that no funds moved.
        may_still_land = saga.step is Step.PULL and self._inputs.signed
        if spent and self.allows(Trigger.EXHAUSTED) and not may_still_land:
            self.fire(Trigger.EXHAUSTED, failed.reason)
        else:
            backoff = policy.backoff_seconds(saga.attempt, self._inputs.chance)
            self._pause(Phase.BACKING_OFF, backoff)

    def _note_failure(self, failed: Failed) -> None:
        self._set(reason=_storable(failed.reason), reason_code=_storable(failed.code))
        self.journal("attempt_failed", failed.reason)

    def _issue(self) -> None:
        timeout = self._policy().attempt_timeout_seconds
        patience = self._patience()
        # The deadline doubles, so that commands do not pile up for a worker that is down.
        deadline = self._after(min(patience * 2 ** min(self.saga.silences, 16), timeout))
        self._forget_hold()
        self._set(phase=Phase.ISSUED, delivery=self.saga.delivery + 1, due_at=deadline)
        self.command = self._command(self.saga.step)

    def _command(self, step: Step | None) -> Command:
        follows = self._inputs.rules.early.follows(self.saga, step)
        return command_for(self.saga, self._patience() / 2, step=step, reports_inclusion=follows)

    def _patience(self) -> float:
        return min(self._inputs.rules.silence_seconds, self._policy().attempt_timeout_seconds)

    def _pause(self, phase: Phase, seconds: float) -> None:
        self._set(phase=phase, due_at=self._after(seconds))
        if (seen := inclusions_of(self.saga)).burn_due_at:
            self._set(included=replace(seen, burn_due_at=None))

    def _rest(self, seconds: float | None = None) -> None:
        self._set(phase=Phase.IDLE, due_at=None if seconds is None else self._after(seconds))
        self._forget_hold()
        self.command = None

    def _forget_hold(self) -> None:
        if self.saga.reason_code == HELD:
            self._set(reason_code="")

    def _attempt_timed_out(self) -> bool:
        started = self.saga.attempt_started_at or self._inputs.now
        elapsed = (self._inputs.now - started).total_seconds()
        return elapsed >= self._policy().attempt_timeout_seconds

    def _policy(self) -> RetryPolicy:
        if self.saga.step is None:
            raise Refused(f"{self.saga.id} in {self.saga.state} has no step")
        return self._inputs.rules.retries[self.saga.step]

    def _after(self, seconds: float) -> datetime:
        return self._inputs.now + timedelta(seconds=seconds)

    def _set(self, **changes: Any) -> None:
        self.saga = replace(self.saga, **changes)


def _can_finish(outcome: Landed | Attested | Recorded, step: Step) -> bool:
    return isinstance(
        outcome, {Step.ATTESTATION: Attested, Step.RECORD: Recorded}.get(step, Landed)
    )


def _storable(text: str) -> str:
    """Returns the text cut short and without NULs, which a node may send and PostgreSQL refuses."""
    return text[:MAX_REASON_LENGTH].replace("\0", "")
