"""A merchant that has something to show on each of its pages. It is the first by name."""

import json

from tests.ecosystem.console.browsing import ESCAPE, MARKUP
from tests.support.world import ARBITRUM, BASE

POLICY = {"threshold": "50000000", "maxFeeBps": 25, "maxAgeSeconds": 86400}


async def add(world):
    prices = {"platformBps": 150, "pull": "0", "bridge": "2500"}
    seller = await world.seller(ARBITRUM, name=MARKUP, payout=POLICY, prices=prices)
    home, why = f"/merchants/{seller.id}", {"reason": f"{MARKUP} {'long ' * 80}".strip()}
    for method, path, body in (
        ("POST", "/pause", why),
        ("POST", "/hold", why),
        ("POST", "/keys", {"scopes": ["payments", "read"]}),
        ("PUT", f"/reserves/{BASE}", {"target": "25000000"}),
    ):
        status, reply = await world.admin(method, home + path, body)
        assert status < 300, reply
    await add_endpoint(world, seller, ["failed", "delivered", "failed"])


async def add_endpoint(world, seller, statuses):
    """Gives its id. It has had the events evt_0, evt_1 and so on, and nothing is due."""
    endpoint = f"whe_{seller.id[4:]}"
    await world.sql(
        """INSERT INTO webhook_endpoints (id, merchant_id, url, types, enabled, secret, created_at)
           VALUES ($1, $2, $3, '{settlement.settled}', true, 'whsec_AAAA', now())""",
        endpoint,
        seller.id,
        f"http://127.0.0.1:9/{'hook' * 40}?{MARKUP}",
    )
    await world.sql(
        """INSERT INTO webhook_deliveries (endpoint_id, event_id, body, created_at, status,
                                           attempts, attempted_at, result)
           SELECT $1, 'evt_' || n - 1, $2, now(), status, 11, now(), $3
           FROM unnest($4::text[]) WITH ORDINALITY wanted(status, n)""",
        endpoint,
        json.dumps({"type": "settlement.settled", "data": {"externalId": MARKUP}}),
        MARKUP + ESCAPE,
        statuses,
    )
    return endpoint
