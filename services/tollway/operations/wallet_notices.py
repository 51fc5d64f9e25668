"""Tells a merchant of a change of its wallet, in a way that whoever asks for one cannot silence.

An admin token can edit the merchant's endpoints and replace its key. So a notice also goes to each
endpoint as it was before a recent edit, and carries its own means to cancel.
"""

import secrets
from datetime import datetime, timedelta
from enum import StrEnum
from hashlib import sha256
from typing import Final

import msgspec

from tollway.operations.errors import ApiError
from tollway.operations.json_body import Json
from tollway.store import deliveries, former_endpoints, wallet_changes
from tollway.store.database import Connection
from tollway.store.endpoints import Endpoint
from tollway.store.wallet_changes import WalletChange

FORMER_ENDPOINTS_LAST: Final = timedelta(days=30)
# Past this, edits are refused: to forget a copy instead would let many edits push one out.
MAX_FORMER_ENDPOINTS: Final = 256


class Notice(StrEnum):
    """Every endpoint gets these, whatever its `types`."""

    REQUESTED = "wallet_change.requested"
    APPLIED = "wallet_change.applied"
    CANCELLED = "wallet_change.cancelled"


class _Data(Json, kw_only=True):
    merchant_id: str
    change_id: str
    wallet: str
    network: str
    old_wallet: str
    old_network: str
    due_at: datetime
    cancel_token: str | None = None


async def send(connection: Connection, notice: Notice, change: WalletChange, now: datetime) -> None:
    """Queues the notice for each endpoint that does not have it yet."""
    is_request = notice is Notice.REQUESTED
    data = _Data(
        merchant_id=change.merchant_id,
        change_id=change.id,
        wallet=change.wallet,
        network=change.network,
        old_wallet=change.old_wallet,
        old_network=change.old_network,
        due_at=change.due_at,
        cancel_token=change.cancel_token if is_request else None,
    )
    id = "evt_" + sha256(f"{change.id} {notice}".encode()).hexdigest()[:32]
    at = change.requested_at if is_request else now
    body = msgspec.json.encode({"id": id, "type": notice, "timestamp": at, "data": data}).decode()
    endpoints = await former_endpoints.with_current(connection, change.merchant_id, now)
    await deliveries.add(connection, [(endpoint, id, body) for endpoint in endpoints], now)


async def keep_informed(connection: Connection, endpoint: Endpoint, now: datetime) -> None:
    """Call it before an endpoint is edited or removed, with its merchant locked."""
    if not endpoint.enabled:
        return
    if await former_endpoints.count(connection, endpoint.merchant_id, now) >= MAX_FORMER_ENDPOINTS:
        limit = f"{MAX_FORMER_ENDPOINTS} times in {FORMER_ENDPOINTS_LAST.days} days"
        raise ApiError(409, "too_many_edits", f"a merchant's endpoints change at most {limit}")
    copy_id = f"whe_{secrets.token_hex(12)}"
    await former_endpoints.keep(connection, endpoint.id, copy_id, now + FORMER_ENDPOINTS_LAST)
    # What the endpoint has not been sent yet would follow it to its new URL.
    if pending := await wallet_changes.of_merchant(connection, endpoint.merchant_id):
        await send(connection, Notice.REQUESTED, pending, now)
