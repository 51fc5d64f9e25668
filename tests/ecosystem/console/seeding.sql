-- seeding.py gives the tables size, shops, buyers and chains, and the networks' ids.

-- From 0 to 1, and the same in every run.
CREATE FUNCTION pg_temp.noise(n int, salt int) RETURNS float8 LANGUAGE sql IMMUTABLE
    AS 'SELECT (hashint4extended(n, salt) & 65535)::float8 / 65536';
CREATE FUNCTION pg_temp.hash(step text, n int) RETURNS text LANGUAGE sql IMMUTABLE
    AS $$SELECT '0x' || repeat(md5(step || n::text), 2)$$;
CREATE FUNCTION pg_temp.after(at timestamptz, seconds float8) RETURNS timestamptz
    LANGUAGE sql STABLE AS $$SELECT least(now(), at + seconds * interval '1 second')$$;
CREATE FUNCTION pg_temp.trace(id text) RETURNS text LANGUAGE sql IMMUTABLE
    AS $$SELECT '00-' || md5(id) || '-00f067aa0ba902b7-01'$$;

-- Merchants

INSERT INTO merchants (id, name, wallet, network, target, policy, pay_unclaimed, keyless, suspended,
                       created_at)
SELECT 'mer_' || k, name, wallet, network, target,
    CASE WHEN k % 4 = 0 THEN jsonb_build_object(
        'threshold', CASE k WHEN 0 THEN 100000e6 ELSE 250e6 END::bigint,
        'max_age_seconds', 604800) END,
    false, false, false, now() - interval '120 days' + interval '80 days' * k / merchants
FROM shops, size;

INSERT INTO api_keys (sha256, merchant_id, created_at)
SELECT sha256(('key-of-' || id)::bytea), id, created_at
FROM shops JOIN merchants ON id = 'mer_' || k;

INSERT INTO scoped_keys (sha256, merchant_id, scopes, created_at)
SELECT sha256(('read-key-of-' || id)::bytea), id, ARRAY['read'], created_at + interval '1 day'
FROM shops JOIN merchants ON id = 'mer_' || k WHERE k % 5 = 0;

INSERT INTO webhook_endpoints (id, merchant_id, url, types, enabled, secret, created_at)
SELECT 'whe_' || left(md5(id), 24), id, 'http://127.0.0.1:9/hooks/' || k,
    ARRAY['settlement.settled'], true, 'whsec_' || md5(id), created_at + interval '1 hour'
FROM shops JOIN merchants ON id = 'mer_' || k WHERE k % 5 = 0;

INSERT INTO journal (saga_id, at, event, attempt, detail, sender, before, after)
SELECT id, m.created_at + later, event, 0, '', 'admin', before, after
FROM shops JOIN merchants m ON id = 'mer_' || k, LATERAL (VALUES
    (interval '0', 'registered', NULL, jsonb_build_object(
        'name', CASE WHEN k % 4 = 0 THEN '' ELSE m.name END, 'wallet', m.wallet,
        'network', m.network, 'keyless', false, 'suspended', false, 'discoverable', false,
        'payUnclaimed', false)),
    (interval '2 days', CASE WHEN k % 4 = 0 THEN 'changed' END, jsonb_build_object('name', ''),
     jsonb_build_object('name', m.name, 'payout', jsonb_build_object(
        'threshold', policy->>'threshold', 'maxAgeSeconds', policy->'max_age_seconds')))
) change(later, event, before, after)
WHERE event IS NOT NULL ORDER BY 2;

INSERT INTO coin_prices (network, at, price)
SELECT network, now() - interval '1 day' * day, price * (1 + sin(day / 4.0) / 20)
FROM chains, generate_series(32, 0, -1) day;

-- What becomes of each payment. Of every forty, twenty are paid alone and twenty in one batch.

CREATE TEMP TABLE plan ON COMMIT DROP AS
SELECT n, lot, 'stl_' || md5('s' || n) AS id, 'mer_' || k AS merchant_id, k, batched, own, direct,
    c.network, c.decimals, c.unit, shops.network AS seller_network, payer,
    CASE WHEN direct THEN shops.wallet ELSE c.treasury END AS pay_to,
    CASE WHEN n % 10 = 3 THEN 'mpp' ELSE 'x402' END AS protocol,
    CASE WHEN own = 'in_payout' THEN 'pay_' || md5('p' || lot) END AS payout_id,
    amount, CASE WHEN direct THEN 0 ELSE amount * 30 / 10000 + 200 * c.unit END AS fee,
    -- A quarter was refunded before its batch left.
    CASE WHEN n % 200 = 25 THEN amount / 4 ELSE 0 END AS withheld,
    created_at,
    CASE WHEN own NOT IN ('pull_failed', 'pulling') THEN pg_temp.after(created_at, CASE
        WHEN c.network LIKE 'eip155:%' THEN 780 + 400 * pg_temp.noise(n, 4)
        ELSE 5 + 10 * pg_temp.noise(n, 4) END) END AS pulled_at
