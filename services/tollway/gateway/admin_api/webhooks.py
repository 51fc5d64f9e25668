"""The admin API for a merchant's webhooks."""

from tollway.gateway.shared_api.webhooks import serve_webhooks
from tollway.gateway.web.http import Access, Routes

routes = Routes("admin")

serve_webhooks(routes, "/merchants/{merchantId}", Access.ADMIN_READ, Access.ADMIN_WRITE)
