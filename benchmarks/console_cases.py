"""What the console's benchmark asks for: each route, with its dearest subjects and filters."""

from urllib.parse import quote

from tests.ecosystem.console.seeding import (
    LARGEST_MERCHANT,
    LARGEST_PAYOUT,
    address_of,
    hex_of,
    payer_of,
    payout_id,
    refund_id,
    settlement_id,
)
from tests.support.world import ARBITRUM, BASE
from tollway.operations.stages import Stage


def _middle(table, time="created_at", where="true"):
    """The cursor of the page halfway down a list."""
    rows = f"FROM {table} WHERE {where}"
    return f"""SELECT (extract(epoch FROM {time}) * 1e6)::bigint || '.' || id {rows}
               ORDER BY {time} OFFSET (SELECT count(*) / 2 {rows})"""


_MEMBERS = f"FROM payout_members WHERE payout_id = '{LARGEST_PAYOUT}'"
_OF_LARGEST = f"merchant_id = '{LARGEST_MERCHANT}'"
# A case names these in braces.
_LOOKUPS = {
    "deep_settlements": _middle("settlements"),
    "deep_payouts": _middle("payouts", where="purpose IS NULL"),
    "deep_refunds": _middle("refunds"),
    "deep_channels": _middle("channels"),
    "member": f"SELECT max(settlement_id) {_MEMBERS}",
    "deep_members": f"SELECT max(settlement_id) {_MEMBERS} AND settlement_id < 'stl_8'",
    "accruing": f"SELECT max(id) FROM settlements WHERE state = 'accruing' AND {_OF_LARGEST}",
    "key": f"SELECT 'key_' || left(encode(sha256, 'hex'), 12) FROM api_keys WHERE {_OF_LARGEST}",
    "endpoint": f"SELECT id FROM webhook_endpoints WHERE {_OF_LARGEST}",
    "event": f"""SELECT event_id FROM webhook_deliveries WHERE status = 'failed'
                 AND endpoint_id = (SELECT id FROM webhook_endpoints WHERE {_OF_LARGEST})""",
    "channel": "SELECT channel_id FROM channel_claims",
    "deposit": "SELECT event_id FROM movements WHERE booked_as = 'deposit' ORDER BY seen_at",
    "parked": "SELECT max(id) FROM parked WHERE replayed_at IS NULL",
    "held": "SELECT max(subject) FROM holds WHERE kind = 'merchant'",
    "denied": "SELECT max(subject) FROM bars WHERE kind = 'address'",
    "change": "SELECT id FROM wallet_changes",
    "month": "SELECT to_char(now() AT TIME ZONE 'UTC', 'YYYY-MM')",
    # A list that counts its rows from the top.
    "deep": "SELECT count(*) / 2 FROM parked",
    "paused": "SELECT max(subject) FROM bars WHERE kind = 'merchant'",
}


async def subjects(world):
    found = {name: await world.sql(f"{sql} LIMIT 1") for name, sql in _LOOKUPS.items()}
    return {name: quote(str(rows[0][0]), safe="") for name, rows in found.items()}


def _with(path, *queries):
    return [path, *(f"{path}?{query}" for query in queries)]


_LARGEST, _HOME = f"merchantId={LARGEST_MERCHANT}", f"/merchants/{LARGEST_MERCHANT}"
# No merchant is paid on Base.
_NO_TRAFFIC = f"buyerNetwork=stellar&sellerNetwork={BASE}"
_NOTHING, _WALLET = hex_of("nothing"), address_of(ARBITRUM, "wallet0")