FROM (
    SELECT n, lot, k, batched, own, own = 'settled' AS direct, payers,
        CASE WHEN own = 'settled' THEN (ARRAY['{ARBITRUM}', '{STELLAR}', '{SOLANA}'])[1 + k % 3]
             ELSE (ARRAY['{BASE}', '{SOLANA}', '{ARBITRUM}', '{BASE}', '{STELLAR}'])
                  [1 + CASE WHEN batched THEN lot / 40 ELSE lot END % 5] END AS network,
        -- From a cent to 18 USDC, and mostly small.
        floor(exp(7.5 * pg_temp.noise(n, 1) * sqrt(pg_temp.noise(n, 2))))::bigint AS cents,
        -- Traffic swells and ebbs by the day and by the week.
        now() - interval '1 day' * (days - sin(2 * pi() * days) / (4 * pi())
                                    + sin(2 * pi() * days / 7) * 0.7 / pi()) AS created_at
    FROM size, generate_series(count, 1, -1) n,
        LATERAL (SELECT n % 40 >= 20 AS batched, n % 40 >= 20 AND n / 40 % 3 > 0 AS of_largest,
                        30::float8 * n / count AS days) a,
        LATERAL (SELECT
            CASE WHEN NOT batched THEN n
                 WHEN of_largest AND n > count - least(count * 3 / 10, 300000) THEN 0
                 ELSE n - n % 20 END AS lot,
            CASE WHEN of_largest THEN 0
                 WHEN batched THEN 4 + 4 * (n / 120 % ((merchants - 1) / 4))
                 -- One that does not batch, and is paid on the network that `n % 3` stands for.
                 ELSE 12 * floor(merchants / 12 * pg_temp.noise(n, 3) ^ 2)::int
                      + (ARRAY[3, 1, 2, 6, 7, 5, 9, 10, 11])[1 + n % 9] END AS k,
            CASE WHEN n % 200 = 7 THEN 'pull_failed' WHEN n % 1000 = 8 THEN 'refunded'
                 WHEN n % 40 = 9 THEN 'settled' WHEN n = 2 THEN 'pulling'
                 WHEN batched AND n - n % 20 < least(count / 10, 6000) THEN 'accruing'
                 ELSE 'in_payout' END AS own) b
    OFFSET 0
) drawn
    JOIN shops USING (k)
    JOIN chains c ON c.network = drawn.network
    JOIN buyers ON (buyers.network, seat) = (drawn.network, n % payers),
    LATERAL (SELECT cents * 10000 * c.unit AS amount) priced
ORDER BY n DESC;
ANALYZE plan (n, lot, k, own, network, seller_network, payout_id, merchant_id);

CREATE TEMP TABLE lots ON COMMIT DROP AS
SELECT pooled.*, state, bridged, wallet, target, seller.decimals AS seller_decimals,
    seller.domain AS seller_domain, payout_fee, amount,
    amount * seller.unit / pooled.unit AS received,
    CASE WHEN state <> 'burn_pending' THEN pg_temp.after(created_at, leaving) END AS departed_at,
    CASE WHEN bridged AND state IN ('settled', 'mint_pending')
         THEN pg_temp.after(created_at, leaving + attesting) END AS attested_at,
    CASE WHEN state = 'settled' THEN pg_temp.after(created_at, leaving + CASE
         WHEN bridged THEN attesting + 20 ELSE 0 END) END AS arrived_at
