"""The seller API for webhooks."""

from tollway.gateway.shared_api.webhooks import serve_webhooks
from tollway.gateway.web.http import MERCHANT_PREFIXES, Access, Routes
from tollway.operations.scopes import Scope

routes = Routes("seller")

for prefix in MERCHANT_PREFIXES:
    serve_webhooks(routes, prefix, Access.MERCHANT, Access.MERCHANT, Scope.WEBHOOKS)