CASES = (
    *("/", "/networks", f"/networks/{BASE}", "/audit", "/runbook", "/runbook/audit"),
    *_with(
        "/settlements",
        "step=attestation&buyerNetwork=solana&sellerNetwork=stellar&since=1h",
        *(f"status={status}" for status in ("settled", "accruing", "failed", "refunding")),
        *(f"stage={stage}" for stage in Stage),
        *("step=pull", "error=MINT_PENDING", "unclaimed=true", "since=24h"),
        *("protocol=mpp&until=7d", "protocol=channel", "buyerNetwork=solana", _NO_TRAFFIC),
        f"{_NO_TRAFFIC}&status=settled",
        *(_LARGEST, f"{_LARGEST}&status=settled", f"{_LARGEST}&status=failed"),
        *(f"{_LARGEST}&status=accruing", f"{_LARGEST}&sellerNetwork=solana"),
        *("merchantId=mer_3", "merchantId=mer_3&status=settled"),
        *(f"payer={payer_of(5, BASE)}", "externalId=order-777", "externalId=nothing"),
        *(f"payoutId={LARGEST_PAYOUT}", f"txHash=0x{hex_of('mint0')}"),
        *("cursor={deep_settlements}", "status=settled&cursor={deep_settlements}"),
    ),
    *_with(
        "/payouts",
        *("status=settled", "status=failed", "status=voided", _LARGEST, "cursor={deep_payouts}"),
        *("stage=stuck", f"{_LARGEST}&network=stellar", "merchantId=mer_3&network=solana"),
    ),
    *_with("/refunds", "status=waiting", "status=refunded", _LARGEST, "cursor={deep_refunds}"),
    *_with(f"/payouts/{LARGEST_PAYOUT}/members", "cursor={deep_members}"),
    *(
        f"/find?q={text}"
        for text in (
            *("nothing-has-this", f"0x{_NOTHING}", f"0x{_NOTHING[:40]}", _NOTHING[:8], "Amber"),
            *(settlement_id(5)[:12], "stl_0", f"0x{hex_of('mint0')}", f"0x{hex_of('pull5')[:8]}"),
            *(payer_of(5, BASE), _WALLET, "order-777"),
        )
    ),
    # A payment, a payout and a refund
    *(f"/settlements/{id}" for id in ("{member}", "{accruing}", settlement_id(13))),
    *(f"/payouts/{id}" for id in (LARGEST_PAYOUT, payout_id(14))),
    *(f"/refunds/{refund_id(n)}" for n in (25, 49)),
    *(f"/retry/{payout_id(13)}", "/refund/{accruing}", f"/cancel/{settlement_id(2)}"),
    *("/settlements/{member}/journal", f"/payouts/{LARGEST_PAYOUT}/journal"),
    *(f"/refunds/{refund_id(25)}/journal", "/settlements/{member}/refunds"),
    # Plots and reports
    *_with("/plots", "period=7d", "period=90d", "period=7d&network=solana"),
    *("/reports", "/reports/{month}", "/reports/{month}?page=2", "/reports/{month}/add-up"),
    *("/reports/{month}/report.csv", "/reports/{month}/report.json"),
    # Merchants
    *_with("/merchants", "q=a", "q=amber+weather", "q=nothing-has-this", f"q=0x{_NOTHING[:40]}"),
    *("/merchants/new", "/merchants/mer_3", _HOME),
    *(
        f"{_HOME}/{tab}"
        for tab in (
            *("balances", "statement", "terms", "journal", "edit", "pay-now", f"reserves/{BASE}"),
            *("keys", "keys/new", "keys/{key}/rotate", "keys/{key}/revoke"),
            *("webhooks", "webhooks/{endpoint}", "webhooks/{endpoint}?status=failed"),
            *("webhooks/{endpoint}/resend", "webhooks/{endpoint}/events/{event}/resend"),
        )
    ),
    # Controls
    *_with("/controls", "holds={deep}"),
    *_with("/parked", "offset={deep}"),
    *("/parked/{parked}", "/parked/{parked}/discard", "/replay/{parked}"),
    *_with("/denied", "offset={deep}", "q=nothing-has-this"),
    *("/denied/new", "/denied/{denied}", "/denied/{denied}/allow"),
    *(f"/denied/{address}/deny" for address in (payer_of(5, BASE), _WALLET)),
    *_with("/screening", "offset={deep}"),
    *("/wallet-changes", "/wallet-changes/{change}/approve", "/wallet-changes/{change}/cancel"),
    *_with("/journal", "who=nobody", "action=nothing", f"subject={LARGEST_MERCHANT}"),
    *("/journal/export", f"/hold/{LARGEST_PAYOUT}"),
    *(f"/{verb}/{id}" for verb in ("pause", "hold") for id in (LARGEST_MERCHANT, BASE)),
    *("/resume/{paused}", "/release/{held}"),
    # Channels, deposits and keys
    *_with("/channels", "status=open", "status=empty", _LARGEST, "cursor={deep_channels}"),
    *_with("/deposits", "all=true", "network=solana"),
    *("/channels/{channel}", "/deposits/{deposit}", "/keys"),
)