FROM (
    SELECT lot, 'pay_' || md5('p' || lot) AS id, 'mer_' || k AS merchant_id, k, network, decimals,
        unit, seller_network, min(n) AS newest, count(*) AS members, sum(amount)::bigint AS gross,
        sum(fee)::bigint AS member_fees, sum(withheld)::bigint AS withheld,
        max(pulled_at) AS created_at
    FROM plan WHERE payout_id IS NOT NULL GROUP BY lot, k, network, decimals, unit, seller_network
) pooled
    JOIN (SELECT k, wallet, target FROM shops) shop USING (k)
    JOIN chains seller ON seller.network = seller_network, size,
    LATERAL (SELECT pooled.network <> seller_network AS bridged,
                    CASE WHEN pooled.network LIKE 'eip155:%' THEN 900 ELSE 10 END AS leaving,
                    10 + 600 * pg_temp.noise(lot, 5) ^ 8 AS attesting) route,
    LATERAL (SELECT CASE WHEN bridged THEN 2000 ELSE 300 END * pooled.unit AS payout_fee) priced,
    LATERAL (SELECT gross - member_fees - payout_fee - withheld AS amount,
        CASE WHEN NOT bridged THEN 'settled'
             WHEN lot < least(count / 10, 4000) AND lot % 15 = 1
                 THEN (ARRAY['attesting', 'attestation_timeout'])[1 + lot / 15 % 2]
             WHEN lot % 4999 = 13 THEN 'mint_pending'
             WHEN lot % 9973 = 14 THEN 'burn_pending'
             ELSE 'settled' END AS state) outcome
ORDER BY newest DESC;
ANALYZE lots (lot, id, state, network, seller_network, bridged);

-- Refunds of a part. Those of direct payments wait for funds, or were cancelled.
CREATE TEMP TABLE parts ON COMMIT DROP AS
SELECT n, 'ref_' || md5('r' || n) AS id, id AS settlement_id, merchant_id, network, decimals, payer,
    protocol, amount / 4 AS amount, pulled_at AS created_at, withheld > 0 AS sent,
    pg_temp.after(pulled_at, 30) AS departed_at
FROM plan WHERE withheld > 0 OR n % 2000 IN (49, 89);
ANALYZE parts;

-- Sagas

INSERT INTO settlements (id, version, network, decimals, traceparent, created_at, state, phase,
    due_at, attempt, attempt_started_at, delivery, silences, reason, reason_code, merchant_id,
    protocol, seller_network, payment, offer_digest, amount, direct, fee, payout_fee, bridge_fee,
    pay_unclaimed, claim, pull_tx, pulled_at, payout_id, refund_tx, external_id, withheld)
SELECT id, CASE WHEN withheld > 0 THEN 3 ELSE 1 END, network, decimals, pg_temp.trace(id),
    created_at, own, CASE own WHEN 'pulling' THEN 'issued' ELSE 'idle' END,
    CASE own WHEN 'pulling' THEN now() + interval '1 hour' END, 1, created_at, 1, 0,
    CASE own WHEN 'pull_failed' THEN 'ERC20: transfer amount exceeds balance' ELSE '' END,
    CASE own WHEN 'pull_failed' THEN 'insufficient_funds' ELSE '' END,
    merchant_id, protocol, seller_network,
    jsonb_build_object('network', network, 'identity', id, 'amount', amount, 'pay_to', pay_to,
        'payer', payer, 'authorization', repeat(right(id, 32), 15)),
    right(id, 32), amount, direct, fee,
    CASE WHEN NOT (batched OR direct)
         THEN CASE network WHEN seller_network THEN 300 ELSE 2000 END * unit END,
    0, false, CASE WHEN own NOT IN ('pull_failed', 'refunded', 'pulling') THEN right(id, 16) END,
    CASE WHEN pulled_at IS NOT NULL THEN pg_temp.hash('pull', n) END, pulled_at, payout_id,
    CASE own WHEN 'refunded' THEN pg_temp.hash('refund', n) END, 'order-' || n, withheld
FROM plan;

INSERT INTO payouts (id, version, network, decimals, traceparent, created_at, state, phase, due_at,
    attempt, attempt_started_at, delivery, silences, reason, reason_code, merchant_id, sequence,
    wallet, seller_network, seller_decimals, seller_domain, target, members, settlement_id,
    protocol, gross, member_fees, payout_fee, dust_in, dust_out, withheld, amount, bridge_fee, fast,
    departure, departed_at, attested, arrival)
