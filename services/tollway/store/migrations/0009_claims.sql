-- Claims whose reply is not known to have been written out. A row is made with its claim, and is
-- gone a few milliseconds later unless the gateway died. Earlier claims have none.
CREATE TABLE replies_in_doubt (
    settlement_id text COLLATE "C" PRIMARY KEY,
    -- The calls that may have been told. Only calls with one Idempotency-Key share a claim.
    callers       text[] NOT NULL,
    -- Set while the payment stays out of payouts, since its claim may yet be given back.
    held_since    timestamptz
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 2000);
CREATE INDEX replies_held ON replies_in_doubt (held_since) WHERE held_since IS NOT NULL;

-- The one payment that answers each MPP challenge. It is written before that payment is accepted.
CREATE TABLE challenge_answers (
    merchant_id   text COLLATE "C",
    digest        text COLLATE "C",
    settlement_id text COLLATE "C" NOT NULL,
    PRIMARY KEY (merchant_id, digest)
);

-- A hosted challenge lasts five minutes, and its digest is the second half of its payment's.
INSERT INTO challenge_answers
SELECT merchant_id, substr(offer_digest, 33), id FROM settlements
WHERE created_at > now() - interval '10 minutes' AND length(offer_digest) > 32
ORDER BY pull_tx IS NULL ON CONFLICT DO NOTHING;
