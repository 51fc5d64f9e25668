"""The admin API for a merchant's webhooks."""

from tollway.gateway.web.http import Access, Routes
from tollway.gateway.webhooks import serve_webhooks

routes = Routes("admin")

serve_webhooks(routes, "/merchants/{merchantId}", Access.ADMIN_READ, Access.ADMIN_WRITE)