SELECT id, CASE WHEN withheld > 0 THEN 3 ELSE 1 END, network, decimals, pg_temp.trace(id),
    created_at, state,
    CASE WHEN state = 'settled' THEN 'idle' WHEN state LIKE 'attest%' THEN 'waiting'
         ELSE 'backing_off' END,
    CASE WHEN state <> 'settled' THEN now() + interval '1 hour' END,
    CASE WHEN state LIKE '%pending' THEN 10 ELSE 1 END,
    coalesce(arrived_at, attested_at, departed_at, created_at), 4, 0,
    CASE WHEN state LIKE '%pending' THEN 'the node did not answer' ELSE '' END, '',
    merchant_id, count + 1 - newest, wallet, seller_network, seller_decimals, seller_domain,
    CASE WHEN bridged THEN target END, members,
    CASE members WHEN 1 THEN 'stl_' || md5('s' || newest) END,
    CASE WHEN members > 1 THEN NULL WHEN newest % 10 = 3 THEN 'mpp' ELSE 'x402' END,
    gross, member_fees, payout_fee, 0, 0, withheld, amount, 0, false,
    CASE WHEN departed_at IS NOT NULL THEN jsonb_build_object(
        'tx_hash', left_in, 'event_id', left_in || ':0', 'amount', amount,
        'message', CASE WHEN bridged THEN message ELSE '' END) END,
    departed_at,
    CASE WHEN attested_at IS NOT NULL THEN jsonb_build_object(
        'type', 'attested', 'message', message, 'attestation', left(message, 176)) END,
    CASE WHEN bridged AND state = 'settled' THEN jsonb_build_object(
        'tx_hash', minted_in, 'event_id', minted_in || ':0', 'amount', received, 'message', '') END
FROM size, (SELECT *, pg_temp.hash(CASE WHEN bridged THEN 'burn' ELSE 'transfer' END, lot) AS left_in,
                   pg_temp.hash('mint', lot) AS minted_in, repeat(right(id, 32), 8) AS message
            FROM lots OFFSET 0) l;

INSERT INTO payout_members (payout_id, settlement_id, fee_share)
SELECT payout_id, plan.id,
    (payout_fee * sum(plan.amount) OVER so_far)::bigint / gross
    - (payout_fee * (sum(plan.amount) OVER so_far - plan.amount))::bigint / gross
FROM plan JOIN lots USING (lot) WHERE payout_id IS NOT NULL
WINDOW so_far AS (PARTITION BY lot ORDER BY n);

INSERT INTO refunds (id, settlement_id, merchant_id, network, amount, is_rest, reason, sender,
                     created_at, short_at, funded_at, cancelled_at)
SELECT id, settlement_id, merchant_id, network, amount, false,
    (ARRAY['The reply was incomplete', 'Charged twice', ''])[1 + n / 200 % 3], merchant_id,
    created_at, CASE WHEN NOT sent THEN created_at END, CASE WHEN sent THEN created_at END,
    CASE WHEN n % 2000 = 89 THEN departed_at END
FROM parts;

INSERT INTO reserves (merchant_id, network) SELECT DISTINCT merchant_id, network FROM parts WHERE sent;

INSERT INTO payouts (id, version, network, decimals, traceparent, created_at, state, phase, attempt,
    delivery, silences, reason, reason_code, merchant_id, purpose, sequence, wallet, seller_network,
    seller_decimals, seller_domain, members, settlement_id, protocol, gross, member_fees,
    payout_fee, dust_in, dust_out, from_reserve, amount, bridge_fee, departure, departed_at)
SELECT id, 3, network, parts.decimals, pg_temp.trace(settlement_id), created_at, 'settled', 'idle',
    1, 2, 0, '', '', merchant_id, 'refund', count + 1 - n, payer, network, parts.decimals, domain,
    0, settlement_id, protocol, 0, 0, 0, 0, 0, amount, amount, 0,
    jsonb_build_object('tx_hash', pg_temp.hash('part', n), 'amount', amount, 'message', '',
                       'event_id', pg_temp.hash('part', n) || ':0'),
    departed_at
FROM parts JOIN chains USING (network), size WHERE sent;

-- What is final on the chains, and the books of it

CREATE TEMP TABLE effects ON COMMIT DROP AS
SELECT at, id, step, network AS books, decimals, merchant_id, amount, kind, source, destination,
    CASE step WHEN 'mint' THEN seller_network ELSE network END AS network,
    coalesce(received, amount) AS moved, pg_temp.hash(word, n) AS tx_hash, n
