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
from tollway.saga.commands import command_for
from tollway.saga.records import HELD, Entry, Phase, Saga, Settlement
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
        self.journal(trigger, detail, step=old.step, **notes)
        state = self.saga.state

        if state is State.UNCLAIMED:
            self._rest(self._inputs.rules.unclaimed_grace_seconds)
        elif self.saga.step is None or trigger is Trigger.AUTHORIZATION_VOID:
            self._rest()
        elif state in RESUMABLE:
            self._pause(Phase.BACKING_OFF, self._inputs.rules.slow_retry_seconds)
        elif trigger not in (Trigger.INCLUDED, Trigger.REORGANISED):
            self._set(attempt=1, attempt_started_at=self._inputs.now, silences=0)
            self._issue()

    def apply_result(self, result: Result) -> None:
        """Applies a worker's result, unless it is for another step or has gone stale."""
        if result.step is not self.saga.step or self.saga.phase is Phase.IDLE:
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
            case Included(tx_hash) if self.allows(Trigger.INCLUDED):
                self._set(pull_tx=tx_hash, reason="", reason_code="")
                self.fire(Trigger.INCLUDED, tx_hash=tx_hash)
            case Voided(reason):
                if self.saga.state not in ABANDONED_PULL:
                    self._set(reason=_storable(reason))
                self.fire(Trigger.AUTHORIZATION_VOID, reason)
            case Reorganised() if latest and self.allows(Trigger.REORGANISED):
                self.fire(Trigger.REORGANISED)
            case Outdated(reason) if latest:
                self.fire(Trigger.ATTESTATION_OUTDATED, reason)
            case Waiting() as waiting if latest:
                self._wait(waiting)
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
        self._set(reason="", reason_code="")
        self.fire(trigger, tx_hash=tx_hash)
        self.needs_recording |= tx_hash is not None and self.saga.step is not Step.RECORD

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
        if waiting.overdue and self.allows(Trigger.EXHAUSTED):
            self.fire(Trigger.EXHAUSTED, reason)
        longest = MAX_WATCH_SECONDS if self.saga.state in ABANDONED_PULL else MAX_WAIT_SECONDS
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
        patience = min(self._inputs.rules.silence_seconds, timeout)
        # The deadline doubles, so that commands do not pile up for a worker that is down.
        deadline = self._after(min(patience * 2 ** min(self.saga.silences, 16), timeout))
        self._forget_hold()
        self._set(phase=Phase.ISSUED, delivery=self.saga.delivery + 1, due_at=deadline)
        self.command = command_for(self.saga, hold_seconds=patience / 2)

    def _pause(self, phase: Phase, seconds: float) -> None:
        self._set(phase=phase, due_at=self._after(seconds))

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
