"""What a worker can say about a step."""

from msgspec import Struct

from tollway.messages.calls import Proof


class Included(Struct, frozen=True, tag="included"):
    """The effect is at `answerDepth`."""

    tx_hash: str
    # For a burn, which Iris can then be asked about.
    proof: Proof | None = None


class Reorganised(Struct, frozen=True, tag="reorganised"):
    """An effect that was included no longer is."""


class Landed(Struct, frozen=True, tag="landed"):
    """The effect is at `finalDepth`."""

    proof: Proof


class Attested(Struct, frozen=True, tag="attested"):
    message: bytes
    attestation: bytes


class Recorded(Struct, frozen=True, tag="recorded"):
    pass


class Waiting(Struct, frozen=True, tag="waiting"):
    """Not yet: ask again after `seconds`."""

    seconds: float
    reason: str = ""
    # Nothing is moving, so the wait counts against the attempt's timeout.
    stalled: bool = False
    # It has taken so long that an operator should see it as failed.
    overdue: bool = False
    # A watcher follows its block, and will wake the saga. `seconds` is for those that cannot tell.
    is_watched: bool = False


class Failed(Struct, frozen=True, tag="failed"):
    reason: str
    can_heal: bool = True
    # The payment protocol's name for the reason, where it has one.
    code: str = ""


class Voided(Struct, frozen=True, tag="voided"):
    """No one can use the buyer's authorization any more."""

    reason: str


class Outdated(Struct, frozen=True, tag="outdated"):
    """The destination no longer accepts the attestation."""

    reason: str


Outcome = (
    Included | Reorganised | Landed | Attested | Recorded | Waiting | Failed | Voided | Outdated
)
