"""Holds, pauses, denials, screening hits, changes of wallet and parked messages."""

import asyncio

from tests.ecosystem.console.browsing import ESCAPE, MARKUP
from tests.support.world import BASE, STELLAR
from tollway.messages.envelopes import EVENTS_SUBJECT

LONG_REASON = (
    f"Chargeback inquiry 4711, opened by the card scheme's own desk. {MARKUP} "
    + ("Keep all of it until their lawyers have answered. " * 4).strip()
)


async def park(world, reason=MARKUP + ESCAPE):
    [[id]] = await world.sql(
        """INSERT INTO parked (service, reason, subject, message_id, body, traceparent)
           VALUES ('recorder', $1, $2, $1, convert_to($1, 'UTF8'), '') RETURNING id""",
        *(reason, EVENTS_SUBJECT),
    )
    return id


async def ask_for_wallet(world, seller, network=BASE, by="admin"):
    """A change keeps the terms under which it was asked for, whatever the settings are now."""
    wallet = await world.chains[network].new_wallet()
    [[id]] = await world.sql(
        """INSERT INTO wallet_changes
           SELECT 'wch_' || left(md5($2), 24), id, wallet, network, $2, $3, $4, now(),
                  now() + interval '1 day', 1, '{}', '{}', $2, now(), ''
           FROM merchants WHERE id = $1 RETURNING id""",
        *(seller.id, wallet, network, by),
    )
    return id, wallet


async def hit(world, kind, subject, address, why="it is on the list"):
    await world.sql(
        """WITH hit AS (INSERT INTO screening_hits VALUES ($2, $3, 'list', now()))
           INSERT INTO holds VALUES ($2, $1, 'screening', $4, 'sanctions screening', now())""",
        *(kind, subject, address, f"the wallet {address}: {why}"),
    )


async def add(world):
    shop = await world.seller(BASE, name=f"Held shop {MARKUP}")
    flagged = await world.seller(STELLAR, name="Flagged Imports")
    [[payment]] = await world.sql(
        """SELECT id FROM settlements WHERE state = 'accruing' AND merchant_id <> 'mer_0'
           ORDER BY created_at LIMIT 1"""
    )
    replies = await asyncio.gather(
        world.admin("POST", f"/merchants/{shop.id}/pause", {"reason": LONG_REASON}),
        world.admin("POST", f"/merchants/{shop.id}/hold", {"reason": LONG_REASON}),
        world.admin("POST", f"/settlements/{payment}/hold", {"reason": "The buyer disputes it"}),
        world.admin("PUT", f"/denied/{flagged.wallet}", {"reason": MARKUP}),
    )
    assert [status for status, _ in replies] == [200] * 4, replies
    await hit(world, "merchant", flagged.id, flagged.wallet, f"the hook flags it ({MARKUP})")
    await ask_for_wallet(world, shop, STELLAR)
    await park(world)
