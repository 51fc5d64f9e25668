"""Where released names live now. `_old_names.py` makes each of them still work.

Paths are relative to `tollway`. Tollway itself uses none of the old names.
"""

from typing import Final

# By released path, which imports the very same module. "" is one of which only `NAMES` are left.
MODULES: Final[dict[str, str]] = {
    "attestation_poller.iris": "chains.iris",
    "burner.accounting": "operations.treasury.accounting",
    "burner.recovery": "operations.treasury.recovery",
    "burner.unknown": "operations.treasury.matching",
    "burner.withdrawal": "operations.treasury.withdrawal",
    "chains.evm.cursor": "chains.evm.treasury.cursor",
    "chains.evm.history": "chains.evm.treasury.history",
    "chains.evm.link": "chains.evm.client",
    "chains.evm.payment": "chains.evm.schemes.exact",
    "chains.evm.shared": "cache",
    "chains.evm.signings": "chains.evm.treasury.signings",
    "chains.sender.journal": "chains.sender.attempts",
    "chains.sender.signing": "chains.sender.submitter",
    "chains.solana.keyring": "chains.solana.keys",
    "chains.solana.payment": "chains.solana.schemes.exact",
    "chains.spares": "chains.rpc",
    "chains.stellar.payment": "chains.stellar.schemes.exact",
    "coordinator.desk": "coordinator.committer",
    "coordinator.progress": "coordinator.events",
    "gateway.access": "gateway.web.access",
    "gateway.admission": "gateway.settle.admission",
    "gateway.bazaar": "gateway.protocols.bazaar",
    "gateway.bodies": "gateway.web.bodies",
    "gateway.cache": "cache",
    "gateway.chains": "operations.networks",
    "gateway.charges": "gateway.settle.charges",
    "gateway.console.visit": "gateway.console.request",
    "gateway.controls": "operations.controls",
    "gateway.filters": "operations.filters",
    "gateway.http": "gateway.web.http",
    "gateway.keys": "operations.api_keys",
    "gateway.limits": "gateway.settle.limits",
    "gateway.merchants": "operations.merchants",
    "gateway.mpp": "gateway.protocols.mpp",
    "gateway.openapi": "gateway.web.openapi",
    "gateway.operations": "operations.settlements",
    "gateway.overload": "gateway.web.overload",
    "gateway.paging": "operations.paging",
    "gateway.parked": "operations.parked",
    "gateway.payments": "gateway.settle.payments",
    "gateway.payouts": "operations.payouts",
    "gateway.routes": "",
    "gateway.routes.bridge": "gateway.seller_api.bridge",
    "gateway.routes.charges": "gateway.seller_api.charges",
    "gateway.routes.controls": "gateway.admin_api.controls",
    "gateway.routes.discovery": "gateway.seller_api.discovery",
    "gateway.routes.facilitator": "gateway.seller_api.facilitator",
    "gateway.routes.merchant_webhooks": "gateway.admin_api.webhooks",
    "gateway.routes.merchants": "gateway.admin_api.merchants",
    "gateway.routes.parked": "gateway.admin_api.parked",
    "gateway.routes.payouts": "gateway.admin_api.payouts",
    "gateway.routes.seller": "gateway.seller_api.account",
    "gateway.routes.settlements": "gateway.admin_api.settlements",
    "gateway.routes.signup": "gateway.seller_api.signup",
    "gateway.routes.webhooks": "gateway.seller_api.webhooks",
    "gateway.statements": "operations.statements",
    "gateway.successes": "gateway.settle.success_claims",
    "gateway.views": "operations.views",
    "gateway.x402": "gateway.protocols.x402",
    "recorder.audit": "",
    "recorder.audit.history": "operations.audit.history",
    "recorder.audit.judge": "operations.audit.judge",
    "recorder.audit.report": "operations.audit.report",
    "recorder.audit.run": "operations.audit.run",
    "recorder.audit.schedule": "recorder.auditing",
    "recorder.webhooks.courier": "recorder.webhooks.client",
    "store.bars": "store.controls",
    "store.claims": "store.settlements",
    "store.polls": "store.attestations",
}

# By released path and name. The new name has its module in front, unless that is the same.
NAMES: Final[dict[str, str]] = {
    "chains.evm.shared:T": "_Value",
    "chains.evm.treasury:EvmTreasury": "chains.evm.treasury.treasury:EvmTreasury",
    "gateway.access:MERCHANT_FRESH_SECONDS": "operations.api_keys:MERCHANT_FRESH_SECONDS",
    "gateway.http:ApiError": "operations.errors:ApiError",
    "gateway.http:Json": "operations.json_body:Json",
    "gateway.http:Problem": "operations.errors:Problem",
    "gateway.http:bad_request": "operations.errors:bad_request",
    "gateway.http:busy": "operations.errors:busy",
    "gateway.http:not_found": "operations.errors:not_found",
    "gateway.x402:atomic_units": "operations.parsing:atomic_units",
    "gateway.x402:named_network": "operations.parsing:named_network",
}

# By today's class and the member's old name. A subclass that overrides it has a line of its own.
MEMBERS: Final[dict[str, str]] = {}

# By today's function: the new name of each parameter that was released under another.
PARAMETERS: Final[dict[str, dict[str, str]]] = {}
