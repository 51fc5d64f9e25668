"""The admin API for payouts."""

from tollway.gateway.shared_api.payouts import list_members, list_payouts, show_payout
from tollway.gateway.web.http import Access, Routes
from tollway.operations.payouts import MemberQuery, PayoutQuery

routes = Routes("admin")

routes("GET", "/payouts", Access.ADMIN_READ, query=PayoutQuery)(list_payouts)
routes("GET", "/payouts/{id}", Access.ADMIN_READ)(show_payout)
routes("GET", "/payouts/{id}/members", Access.ADMIN_READ, query=MemberQuery)(list_members)
