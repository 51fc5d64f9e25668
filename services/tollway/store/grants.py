"""What each database role may do. `tollway migrate` grants all of this, and revokes the rest.

The operator's role may read and write every table. Triggers run with the rights of whoever fires
them, and identity columns need none. Keep a grant for as long as the release before needs it.
"""

from collections.abc import Mapping
from typing import Final, NamedTuple

from tollway.config.roles import Role
from tollway.config.settings import Settings
from tollway.saga.channels.records import Channel
from tollway.saga.records import Settlement


class Privilege(NamedTuple):
    verb: str
    # Empty for the whole table.
    column: str = ""


Privileges = frozenset[Privilege]


def _on(verb: str, columns: str) -> Privileges:
    return frozenset(Privilege(verb, column) for column in columns.split())


def update(columns: str) -> Privileges:
    return _on("UPDATE", columns)


def lock(key: str) -> Privileges:
    """A row lock needs the right to update some column. The trigger `fixed_key` guards this one."""
    return update(key)


READ, INSERT, UPDATE, DELETE = (
    frozenset({Privilege(verb)}) for verb in ("SELECT", "INSERT", "UPDATE", "DELETE")
)
WRITE: Final = READ | INSERT | UPDATE | DELETE

SELLER, ADMIN, COORDINATOR = {Role.SELLER}, {Role.ADMIN}, {Role.COORDINATOR}
PULLER, BURNER, MINTER = {Role.PULLER}, {Role.BURNER}, {Role.MINTER}
POLLER, RECORDER = {Role.POLLER}, {Role.RECORDER}
GATEWAY: Final = SELLER | ADMIN
SENDERS: Final = PULLER | BURNER | MINTER
EVERYONE: Final = set(Role)

_PROGRESS: Final = update(
    "state phase due_at attempt attempt_started_at delivery silences reason reason_code"
)

_REQUEST: Final = (
    "id settlement_id merchant_id network amount is_rest reason idempotency_key sender created_at"
)

Grants = Mapping[str, list[tuple[set[Role], Privileges]]]

