"""The settings, with their types and defaults. docs/configuration.md explains them."""

from typing import Annotated, Final, Literal

from msgspec import Meta, field

from tollway.chains.families import AnyNetwork
from tollway.chains.network import Count, Seconds, SecretRef, Section
from tollway.config.changes import Changes
from tollway.config.connections import Database, Nats, Outbound
from tollway.config.console import Console
from tollway.config.fees import Fees as Fees
from tollway.config.fees import Prices, check_coins
from tollway.config.fees import RouteFee as RouteFee
from tollway.config.health import Health
from tollway.config.holds import Holds
from tollway.config.limits import Limits
from tollway.config.refunds import Refunds
from tollway.config.roles import DatabaseRoles
from tollway.config.screening import Screening
from tollway.config.webhooks import Webhooks
from tollway.messages.steps import Step
from tollway.saga.retries import RETRIES, RetryPolicy

# "host:port"
Listen = Annotated[str, Meta(pattern=r"^\S+:\d{1,5}$")]
Days = Annotated[float, Meta(gt=0, le=36_500)]

IRIS_MAINNET: Final = "https://iris-api.circle.com"
IRIS_TESTNET: Final = "https://iris-api-sandbox.circle.com"


class AdminToken(Section, frozen=True, kw_only=True):
    # What the journal shows as the sender.
    name: Annotated[str, Meta(pattern=r"^[\w.@-]{1,64}$")]
    token: SecretRef
    read_only: bool = False


class Gateway(Section, frozen=True, kw_only=True):
    listen: Listen = "127.0.0.1:8402"
    admin_listen: Listen = "127.0.0.1:8403"
    # What sellers call, if that differs from `listen`.
    public_url: str | None = None
    # A full token named "admin".
    admin_token: SecretRef | None = None
    admin_tokens: tuple[AdminToken, ...] = ()
    # Lets several gateways on one host share both ports.
    reuse_port: bool = False
    settle_wait_seconds: Annotated[float, Meta(gt=0, le=25)] = 25
    # Off, a field that its route does not know is named in the reply instead.
    refuse_unknown_fields: bool = False
    # Off, a call that runs out of time with nothing signed is pending, with no hash.
    cancel_unsigned_pulls: bool = False


class Ops(Section, frozen=True, kw_only=True):
    # /healthz, /readyz and /metrics. Port 0 takes a free one, which the log names.
    listen: Listen = "127.0.0.1:0"
    drain_seconds: Seconds = 28
    log_level: Literal["debug", "info", "warning", "error"] = "info"


class Iris(Section, frozen=True, kw_only=True):
    # Circle's own, for mainnets or testnets, unless set.
    url: str | None = None
    # For all replicas together. Circle allows 35.
    requests_per_second: Annotated[float, Meta(gt=0)] = 25
    # How long Iris refuses everything after a 429.
    penalty_seconds: Seconds = 300
    timeout_seconds: Seconds = 10


class Sagas(Section, frozen=True, kw_only=True):
    # A command that brings no word for this long is issued again.
    silence_seconds: Seconds = 20
    # How often a step that ran out of attempts is still tried.
    slow_retry_seconds: Seconds = 60
    # How long a pulled payment waits for a seller to claim its success.
    unclaimed_grace_seconds: Seconds = 600
    # How long a claimed payment stays out of payouts while its reply is in doubt.
    reply_hold_seconds: Seconds = 60
    # When a batch that is worth less than its fee is paid at the operator's cost.
    subsidy_after_seconds: Seconds = 30 * 86400
    # Mints as soon as Circle attests, and shows a payout as delivered once it is in a block.
    early_delivery: bool = False


class Audit(Section, frozen=True, kw_only=True):
    # How often the recorders, all together, reconcile what is new.
    period_seconds: Seconds = 300
    # How often that run also reads again the postings that it has already passed.
    sweep_seconds: Seconds = 86400
    # How long a node may fail to show an effect that another node showed as final.
    node_lag_seconds: Seconds = 120


class Discovery(Section, frozen=True, kw_only=True):
    # What /.well-known/x402.json calls this facilitator.
    name: str = "Tollway"
    self_registration: bool = False
    registrations_per_hour: Count = 60
    resources_per_merchant: Count = 1000
    # A resource that no one has paid for in this long leaves the catalogue.
    listing_seconds: Seconds = 30 * 86400


class Retention(Section, frozen=True, kw_only=True):
    enabled: bool = True
    # How long a closed saga keeps its journal and its signed bytes.
    detail_days: Days = 90
    parked_days: Days = 90
    every_seconds: Seconds = 600


class Settings(Section, frozen=True, kw_only=True):
    database: Database
    nats: Nats
    networks: Annotated[dict[str, AnyNetwork], Meta(min_length=1)]
    roles: DatabaseRoles = DatabaseRoles()
    gateway: Gateway = Gateway()
    ops: Ops = Ops()
    iris: Iris = Iris()
    fees: Fees = Fees()
    prices: Prices = Prices()
    sagas: Sagas = Sagas()
    audit: Audit = Audit()
    webhooks: Webhooks = Webhooks()
    limits: Limits = Limits()
    discovery: Discovery = Discovery()
    retention: Retention = Retention()
    console: Console = Console()
    outbound: Outbound = Outbound()
    health: Health = Health()
    screening: Screening = Screening()
    changes: Changes = Changes()
    holds: Holds = Holds()
    refunds: Refunds = Refunds()
    retries: dict[Step, RetryPolicy] = field(default_factory=lambda: dict(RETRIES))

    def __post_init__(self) -> None:
        # Mainnets and testnets share domain numbers, so a burn could not tell them apart.
        if len({network.testnet for network in self.networks.values()}) > 1:
            raise ValueError("networks: expected mainnets alone or testnets alone")
        if len({network.domain for network in self.networks.values()}) < len(self.networks):
            raise ValueError("networks: expected a different CCTP domain for each")
        for id, network in self.networks.items():
            urls = network.rpc_urls
            if network.require_agreement and len(set(urls)) < max(2, len(urls)):
                expected = "two rpcUrls or more, each of another provider"
                raise ValueError(f'networks."{id}".requireAgreement: expected {expected}')
        for route in self.fees.routes:
            for end in {route.source, route.destination} - self.networks.keys():
                raise ValueError(f"fees.routes: expected a configured network, got {end!r}")
        check_coins(self.fees, self.prices, self.networks)
        for name in self.changes.withdrawal_addresses.keys() - self.networks.keys():
            expected = f"expected a configured network, got {name!r}"
            raise ValueError(f"changes.withdrawalAddresses: {expected}")

    @property
    def iris_url(self) -> str:
        testnet = next(iter(self.networks.values())).testnet
        return (self.iris.url or (IRIS_TESTNET if testnet else IRIS_MAINNET)).rstrip("/")
