"""The seller API for webhooks."""

from tollway.gateway.web.http import Access, Routes
from tollway.gateway.webhooks import serve_webhooks

routes = Routes("seller")

for prefix in ("", "/m/{merchantId}"):
    serve_webhooks(routes, prefix, Access.MERCHANT, Access.MERCHANT)
