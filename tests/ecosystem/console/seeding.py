"""Thirty days of settlements, written by SQL with rows as wide as real ones. No money moves.

Number 1 is the newest. Most are settled: half by a payout each, and half in batches of twenty.
"""

from hashlib import md5

from tests.support.world import ARBITRUM, BASE, SOLANA, STELLAR


def hex_of(word):
    return md5(word.encode()).hexdigest() * 2


_PLAN = f"""
CREATE TEMP TABLE plan AS
SELECT n, lot, 'stl_' || md5('s' || n) AS id, 'mer_' || lot % 199 AS merchant_id,
    now() - interval '30 days' * n / {{count}} AS created_at,
    (ARRAY['{BASE}', '{SOLANA}', '{ARBITRUM}', '{BASE}', '{STELLAR}'])[1 + lot % 5] AS network,
    (ARRAY['{ARBITRUM}', '{STELLAR}', '{SOLANA}'])[1 + lot % 3] AS seller_network,
    own, CASE WHEN own = 'in_payout' THEN 'pay_' || md5('p' || lot) END AS payout_id,
    CASE WHEN lot < 4000 AND lot % 15 = 1 THEN
             (ARRAY['attesting', 'attestation_timeout'])[1 + lot / 15 % 2]
         WHEN lot % 4999 = 13 THEN 'mint_pending'
         WHEN lot % 9973 = 14 THEN 'burn_pending'
         ELSE 'settled' END AS shared
FROM generate_series({{count}}, 1, -1) n,
    LATERAL (SELECT CASE WHEN n % 40 < 20 THEN n ELSE n - n % 20 END AS lot) l,
    LATERAL (SELECT CASE WHEN n % 200 = 7 THEN 'pull_failed' WHEN n % 1000 = 8 THEN 'refunded'
                         WHEN n % 40 = 9 THEN 'settled' WHEN n = 2 THEN 'pulling'
                         WHEN n % 40 >= 20 AND n < 6000 AND lot % 15 <> 1 THEN 'accruing'
                         ELSE 'in_payout' END AS own) o
"""

_ROWS = """
INSERT INTO settlements (id, version, network, decimals, traceparent, created_at, state, phase,
    attempt, delivery, silences, reason, reason_code, merchant_id, protocol, seller_network,
    payment, offer_digest, amount, direct, fee, bridge_fee, pay_unclaimed, claim, pull_tx,
    payout_id, external_id)
SELECT id, 1, network, 6 + (network LIKE 'stellar%')::int,
    '00-' || md5(id) || '-00f067aa0ba902b7-01', created_at, own, 'idle', 0, 0, 0, '', '',
    merchant_id, CASE WHEN n % 10 = 3 THEN 'mpp' ELSE 'x402' END, seller_network,
    jsonb_build_object('network', network, 'identity', id, 'amount', 100000, 'pay_to', md5(id),
        'payer', '0x' || upper(repeat(md5('payer' || n % 20011), 2)),
        'authorization', repeat(md5(id), 12)),
    md5(id), 100000, own = 'settled', 0, 0, false,
    CASE WHEN own NOT IN ('pull_failed', 'refunded', 'pulling') THEN 'claim' END,
    CASE WHEN own NOT IN ('pull_failed', 'pulling') THEN '0x' || repeat(md5('pull' || n), 2) END,
    payout_id, 'order-' || n
FROM plan;

INSERT INTO payouts (id, version, network, decimals, traceparent, created_at, state, phase, attempt,
    delivery, silences, reason, reason_code, merchant_id, sequence, wallet, seller_network,
    seller_decimals, seller_domain, members, gross, member_fees, payout_fee, dust_in, dust_out,
    amount, bridge_fee, departure)
SELECT payout_id, 1, network, 6 + (network LIKE 'stellar%')::int, '', max(created_at), shared,
    'idle', 0, 0, 0, '', '', merchant_id, lot, md5(merchant_id), seller_network, 6, 0, count(*),
    100000 * count(*), 0, 0, 0, 0, 100000 * count(*), 0,
    jsonb_build_object('tx_hash', '0x' || repeat(md5('burn' || lot), 2), 'event_id', payout_id,
                       'message', repeat(md5(payout_id), 16))
FROM plan WHERE payout_id IS NOT NULL
GROUP BY lot, payout_id, network, seller_network, merchant_id, shared ORDER BY lot DESC;

INSERT INTO payout_members SELECT payout_id, id, 0 FROM plan WHERE payout_id IS NOT NULL;

INSERT INTO attempts (tx_hash, network, service, effect_key, number, signer, replacement, body,
                      signed_at, tend_at, ending)
SELECT '0x' || repeat(md5('mint' || sequence), 2), seller_network, 'minter', id || ':mint', 1, '',
    false, '', created_at, created_at, 'landed'
FROM payouts WHERE state = 'settled';
"""


async def seed(connection, count):
    """Indexes are built afterwards, which is several times faster."""
    indexes = await connection.fetch(
        """SELECT indexname, indexdef FROM pg_indexes
           WHERE tablename IN ('settlements', 'payouts', 'payout_members', 'attempts')
             AND indexname NOT IN (SELECT conname FROM pg_constraint)"""
    )
    await connection.execute("SET work_mem = '128MB'; SET maintenance_work_mem = '256MB'")
    await connection.execute(";".join(f"DROP INDEX {name}" for name, _ in indexes))
    await connection.execute(_PLAN.format(count=int(count)))
    await connection.execute(_ROWS)
    await connection.execute(";".join(definition for _, definition in indexes))
