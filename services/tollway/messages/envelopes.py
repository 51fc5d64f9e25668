"""Commands to workers, events to the coordinator, and their form on the wire."""

import zlib
from datetime import datetime
from typing import Final, Generic, TypeVar

import msgspec
from msgspec import Struct

from tollway.messages.calls import Burn, Mint, Proof, Pull, Transfer
from tollway.messages.outcomes import Attested, Outcome
from tollway.messages.steps import Step

# Raise it for any change that an older reader would misread. New optional fields need no raise.
MESSAGE_VERSION: Final = 1

EVENTS_SUBJECT: Final = "tollway.events"
# Core NATS, not a stream: it only saves gateways from waiting for their next poll.
PULLS_DECIDED_SUBJECT: Final = "tollway.pulls-decided"
# Likewise: the ids of new settlements, which a coordinator's timer would find a little later.
ACCEPTED_SUBJECT: Final = "tollway.accepted"
# Likewise: a gateway has stored a call to a channel contract, and a puller has news of one.
CHANNEL_CALLS_ASKED_SUBJECT: Final = "tollway.channel-calls-asked"
CHANNEL_CALLS_DECIDED_SUBJECT: Final = "tollway.channel-calls-decided"


def command_subject(step: Step, network: str) -> str:
    return f"tollway.commands.{step}.{network}"


class Attest(Struct, frozen=True, kw_only=True, tag="attest"):
    burn: Proof
    burned_at: datetime
    # The attestation that the destination refused, when a new one is wanted.
    outdated: Attested | None = None
    # Iris can have no answer before this.
    not_before: datetime | None = None
    # The burn is not final, and may never be. If it is, a new command follows.
    is_early: bool = False


class Record(Struct, frozen=True, tag="record"):
    pass


class Command(Struct, frozen=True, kw_only=True, tag="command"):
    version: int = MESSAGE_VERSION
    saga_id: str
    step: Step
    network: str
    # Counts every command of the saga, so that a re-issue gets past JetStream's dedupe.
    delivery: int
    attempt: int
    task: Pull | Transfer | Burn | Mint | Attest | Record
    # How long a worker may keep it before it must answer.
    hold_seconds: float
    # For a pull: sign nothing, and only watch whether someone else submits it.
    watch_only: bool = False
    # For a pull: it was in a block when it was last seen.
    included: bool = False
    # For a payout: report inclusion, as for a pull. The hash that was last seen in a block, or "".
    included_in: str | None = None
    # Attributes for the worker's span.
    labels: dict[str, str] = {}

    @property
    def subject(self) -> str:
        return command_subject(self.step, self.network)

    @property
    def message_id(self) -> str:
        return f"command:{self.saga_id}:{self.step}:{self.delivery}"

    def result(self, outcome: Outcome) -> "Result":
        return Result(saga_id=self.saga_id, step=self.step, delivery=self.delivery, outcome=outcome)


class Result(Struct, frozen=True, kw_only=True, tag="result"):
    version: int = MESSAGE_VERSION
    saga_id: str
    step: Step
    delivery: int
    outcome: Outcome

    subject = EVENTS_SUBJECT

    @property
    def message_id(self) -> str:
        # One command can bring several results.
        outcome = zlib.crc32(msgspec.msgpack.encode(self.outcome))
        return f"result:{self.saga_id}:{self.step}:{self.delivery}:{outcome:08x}"


class Nudge(Struct, frozen=True, kw_only=True, tag="nudge"):
    """A saga's row became due. Losing this costs one tick of the coordinator's timer."""

    version: int = MESSAGE_VERSION
    saga_id: str
    cause: str

    subject = EVENTS_SUBJECT

    @property
    def message_id(self) -> str:
        return f"nudge:{self.saga_id}:{self.cause}"


Event = Result | Nudge


class OutgoingMessage(Struct, frozen=True, kw_only=True):
    """A message that is ready to publish."""

    subject: str
    message_id: str
    body: bytes
    traceparent: str = ""


def encode(message: Command | Event, traceparent: str = "") -> OutgoingMessage:
    return OutgoingMessage(
        subject=message.subject,
        message_id=message.message_id,
        body=msgspec.msgpack.encode(message),
        traceparent=traceparent,
    )


class NewerVersion(Exception):
    """The message is from a later release. Its saga's deadline will issue the work again."""


class _Versioned(Struct):
    version: int


_M = TypeVar("_M")


class Reader(Generic[_M]):
    def __init__(self, decoder: "msgspec.msgpack.Decoder[_M]") -> None:
        self._decoder = decoder

    def read(self, body: bytes) -> _M:
        """Returns the decoded message. Raises `NewerVersion` or `msgspec.DecodeError`."""
        version = msgspec.msgpack.decode(body, type=_Versioned).version
        if version > MESSAGE_VERSION:
            raise NewerVersion(f"version {version}")
        return self._decoder.decode(body)


COMMANDS: Final[Reader[Command]] = Reader(msgspec.msgpack.Decoder(Command))
EVENTS: Final[Reader[Event]] = Reader(msgspec.msgpack.Decoder(Event))
