"""What a merchant can see and do with its own money. Another merchant's gives a 404."""

from functools import partial

from aiohttp import web
from msgspec.structs import replace

from tollway.gateway.context import ApiRequest
from tollway.gateway.shared_api.channels import list_channels, show_channel
from tollway.gateway.shared_api.payouts import list_members, list_payouts, show_payout
from tollway.gateway.shared_api.statements import send_statement
from tollway.gateway.web.http import MERCHANT_PREFIXES, Access, Routes
from tollway.operations import statements
from tollway.operations.channels import ChannelQuery
from tollway.operations.errors import not_found
from tollway.operations.filters import Query
from tollway.operations.payouts import MemberQuery, PayoutQuery
from tollway.operations.scopes import Scope
from tollway.operations.settlements import Journaled, SettlementPage
from tollway.operations.statements import Balance, Period, Statement
from tollway.operations.views import SettlementView, settlement_view
from tollway.saga.signals import SignalKind
from tollway.store.search import SettlementWithPayout

routes = Routes("seller")
_merchant_route = partial(routes, access=Access.MERCHANT, under=MERCHANT_PREFIXES)
_reading = partial(_merchant_route, scope=Scope.READ)


@_reading("GET", "/balance")
async def balance(call: ApiRequest) -> Balance:
    """For each network that buyers paid on: what is owed and paid, and the next payout."""
    database, settings = call.gateway.database, call.gateway.settings
    return await statements.outlook(database, settings, call.merchant, with_holds=False)


@_reading("GET", "/statement", query=Period)
async def statement(call: ApiRequest) -> Statement | web.StreamResponse:
    """For each network, the opening balance plus its lines is the closing balance."""
    return await send_statement(call, call.merchant.id)


@_reading("GET", "/settlements", query=Query)
async def list_settlements(call: ApiRequest) -> SettlementPage:
    """The merchant's settlements that match every filter, newest first."""
    query = call.query(Query)
    if query.merchant_id and query.merchant_id.lower() != call.merchant.id:
        raise not_found("merchant")
    return await call.gateway.settlements.page(replace(query, merchant_id=call.merchant.id))


@_reading("GET", "/settlements/{id}", refusals=(409,))
async def show_settlement(call: ApiRequest) -> SettlementView:
    """One settlement, by its id or the hash of its pull."""
    return settlement_view(await _settlement(call))


@_merchant_route(
    "POST", "/settlements/{id}/refund", status=202, refusals=(409,), scope=Scope.REFUND
)
async def refund(call: ApiRequest) -> Journaled:
    """Returns the gross amount to the payer, unless a payout that is already signed lands."""
    id = (await _settlement(call)).settlement.id
    return await call.gateway.settlements.signal(id, SignalKind.REFUND, call.sender)


_reading("GET", "/payouts", query=PayoutQuery)(list_payouts)
_reading("GET", "/payouts/{id}")(show_payout)
_reading("GET", "/payouts/{id}/members", query=MemberQuery)(list_members)
_reading("GET", "/channels", query=ChannelQuery)(list_channels)
_reading("GET", "/channels/{id}")(show_channel)


async def _settlement(call: ApiRequest) -> SettlementWithPayout:
    return await call.gateway.settlements.find(call.path("id"), call.merchant.id)
