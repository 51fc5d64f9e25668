"""What to do about each kind of concern. docs/runbook.md and docs/monitoring.md say more."""

import tomllib
from enum import StrEnum, auto
from functools import cache
from importlib.resources import files

import msgspec
from msgspec import Struct


class Topic(StrEnum):
    HALTED = auto()
    LEAK = auto()
    CHECKING = auto()
    CLOSED = auto()
    STALLED = auto()
    GUARD = auto()
    REPLACE = auto()
    GAS = auto()
    DROPPED_KEY = auto()
    SIGNER = auto()
    NODE_DOWN = auto()
    WRONG_NODE = auto()
    NODE_LAGS = auto()
    DOUBT = auto()
    ROUTE = auto()
    IRIS = auto()
    REFUSED = auto()
    FAILED = auto()
    REFUND = auto()
    ADVANCE = auto()
    CHANNEL = auto()
    AUDIT = auto()
    SERVICE = auto()
    NATS = auto()
    DATABASE = auto()
    QUEUE = auto()
    CLOCK = auto()
    UNMEASURED = auto()
    PRICES = auto()
    SCREENING = auto()
    WEBHOOK_KEY = auto()
    # Of one network.
    PAUSE = auto()
    HOLD = auto()
    # Counts of what waits for an operator.
    PAUSES = auto()
    HOLDS = auto()
    PARKED = auto()
    WALLET_CHANGES = auto()


class Remedy(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Commands and settings stand between backticks."""

    title: str
    meaning: str
    steps: list[str]
    # Those that fire for it, and the page of the manual that says more.
    alerts: list[str] = []
    manual: str


@cache
def remedies() -> dict[Topic, Remedy]:
    text = files(__package__).joinpath("remedies.toml").read_text()
    return msgspec.convert(tomllib.loads(text), dict[Topic, Remedy])