FROM (
    SELECT pulled_at, id, 'pull', 'pull', n, network, NULL, decimals, merchant_id, amount,
        NULL::bigint, CASE WHEN direct THEN 'direct' ELSE 'pull' END, 'buyers',
        CASE WHEN direct THEN 'delivered' ELSE 'owed' END
    FROM plan WHERE pulled_at IS NOT NULL
    UNION ALL
    SELECT pg_temp.after(pulled_at, 630), id, 'refund', 'refund', n, network, NULL, decimals,
        merchant_id, amount, NULL, 'refund', 'owed', 'refunded'
    FROM plan WHERE own = 'refunded'
    UNION ALL
    SELECT departed_at, id, 'transfer', 'part', n, network, NULL, decimals, merchant_id, amount,
        NULL, 'refund', 'owed', 'refunded'
    FROM parts WHERE sent
    UNION ALL
    SELECT departed_at, id, step, step, lot, network, NULL, decimals, merchant_id, amount, NULL,
        step, 'owed', CASE WHEN bridged THEN 'in_flight' ELSE 'delivered' END
    FROM lots, LATERAL (SELECT CASE WHEN bridged THEN 'burn' ELSE 'transfer' END AS step) s
    WHERE departed_at IS NOT NULL
    UNION ALL
    SELECT arrived_at, id, 'mint', 'mint', lot, network, seller_network, decimals, merchant_id,
        amount, received, 'mint', 'in_flight', 'delivered'
    FROM lots WHERE bridged AND state = 'settled'
    UNION ALL
    SELECT arrived_at, id, NULL, NULL, lot, network, NULL, decimals, merchant_id,
        member_fees + payout_fee, NULL, 'fee', 'owed', 'fees'
    FROM lots WHERE state = 'settled'
) e(at, id, step, word, n, network, seller_network, decimals, merchant_id, amount, received, kind,
    source, destination)
ORDER BY at;
ANALYZE effects (network, step, books, source, destination);

INSERT INTO ledger (at, reference, kind, network, merchant_id, source, destination, amount,
                    decimals, tx_hash)
SELECT at, id, kind, books, merchant_id, source, destination, amount, decimals, tx_hash FROM effects;

INSERT INTO audited_balances (network, account, balance)
SELECT books, account, sum(change)
FROM (SELECT books, source, destination, sum(amount) FROM effects GROUP BY 1, 2, 3) flows,
    LATERAL (VALUES (source, -sum), (destination, sum)) side(account, change)
GROUP BY 1, 2;

INSERT INTO proofs (effect_key, network, event_id, tx_hash, amount, message, proven_at, audited)
SELECT id || ':' || step, network, tx_hash || ':0', tx_hash, moved, '', at, true
FROM effects WHERE step IS NOT NULL;

-- No signed bytes are kept, so no sender can take these up.
WITH sent AS NOT MATERIALIZED (
    SELECT e.*, CASE WHEN step IN ('pull', 'mint') THEN gas ELSE treasury END AS signer,
        CASE step WHEN 'pull' THEN 'puller' WHEN 'mint' THEN 'minter' ELSE 'burner' END AS service,
        (pull_cost * CASE step WHEN 'burn' THEN 1.5 WHEN 'mint' THEN 2 ELSE 1 END::float8
                   * (0.7 + 0.6 * pg_temp.noise(n, 6)))::bigint AS cost
    FROM effects e JOIN chains USING (network) WHERE step IS NOT NULL
), signed AS (
    INSERT INTO attempts (tx_hash, network, service, effect_key, number, signer, replacement, body,
        signed_at, tend_at, ending, ended_at, cost, treasury, seen_final, knows_holds)
    SELECT tx_hash, network, service, id || ':' || step, 1, signer, false, '',
        at - interval '4 seconds', at, 'landed', at, cost, CASE service WHEN 'burner' THEN '' END,
        service = 'burner', true
    FROM sent
)
INSERT INTO gas_ledger (tx_hash, network, at, step, payer, cost, merchant_id)
SELECT tx_hash, network, at, step, signer, cost, merchant_id FROM sent;

-- The sagas' journals

INSERT INTO journal (saga_id, at, event, state, step, attempt, detail, tx_hash)
SELECT id, at, event, state, step, (event <> 'start')::int, '', tx_hash
FROM (SELECT *, pg_temp.hash('pull', n) AS pull_tx FROM plan OFFSET 0) p, LATERAL (VALUES
    (true, created_at, 'start', 'pulling', 'pull', NULL),
    (own = 'pull_failed', pg_temp.after(created_at, 60), 'exhausted', 'pull_failed', 'pull', NULL),
    (pulled_at IS NOT NULL AND network LIKE 'eip155:%', pg_temp.after(created_at, 2), 'included',
     CASE WHEN direct THEN 'confirming_direct' ELSE 'confirming' END, 'pull', pull_tx),
    (pulled_at IS NOT NULL AND own <> 'refunded', pulled_at, 'done',
     CASE WHEN direct THEN 'recording' ELSE 'accruing' END, 'pull', pull_tx),
    (direct, pulled_at, 'done', 'settled', 'record', NULL),
    (own = 'refunded', pulled_at, 'done_unclaimed', 'unclaimed', 'pull', pull_tx),
    (own = 'refunded', pg_temp.after(pulled_at, 600), 'refund', 'refunding', 'refund', NULL),
    (own = 'refunded', pg_temp.after(pulled_at, 630), 'done', 'refunded', 'refund',
     CASE own WHEN 'refunded' THEN pg_temp.hash('refund', n) END)
) line(happened, at, event, state, step, tx_hash) WHERE happened;

