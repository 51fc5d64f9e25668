"""The networks' health, the last audit, and what to do about each warning."""

from typing import Final

from aiohttp import web

from tollway.chains.coins import coin_symbol
from tollway.chains.names import id_of, names_of
from tollway.gateway.console.request import Page, PageRequest
from tollway.operations.audit.report import MEANINGS
from tollway.operations.errors import not_found
from tollway.operations.health.facts import gather, last_audit
from tollway.operations.health.installation import is_late
from tollway.operations.health.remedies import Topic, remedies
from tollway.operations.health.verdict import assess, judge
from tollway.operations.health.views import HealthReport

REFRESH_SECONDS: Final = 5
MAX_DIFFERENCES: Final = 200


async def health_of(request: PageRequest) -> HealthReport:
    gateway = request.gateway
    return await assess(gateway.database, gateway.settings, gateway.clock())


async def networks(request: PageRequest) -> web.Response:
    health = await health_of(request)
    return request.render("health/networks", health=health, refresh=REFRESH_SECONDS)


async def network(request: PageRequest) -> web.Response:
    gateway, settings = request.gateway, request.gateway.settings
    if (id := id_of(request.path("id"), names_of(settings.networks))) is None:
        raise not_found("network")
    facts = await gather(gateway.database, settings, gateway.clock())
    health = judge(facts)
    return request.render(
        "health/network",
        health=health,
        network=next(each for each in health.networks if each.network == id),
        concerns=[concern for concern in health.concerns if concern.is_about(id)],
        is_paused=any(bar.subject == id for bar in facts.pauses),
        holds=[hold for hold in facts.network_holds if hold.subject == id],
        coin=coin_symbol(settings.networks[id]),
        refresh=REFRESH_SECONDS,
    )


async def audit(request: PageRequest) -> web.Response:
    settings, report = request.gateway.settings, await last_audit(request.gateway.database)
    return request.render(
        "health/audit",
        report=report,
        is_late=report and is_late(report, settings, request.gateway.clock()),
        meanings=MEANINGS,
        most=MAX_DIFFERENCES,
        period_seconds=settings.audit.period_seconds,
    )


async def runbook(request: PageRequest) -> web.Response:
    return request.render("health/runbook", remedies=remedies())


async def remedy(request: PageRequest) -> web.Response:
    if (topic := request.path("topic")) not in set(Topic):
        raise not_found("page")
    return request.render("health/remedy", topic=topic, remedy=remedies()[Topic(topic)])


PAGES: Final[dict[str, Page]] = {
    "/networks": networks,
    "/networks/{id}": network,
    "/audit": audit,
    "/runbook": runbook,
    "/runbook/{topic}": remedy,
}
