"""What a route's handler is given: its request, and the parts of the gateway."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

import msgspec
from aiohttp import web

from tollway.bus.connection import Bus
from tollway.chains.channel_ports import ChannelContract
from tollway.clock import Clock
from tollway.config.keyring import Keyring
from tollway.config.settings import Settings
from tollway.gateway.catalogue import Catalogue
from tollway.gateway.channels.requests import ChannelRequests
from tollway.gateway.settle.charges import Charges
from tollway.gateway.settle.overdue import OverdueCalls
from tollway.gateway.settle.payments import Payments
from tollway.gateway.web import bodies, fields
from tollway.gateway.web.access import Authenticator
from tollway.gateway.web.http import Access, ApiRoute
from tollway.operations.api_keys import ApiKeys
from tollway.operations.channels import Channels
from tollway.operations.controls import Controls
from tollway.operations.errors import bad_request
from tollway.operations.explanations.reader import Cases
from tollway.operations.hold_review import HoldReview
from tollway.operations.holds import Holds
from tollway.operations.journal_search import JournalSearch
from tollway.operations.merchants import Merchants
from tollway.operations.networks import Chains
from tollway.operations.payouts import Payouts
from tollway.operations.refunds import Refunds
from tollway.operations.reserves import Reserves
from tollway.operations.scopes import Scope
from tollway.operations.settlements import Settlements
from tollway.operations.webhooks import Endpoints
from tollway.runtime.ops import Readiness
from tollway.saga.merchants import Merchant
from tollway.screening.sources import Sources
from tollway.store.database import Database

_T = TypeVar("_T")


@dataclass(frozen=True)
class GatewayContext:
    settings: Settings
    database: Database
    bus: Bus
    clock: Clock
    chains: Chains
    controls: Controls
    payments: Payments
    charges: Charges
    catalogue: Catalogue
    merchants: Merchants
    settlements: Settlements
    authenticator: Authenticator
    readiness: Readiness
    # Left out, it is read from the settings at each use.
    keyring: Keyring | None = None
    # Left out, no channel is served.
    channels: ChannelRequests | None = None
    # Empty in a gateway that takes no payments.
    screening: Sources = field(default_factory=Sources)

    @cached_property
    def overdue(self) -> OverdueCalls:
        return OverdueCalls(self.settings, self.database, self.bus, self.clock, self.payments)

    @cached_property
    def holds(self) -> Holds:
        return Holds(self.settings, self.database, self.clock)

    @cached_property
    def hold_review(self) -> HoldReview:
        return HoldReview(self.settings, self.database, self.holds)

    @cached_property
    def cases(self) -> Cases:
        return Cases(self.settings, self.database, self.clock)

    @cached_property
    def journal(self) -> JournalSearch:
        return JournalSearch(self.settings, self.database, self.clock)

    @cached_property
    def api_keys(self) -> ApiKeys:
        return ApiKeys(self.database, self.clock)

    @cached_property
    def reserves(self) -> Reserves:
        return Reserves(self.settings, self.database, self.clock)

    @property
    def channel_contracts(self) -> Mapping[str, ChannelContract]:
        return self.channels.contracts if self.channels else {}

    def payouts(self, owner: str | None = None) -> Payouts:
        """With an owner, this and the next two reach only what is that merchant's."""
        return Payouts(self.settings, self.database, self.clock, owner)

    def refunds(self, owner: str | None = None) -> Refunds:
        return Refunds(self.settings, self.database, self.clock, owner)

    def channel_reader(self, owner: str | None = None) -> Channels:
        return Channels(self.settings, self.database, self.clock, owner)

    def endpoints(self, owner: Merchant | str, sender: str) -> Endpoints:
        return Endpoints(
            self.settings.webhooks,
            self.database,
            self.clock,
            owner,
            sender,
            keeps_former=self.settings.changes.wallets_wait,
            keyring=self.keyring,
        )

    async def admit(self, route: ApiRoute, request: web.Request) -> "ApiRequest":
        if route.access is Access.PUBLIC:
            return ApiRequest(self, request)
        if route.access in (Access.ADMIN_READ, Access.ADMIN_WRITE):
            admin = self.authenticator.admin(request, writing=route.access is Access.ADMIN_WRITE)
            return ApiRequest(self, request, admin.name)
        merchant = await self.authenticator.merchant(
            request,
            keyless_allowed=route.access is Access.FACILITATOR,
            scope=route.scope or Scope.ALL,
        )
        # A facilitator's routes meter new payments only: a repeat is never turned away.
        if route.access is Access.MERCHANT:
            await self.payments.limiter.meter(merchant.id)
        return ApiRequest(self, request, merchant.id, merchant)


@dataclass(frozen=True)
class ApiRequest:
    gateway: GatewayContext
    request: web.Request
    # Who is calling, as the journal will name them.
    sender: str = ""
    authenticated: Merchant | None = None
    reply_headers: dict[str, str] = field(default_factory=dict)

    @property
    def merchant(self) -> Merchant:
        if self.authenticated is None:
            raise LookupError("this route has no merchant")
        return self.authenticated

    @property
    def owner(self) -> str | None:
        """The merchant whose records the caller may reach. An operator reaches all."""
        return self.authenticated.id if self.authenticated else None

    def is_connected(self) -> bool:
        transport = self.request.transport
        return transport is not None and not transport.is_closing()

    def path(self, name: str) -> str:
        return self.request.match_info[name]

    async def body(self, kind: type[_T]) -> _T:
        try:
            return bodies.decode(await self.request.read() or b"{}", kind)
        except ValueError as error:
            raise bad_request(str(error)) from None

    def query(self, kind: type[_T]) -> _T:
        return read_query(self.request.query.items(), kind)


def read_query(parameters: Iterable[tuple[str, str]], kind: type[_T]) -> _T:
    given: dict[str, str] = {}
    for name, value in parameters:
        if not fields.is_verbatim(name, kind) and not (value := value.strip()):
            continue
        if given.setdefault(name, value) != value:
            raise bad_request(f"{name}: given more than once")
    try:
        return msgspec.convert(given, kind, strict=False)
    except msgspec.ValidationError as error:
        raise bad_request(str(error)) from None