INSERT INTO journal (saga_id, at, event, state, step, attempt, detail, tx_hash, sender, after)
SELECT id, at, event, state, step, (event = 'done')::int, detail, tx_hash, sender, after
FROM parts, LATERAL (VALUES
    (true, created_at, 'refund_made', NULL, NULL, amount || ' of ' || settlement_id, NULL,
     merchant_id, jsonb_build_object('amount', amount::text, 'settlementId', settlement_id)),
    (sent, created_at, 'start', 'transferring', 'transfer', '', NULL, NULL, NULL),
    (sent, departed_at, 'done', 'recording', 'transfer', '', pg_temp.hash('part', n), NULL, NULL),
    (sent, departed_at, 'done', 'settled', 'record', '', NULL, NULL, NULL)
) line(happened, at, event, state, step, detail, tx_hash, sender, after) WHERE happened;

INSERT INTO journal (saga_id, at, event, state, step, attempt, detail, tx_hash)
SELECT id, at, event, line.state, step, attempt, detail, tx_hash
FROM lots, LATERAL (SELECT CASE WHEN bridged THEN 'burn' ELSE 'transfer' END AS first) f,
LATERAL (VALUES
    (true, created_at, 'start', CASE WHEN bridged THEN 'burning' ELSE 'transferring' END, first, 0,
     'members: ' || members, NULL),
    (departed_at IS NOT NULL, departed_at, 'done',
     CASE WHEN bridged THEN 'attesting' ELSE 'recording' END, first, 1, '', pg_temp.hash(first, lot)),
    (attested_at IS NOT NULL, attested_at, 'done', 'minting', 'attestation', 1, '', NULL),
    (state = 'attestation_timeout', pg_temp.after(departed_at, 1800), 'exhausted', state,
     'attestation', 1, '', NULL),
    (state LIKE '%pending', pg_temp.after(coalesce(attested_at, created_at), 180), 'exhausted',
     state, left(state, 4), 10, 'the node did not answer', NULL),
    (bridged AND state = 'settled', arrived_at, 'done', 'recording', 'mint', 1, '',
     pg_temp.hash('mint', lot)),
    (state = 'settled', arrived_at, 'done', 'settled', 'record', 1, '', NULL)
) line(happened, at, event, state, step, attempt, detail, tx_hash) WHERE happened;

-- Webhooks. One in 97 was refused, and is still tried if it is under three days old.

INSERT INTO webhook_deliveries (endpoint_id, event_id, body, created_at, status, due_at, attempts,
                                attempted_at, result)
SELECT 'whe_' || left(md5(p.merchant_id), 24), event_id,
    json_build_object('id', event_id, 'type', 'settlement.settled', 'timestamp', arrived_at,
        'data', json_build_object('merchantId', p.merchant_id, 'buyerNetwork', p.network,
            'sellerNetwork', p.seller_network, 'settlementId', p.id, 'status', 'settled',
            'protocol', protocol, 'payer', payer, 'amount', p.amount::text,
            'externalId', 'order-' || n, 'payoutId', payout_id))::text,
    arrived_at, status, CASE status WHEN 'pending' THEN now() + interval '1 hour' END,
    CASE status WHEN 'delivered' THEN 1 WHEN 'pending' THEN 4 ELSE 11 END, arrived_at,
    CASE status WHEN 'delivered' THEN 'HTTP 200' ELSE 'HTTP 503' END
FROM plan p JOIN lots USING (lot), LATERAL (SELECT 'evt_' || md5(p.id) AS event_id, CASE
    WHEN n % 97 > 0 THEN 'delivered' WHEN arrived_at > now() - interval '3 days' THEN 'pending'
    ELSE 'failed' END AS status) d
WHERE p.k % 5 = 0 AND payout_id IS NOT NULL AND state = 'settled' ORDER BY arrived_at;
