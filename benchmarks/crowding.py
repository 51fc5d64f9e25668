"""Adds to a planted database what piles up in a bad week."""

from benchmarks.seeding import HASH, ID, copy_rows
from tests.ecosystem.console.samples.channels_and_deposits import FORMER_TREASURY
from tests.ecosystem.console.seeding import settlement_id
from tests.support.world import BASE
from tollway.messages.envelopes import EVENTS_SUBJECT

# The largest for a third of the copies. All are paid on its network.
_MERCHANT = "'mer_' || CASE WHEN n % 3 = 0 THEN 0 ELSE n % 60 * 3 END"
_CROWDS = (
    """INSERT INTO holds (subject, kind, cause, reason, sender, since)
       SELECT id, kind, 'operator', 'Under review', 'on-call', created_at FROM (
           (SELECT id, 'settlement', created_at FROM settlements WHERE state = 'accruing' LIMIT $1)
           UNION ALL
           (SELECT id, 'merchant', created_at FROM merchants ORDER BY id DESC LIMIT $1 / 5)
       ) held(id, kind, created_at) ON CONFLICT DO NOTHING""",
    f"""INSERT INTO bars (kind, subject, reason, sender, since)
        SELECT 'address', left({HASH}, 42), 'On a list', 'on-call', now() - n * interval '1 minute'
        FROM generate_series(1, $1) n""",
    """INSERT INTO bars (kind, subject, reason, sender, since)
       SELECT 'merchant', id, 'Under review', 'on-call', created_at
       FROM merchants ORDER BY id DESC LIMIT $1 / 5 ON CONFLICT DO NOTHING""",
    """INSERT INTO screening_hits (subject, address, source, found_at)
       SELECT id, payment->>'payer', 'list', created_at
       FROM settlements WHERE state = 'accruing' LIMIT $1 ON CONFLICT DO NOTHING""",
    f"""INSERT INTO parked (parked_at, service, reason, subject, message_id, body, traceparent)
        SELECT now() - n * interval '1 minute', 'recorder', 'it is not MessagePack',
               '{EVENTS_SUBJECT}', md5(n::text), repeat(md5(n::text), 30)::bytea, ''
        FROM generate_series(1, $1) n""",
    f"""INSERT INTO movements (network, event_id, tx_hash, amount, counterparty, booked, booked_as,
                               seen_at)
        SELECT '{BASE}', {HASH} || ':0:@{FORMER_TREASURY}', {HASH}, n, left({HASH}, 42), n,
               'deposit', now() - n * interval '1 minute'
        FROM generate_series(1, $1) n""",
)


async def add_crowds(world, count):
    """Up to `count` each of holds, denied addresses, hits, parked messages, deposits, channels."""
    for statement in _CROWDS:
        await world.sql(statement, count)
    newest = "id = (SELECT id FROM channels ORDER BY created_at DESC OFFSET 10 LIMIT 1)"
    age = "created_at - n * interval '1 minute'"
    await copy_rows(
        world, "channels", newest, range(count), id=HASH, created_at=age, merchant_id=_MERCHANT
    )
    await world.sql("ANALYZE holds, bars, screening_hits, parked, movements")


async def add_waiting_pulls(world, count):
    """Payments of the last quarter of an hour on Base, which are in a block and not final."""
    original, numbers = settlement_id(5), range(count)
    id, at = ID.format(prefix="stl"), f"now() - interval '15 minutes' * n / {count:d}"
    await copy_rows(
        *(world, "settlements", f"id = '{original}'", numbers),
        id=id,
        pull_tx=HASH,
        created_at=at,
        merchant_id=_MERCHANT,
        seller_network="(SELECT network FROM merchants WHERE id = 'mer_0')",
        state="'confirming'",
        phase="'waiting'",
        due_at="now() + interval '1 hour'",
        **dict.fromkeys(("payout_id", "pulled_at", "external_id"), "NULL"),
    )
    await copy_rows(
        *(world, "attempts", f"effect_key = '{original}:pull'", numbers),
        effect_key=f"{id} || ':pull'",
        tx_hash=HASH,
        signed_at=at,
        cost="0",
        **dict.fromkeys(("ending", "ended_at"), "NULL"),
    )
    await world.sql(
        f"""INSERT INTO waits (effect_key, network, sender, height, block_hash, tx_hash, call,
                               since, retry_at)
            SELECT {id} || ':pull', $1, 'puller', height, md5(height::text), {HASH}, '', {at}, now()
            FROM generate_series(0, $2 - 1) n, LATERAL (SELECT 1000 - 450 * n / $2 AS height) h""",
        *(BASE, count),
    )
    await world.sql("VACUUM ANALYZE waits")
