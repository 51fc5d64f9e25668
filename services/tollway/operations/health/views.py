"""The answer to "is the system healthy?", as the API, the CLI and the console give it."""

from collections.abc import Iterable
from enum import StrEnum, auto

from tollway.operations.audit.report import Report
from tollway.operations.health.remedies import Topic
from tollway.operations.json_body import Json
from tollway.store.rosters import Standing


class Answer(StrEnum):
    """From best to worst."""

    YES = auto()
    PARTLY = auto()
    # A reading that the answer needs is old or missing.
    UNKNOWN = auto()
    NO = auto()


def worst(answers: Iterable[Answer]) -> Answer:
    return max(answers, key=list(Answer).index, default=Answer.YES)


class Condition(StrEnum):
    HEALTHY = auto()
    # Money moves on every network, but something needs a look.
    ATTENTION = auto()
    UNKNOWN = auto()
    # Some network takes no payments, or does not pay out.
    STOPPED = auto()


class Concern(Json, kw_only=True):
    # It names the steps to take.
    topic: Topic
    message: str
    # The words of a node, a service or an operator.
    detail: str | None = None
    # Left out where it is about the whole installation.
    network: str | None = None
    # What it leaves of the network's two answers, or of every network's.
    takes_payments: Answer = Answer.YES
    pays_out: Answer = Answer.YES
    # Money may be missing or stolen, whether or not anything has stopped.
    risks_money: bool = False
    # Of the things that the message is about.
    count: int | None = None
    lasted_seconds: float | None = None

    @property
    def effect(self) -> Answer:
        return worst((self.takes_payments, self.pays_out))

    @property
    def gravity(self) -> Answer:
        return Answer.NO if self.risks_money else self.effect

    def is_about(self, network: str) -> bool:
        """Whether it is that network's own, or hinders every network."""
        return self.network == network or (self.network is None and self.effect is not Answer.YES)


class GasView(Json, kw_only=True):
    address: str
    is_treasury: bool
    # In the coin's smallest unit.
    balance: str
    # It has too little for a transaction at the present fees.
    is_empty: bool
    # At the last hour's rate. Left out if it spent nothing then.
    lasts_seconds: float | None = None


class GasReport(Json, kw_only=True):
    age_seconds: float
    is_old: bool
    decimals: int
    accounts: list[GasView]


class NodeState(StrEnum):
    ANSWERS = auto()
    FAILS = auto()
    # No process has lately asked it, as is usual for a spare.
    UNUSED = auto()


class NodeView(Json, kw_only=True):
    # Its place in `rpcUrls`, and the end of its host's name. The URL is never given.
    number: int
    provider: str
    state: NodeState
    asked_seconds_ago: float | None = None
    trouble: str | None = None
    # The services whose last request to it failed.
    fails_for: list[str]
    # The lowest that any process is held to. By method, with "" for all calls together.
    calls_per_second: dict[str, float]
    batch_size: int


class TreasuryView(Json, kw_only=True):
    address: str
    standing: Standing
    # "open", "checking", "halted" or "closed".
    state: str
    # The first of its transactions that no one has accounted for.
    unknown: list[str]
    # What keeps a replaced one from closing.
    remaining: str | None = None


class Cover(Json, kw_only=True):
    """A network's treasuries against what they owe at the last audit, in atomic units."""

    # That audit is late, or could not read the chain.
    is_old: bool
    decimals: int
    balance: str
    # The part of the balance that the audit had yet to book.
    unbooked: str
    # Claimed on channels, and not yet in a treasury.
    unswept: str
    owed: str
    # What is left once all is paid: the operator's funds and fees, and unattributed deposits.
    spare: str


class NetworkHealth(Json, kw_only=True):
    network: str
    name: str
    takes_payments: Answer
    pays_out: Answer
    treasuries: list[TreasuryView]
    cover: Cover | None = None
    gas: GasReport | None = None
    nodes: list[NodeView]
    # The age of the newest block that its nodes show.
    block_age_seconds: float | None = None
    # How long the lowest block that is not final has waited. Left out while nothing waits.
    finality_wait_seconds: float | None = None


class ProcessView(Json, kw_only=True):
    host: str
    networks: list[str]
    heard_seconds_ago: float
    unready: str | None = None


class ServiceView(Json, kw_only=True):
    name: str
    # Those that have lately reported.
    processes: list[ProcessView]


class IrisView(Json, kw_only=True):
    answers: Answer
    # It has refused us for our rate, and has not answered since.
    is_throttled: bool = False
    asked_seconds_ago: float | None = None
    trouble: str | None = None
    # What is left of a penalty.
    paused_seconds: float = 0


class QueueView(Json, kw_only=True):
    step: str
    network: str | None = None
    waiting: int
    in_hand: int


class HealthReport(Json, kw_only=True):
    condition: Condition
    summary: str
    # The gravest first.
    concerns: list[Concern]
    networks: list[NetworkHealth]
    services: list[ServiceView]
    # Left out where there is one network, and so nothing to attest.
    iris: IrisView | None = None
    # Those that are not empty. Left out if they have not lately been read.
    queues: list[QueueView] | None = None
    audit: Report | None = None
