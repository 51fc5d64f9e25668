"""The admin API for the installation's health."""

from tollway.gateway.context import ApiRequest
from tollway.gateway.web.http import Access, Routes
from tollway.operations.health.verdict import assess
from tollway.operations.health.views import HealthReport

routes = Routes("admin")


@routes("GET", "/health", Access.ADMIN_READ)
async def show_health(call: ApiRequest) -> HealthReport:
    """Whether each network can take payments and pay out, and if not, why. It asks no chain."""
    gateway = call.gateway
    return await assess(gateway.database, gateway.settings, gateway.clock())
