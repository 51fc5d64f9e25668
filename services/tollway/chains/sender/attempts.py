"""Effects and their attempts, and the port that stores them. `store/attempts.py` has the SQL."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from enum import StrEnum, auto
from typing import Final, Protocol, runtime_checkable

from msgspec import Struct
from msgspec.structs import replace

from tollway.chains.ports import Attempt, Signed, SignerState
from tollway.chains.tags import tagged
from tollway.loops import Outage
from tollway.messages.calls import Call, Proof, Upkeep
from tollway.messages.steps import Step, effect_key
from tollway.saga.table import TRAITS, State, may_sign

# Why the store takes no bytes for held money. It never reaches a saga's `reason`, which is public.
IS_HELD: Final = "it is held"


class EffectRequest(Struct, frozen=True, kw_only=True):
    """Asks for one effect to be made or, without `may_sign`, only to be followed."""

    key: str
    call: Call
    # The saga that must still be at this step when fresh bytes are stored. Upkeep has none.
    saga_id: str | None = None
    step: Step | None = None
    may_sign: bool = True

    @classmethod
    def for_step(
        cls, saga_id: str, step: Step, call: Call, *, may_sign: bool = True
    ) -> "EffectRequest":
        key = effect_key(saga_id, step)
        return cls(key=key, call=call, saga_id=saga_id, step=step, may_sign=may_sign)

    @classmethod
    def for_upkeep(cls, network: str, upkeep: Upkeep, tag: str = "") -> "EffectRequest":
        return cls(key=tagged(f"upkeep:{network}:{upkeep.name}", tag), call=upkeep)


def why_effect_blocks(attempt: Attempt, last_number: int, has_landed: bool) -> str | None:
    """Why the attempt is no longer its effect's next, or None."""
    if attempt.number != last_number + 1:
        return "another worker has just signed it"
    # An operator can prove an effect, or a void attempt can be found, without a new attempt.
    return "it has just been found on chain" if has_landed else None


def why_saga_blocks(
    request: EffectRequest, state: str | None, signalled: bool, is_held: bool = False
) -> str | None:
    """Why no fresh bytes may be stored for the request, or None. Its saga's row is locked."""
    if request.step is None:
        return None
    if state is None or state not in TRAITS or not may_sign(State(state), request.step):
        return "its saga is not at this step"
    # No signal stops an attested payout. One for a reversed pull waits for its burn, as a loss.
    can_stop = request.step in (Step.PULL, Step.TRANSFER, Step.BURN)
    if signalled and can_stop and state != State.MINTING_EARLY:
        return "a signal is waiting to stop it"
    return IS_HELD if is_held else None


class End(StrEnum):
    """How an attempt ended for good."""

    LANDED = auto()
    # In a final block, without the effect.
    MISSED = auto()
    # Never in a block.
    VOID = auto()


class Ending(Struct, frozen=True):
    tx_hash: str
    end: End
    detail: str = ""
    cost: int = 0
    opened_for: str | None = None
    place: int = 0


class Effect(Struct, frozen=True, kw_only=True):
    """All that is stored under one effect key."""

    attempts: Sequence[Attempt] = ()
    # By hash. An attempt without an end may still land.
    ends: Mapping[str, End] = {}
    proof: Proof | None = None

    @property
    def live(self) -> list[Attempt]:
        return [attempt for attempt in self.attempts if attempt.signed.tx_hash not in self.ends]


class SlotTaken(Exception):
    """Another worker stored the same slot or attempt first. Nothing of ours was stored."""


class JournalChanged(Outage):
    """What was decided from one database must not be written into an older copy of it."""

    def __init__(self) -> None:
        super().__init__("the database restarted, or was restored, since the journal was read")


class VoidAttemptLanded(Outage):
    """Its step may have been paid again, so only an operator can say what it stands for."""

    def __init__(self, tx_hash: str) -> None:
        super().__init__(f"halting the treasury: {tx_hash} has landed, though it was called void")


class AttemptStore(Protocol):
    """One service's view of one network. Each method is one transaction.

    Attempts, endings and proofs are stored only in the database from which the calling task last
    read `effects`. Otherwise nothing is stored, and `JournalChanged` is raised.
    """

    async def effects(self, keys: Sequence[str]) -> Mapping[str, Effect]:
        """An entry for every key."""

    async def lanes(self, signers: Sequence[str]) -> Mapping[str, SignerState]:
        """The state of each signer, by address."""

    async def append(self, fresh: Sequence[tuple[EffectRequest, Attempt]]) -> Mapping[str, str]:
        """Stores all the attempts or none, so that no slot is skipped.

        Returns the reasons, by key, when any is blocked: its saga has left the step or has a signal
        waiting to stop it, its money is held, the effect has gained an attempt or has landed, or
        the treasury is halted or being checked, which blocks all but its fence.
        Raises `SlotTaken`.
        """

    async def append_replacement(self, attempt: Attempt) -> bool:
        """Stores a repriced attempt. False if the effect's attempts have changed meanwhile."""

    async def conclude(
        self, endings: Sequence[Ending], proofs: Mapping[str, Proof], now: datetime
    ) -> set[str]:
        """Stores endings and proofs. Returns the keys whose event already proves another effect.

        An attempt that the treasury's guard has seen in a final block is not made void. Nor
        is a treasury's void attempt made landed: that halts the treasury, stores nothing else, and
        raises `VoidAttemptLanded`.
        """

    async def note_doubts(self, reasons: Mapping[str, str]) -> None:
        """Stores, for the operator, why the attempts with these hashes cannot be judged."""

    async def neglected(self, now: datetime, limit: int) -> Sequence[EffectRequest]:
        """Returns the effects whose live attempt is due for a check, and schedules the next."""


class SharingStore(Protocol):
    """What an `AttemptStore` adds for a chain that is a `PullSharer`."""

    async def first_member(self, tx_hash: str) -> Attempt | None:
        """The attempt that holds a shared transaction's bytes."""

    async def replace_shared(self, tx_hash: str, signed: Signed, now: datetime) -> bool:
        """Gives each member an attempt with the new bytes. False if another worker was first."""


def replacements(
    members: Sequence[Attempt], last_numbers: Sequence[int], signed: Signed, now: datetime
) -> list[Attempt]:
    """The next attempt of each member of a shared transaction, for which `signed` stands in."""
    return [
        replace(member, number=last + 1, signed=held_at(member.place, signed), signed_at=now)
        for member, last in zip(members, last_numbers, strict=True)
    ]


def held_at(place: int, signed: Signed) -> Signed:
    """What the member in this place keeps of a transaction. The bytes are stored once."""
    return replace(signed, raw=b"") if place else signed


@runtime_checkable
class ReplicatedStore(Protocol):
    """What an `AttemptStore` adds if it can show an attempt that a failover would forget."""

    async def confirm(self, tx_hashes: Sequence[str]) -> set[str]:
        """Returns those of the hashes that are stored, once no failover can lose them."""