GRANTS: Final[Grants] = {
    "migrations": [(EVERYONE, READ)],
    "readings": [(EVERYONE, WRITE)],
    # Merchants
    "merchants": [
        (SELLER, READ | lock("id")),
        (ADMIN, READ | INSERT | UPDATE),
        (COORDINATOR, READ | lock("id")),
        (BURNER | RECORDER, READ),
    ],
    "api_keys": [(SELLER, READ), (ADMIN, READ | INSERT | update("expires_at") | DELETE)],
    "scoped_keys": [(SELLER, READ), (ADMIN, READ | INSERT | update("expires_at") | DELETE)],
    "bars": [(SELLER | COORDINATOR | PULLER | BURNER | RECORDER, READ), (ADMIN, WRITE)],
    "holds": [
        (COORDINATOR | PULLER | RECORDER, READ),
        (BURNER, READ | INSERT),
        (ADMIN, READ | INSERT | update("reason") | DELETE),
    ],
    "screening_hits": [(BURNER, READ | INSERT), (ADMIN, READ)],
    "wallet_changes": [(SELLER, READ | DELETE), (ADMIN, WRITE), (RECORDER, READ)],
    "console_sessions": [(ADMIN, READ | INSERT | DELETE)],
    "console_submissions": [(ADMIN, WRITE)],
    # Sagas. Triggers hold the seller's writes to what intake does: see the migration `intake`.
    "settlements": [
        (EVERYONE - POLLER, READ),
        (SELLER, INSERT | _PROGRESS | update("claim payout_id")),
        (COORDINATOR, _PROGRESS | update("pull_tx pulled_at refund_tx payout_id seller_network")),
        (COORDINATOR, update("withheld version advance_id retried")),
        # For channels' claims. Column by column, since triggers take the whole right for intake's.
        (COORDINATOR, _on("INSERT", " ".join(Settlement.__struct_fields__))),
        (ADMIN | SENDERS, lock("id")),
        (RECORDER, update("due_at")),
    ],
    "payouts": [
        (EVERYONE, READ),
        (COORDINATOR, INSERT | _PROGRESS | update("departure departed_at attested arrival")),
        (COORDINATOR, update("lost_at")),
        (COORDINATOR, update("included version retried")),
        (GATEWAY | SENDERS, lock("id")),
        # Its moves out of a replaced treasury, for which it also copies that one's history.
        (BURNER, INSERT),
    ],
    "payout_members": [(GATEWAY | BURNER | RECORDER, READ), (COORDINATOR, READ | INSERT)],
    "releases": [(COORDINATOR, READ | INSERT | update("after") | DELETE), (RECORDER, READ)],
    "advance_candidates": [(COORDINATOR, READ | INSERT | update("due_at") | DELETE)],
    "advance_totals": [
        (ADMIN | COORDINATOR | BURNER | RECORDER, READ),
        (COORDINATOR, _on("INSERT", "network") | update("outstanding lost")),
    ],
    "refunds": [
        (GATEWAY | COORDINATOR | BURNER | RECORDER, READ),
        (GATEWAY, _on("INSERT", _REQUEST) | update("cancelled_at")),
        (COORDINATOR, update("short_at funded_at cancelled_at cancel_reason")),
    ],
    "reserves": [
        (GATEWAY | COORDINATOR | BURNER | RECORDER, READ),
        (GATEWAY | COORDINATOR, _on("INSERT", "merchant_id network")),
        (GATEWAY, update("target")),
        (COORDINATOR, update("balance")),
    ],
    "journal": [
        (GATEWAY | COORDINATOR | BURNER | RECORDER, INSERT),
        (ADMIN | RECORDER, READ),
        (RECORDER, DELETE),
    ],
    "signals": [
        (GATEWAY | COORDINATOR | SENDERS, READ),
        (ADMIN | COORDINATOR | BURNER, INSERT),
        # Not the id: a signal whose number was taken would be dropped as a repeat.
        (SELLER, _on("INSERT", "saga_id kind sender due_at")),
        (COORDINATOR, update("due_at") | DELETE),
    ],
    "outbox": [(COORDINATOR, WRITE), (RECORDER, READ | DELETE)],
    "parked": [
        (EVERYONE - GATEWAY, INSERT),
        (ADMIN | RECORDER, READ | update("replayed_at") | DELETE),
    ],
    # Intake
    "replies_in_doubt": [
        (SELLER, WRITE),
        (ADMIN | RECORDER, READ),
        (COORDINATOR, READ | update("held_since")),
    ],
    "challenge_secret": [(SELLER, READ)],
    "challenge_answers": [(SELLER, READ | INSERT | update("settlement_id"))],
    "payer_totals": [(SELLER, READ | INSERT | update("accepted added"))],
    "zero_charges": [(SELLER, READ | INSERT)],
    "allowance_holds": [(SELLER, WRITE)],
    "deployed_kinds": [(SELLER, READ | INSERT | update("kinds"))],
    "request_buckets": [(SELLER, READ | INSERT | update("tokens granted counted_at"))],
    "daily_volumes": [
        (SELLER, READ | INSERT | update("day volume")),
        (COORDINATOR, READ | update("volume")),
    ],
    "discoverable_merchants": [
        (SELLER, READ | lock("merchant_id")),
        (ADMIN, READ | INSERT | DELETE),
    ],
    "listings": [(SELLER, WRITE)],
    # Chains
    "attempts": [
        (EVERYONE - POLLER, READ),
        (SENDERS, INSERT | update("tend_at ending ended_at detail cost doubt opened_for")),
        (BURNER, update("seen_final")),
        (POLLER, _on("SELECT", "tx_hash network")),
        (RECORDER, update("body")),
    ],
    "proofs": [(EVERYONE - POLLER, READ), (SENDERS, INSERT), (RECORDER, update("audited"))],
    "waits": [(SENDERS, WRITE), (ADMIN | COORDINATOR | RECORDER, READ)],
    "watches": [(SENDERS, READ | INSERT | UPDATE), (ADMIN, READ)],
    "wakeups": [(SENDERS, INSERT), (COORDINATOR, READ | update("effect_key") | DELETE)],
    "treasuries": [
        (EVERYONE, READ),
        (BURNER, INSERT | update("signings_cursor cleared_epoch")),
        (BURNER | RECORDER, update("history_cursor moved surplus")),
    ],
    "later_treasuries": [
        (EVERYONE, READ),
        (BURNER, INSERT | update("signings_cursor cleared_epoch ready_at")),
        (BURNER | RECORDER, update("history_cursor moved surplus")),
    ],
    "treasury_standings": [(EVERYONE, READ), (BURNER, update("closed_at remaining"))],
    "gas_keys": [
        (GATEWAY | SENDERS | RECORDER, READ),
        (RECORDER, _on("INSERT", "network address") | update("is_listed")),
    ],
    "halts": [(EVERYONE, READ), (BURNER, INSERT)],
    "treasury_progress": [(GATEWAY | RECORDER, READ), (BURNER, READ | INSERT | UPDATE)],
    "burn_terms": [(GATEWAY | COORDINATOR, READ), (BURNER, READ | INSERT | UPDATE)],
    "attestation_polls": [(POLLER, WRITE)],
    "iris_budget": [(POLLER, READ | UPDATE), (ADMIN | RECORDER, READ)],
    "bridge_rates": [(GATEWAY | COORDINATOR, READ), (POLLER, READ | INSERT | UPDATE)],
    # Not `at`, so that no price is back-dated.
    "coin_prices": [(ADMIN | RECORDER, READ), (RECORDER, _on("INSERT", "network price"))],
    "step_costs": [(GATEWAY | COORDINATOR, READ), (RECORDER, READ | INSERT | UPDATE)],
    # Channels
    "authorizers": [(GATEWAY, READ), (PULLER, READ | INSERT | update("chosen_at is_held"))],
    "channels": [
        (GATEWAY | COORDINATOR | PULLER | BURNER | RECORDER, READ),
        (SELLER, _on("INSERT", " ".join(Channel.__struct_fields__))),
        (SELLER, update("voucher charged traceparent due_at")),
        (PULLER, update("state read_at credited anchor credited_until awaited")),
        (PULLER, update("changed_height active_at due_at unbilled_calls")),
        (RECORDER, update("due_at")),
    ],
    "channel_calls": [
        (GATEWAY | SENDERS | RECORDER, READ),
        (SELLER | PULLER, INSERT | update("task channel_ids created_at merchant_id status due_at")),
        (SELLER | PULLER, update("failures height reason reason_code")),
        (SELLER, update("told")),
        (PULLER, update("effect_key tx_hash block_hash")),
        (RECORDER, update("task trimmed_at")),
    ],
    "channel_claims": [
        (GATEWAY | COORDINATOR | PULLER | BURNER | RECORDER, READ),
        (PULLER, INSERT),
        (COORDINATOR, update("is_settlement")),
    ],
    "channel_receivers": [
        (GATEWAY | PULLER | BURNER | RECORDER, READ),
        (PULLER, _on("INSERT", "network receiver claimed") | update("claimed")),
        (RECORDER, update("swept")),
    ],
    # Books
    "ledger": [(GATEWAY, READ), (RECORDER, READ | INSERT)],
    "ledger_marks": [(GATEWAY, READ | INSERT)],
    "gas_ledger": [(SENDERS, INSERT), (ADMIN | RECORDER, READ)],
    "closed_months": [(ADMIN, READ | INSERT), (SENDERS | RECORDER, _on("SELECT", "until"))],
    "closed_month_merchants": [(ADMIN, READ | INSERT)],
    "report_drafts": [(ADMIN, WRITE)],
    "report_draft_merchants": [(ADMIN, READ | INSERT | DELETE)],
    "series": [(ADMIN, READ), (RECORDER, WRITE)],
    "series_progress": [(ADMIN, READ), (RECORDER, READ | INSERT | UPDATE)],
    "unrecorded": [(COORDINATOR, INSERT), (RECORDER, READ | update("saga_id") | DELETE)],
    "movements": [
        (ADMIN | COORDINATOR, READ),
        (BURNER | RECORDER, READ | INSERT),
        (RECORDER, update("booked booked_as amount")),
    ],
    "audited_postings": [(ADMIN | COORDINATOR | BURNER, READ), (RECORDER, READ | INSERT)],
    "audited_balances": [
        (ADMIN | COORDINATOR | BURNER, READ),
        (RECORDER, READ | INSERT | update("balance")),
    ],
    "audit_schedule": [(ADMIN, READ), (RECORDER, READ | UPDATE)],
    "retention_cursor": [(RECORDER, READ | UPDATE)],
    "retention_postponed": [(RECORDER, READ | INSERT | DELETE)],
    # Webhooks
    "webhook_endpoints": [
        (GATEWAY, WRITE),
        (COORDINATOR | PULLER, _on("SELECT", "merchant_id enabled")),
        (RECORDER, READ | update("enabled") | DELETE),
    ],
    "webhook_changes": [
        (GATEWAY | COORDINATOR | PULLER, INSERT),
        (RECORDER, READ | INSERT | update("after") | DELETE),
    ],
    "webhook_deliveries": [
        (GATEWAY, READ | INSERT | update("status due_at attempts")),
        (RECORDER, WRITE),
    ],
}

# Only with `discovery.selfRegistration`. A trigger allows a key only for a merchant just made.
SELF_REGISTRATION: Final[Grants] = {
    "merchants": [(SELLER, INSERT)],
    "api_keys": [(SELLER, INSERT)],
}


class Grant(NamedTuple):
    table: str
    privilege: Privilege

    def __str__(self) -> str:
        verb, column = self.privilege
        return f"{verb} ({column}) ON {self.table}" if column else f"{verb} ON {self.table}"


def grants_of(role: Role, settings: Settings) -> set[Grant]:
    if role is Role.OPERATOR:
        by_table = {table: READ if table == "migrations" else WRITE for table in GRANTS}
        return {Grant(table, each) for table, allowed in by_table.items() for each in allowed}
    tables = [GRANTS, SELF_REGISTRATION] if settings.discovery.self_registration else [GRANTS]
    return {
        Grant(table, privilege)
        for grants in tables
        for table, rows in grants.items()
        for roles, privileges in rows
        if role in roles
        for privilege in privileges
    }
