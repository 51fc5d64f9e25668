-- The payout that pays it before its pull is final. A settlement that has one can join no other,
-- and cannot be refunded whole. No older row has one, so none is read.
ALTER TABLE settlements ADD advance_id text COLLATE "C",
    ADD CONSTRAINT advanced_once CHECK (
        advance_id IS NULL OR advance_id IS NOT DISTINCT FROM payout_id
        OR state IN ('confirming', 'repulling', 'pull_reversed')) NOT VALID;

ALTER TABLE payouts ADD advanced boolean, ADD lost_at timestamptz;

-- Payments whose pull has just been included, so that no one searches all that wait for finality.
CREATE TABLE advance_candidates (
    settlement_id text COLLATE "C" PRIMARY KEY,
    network       text NOT NULL,
    queued_at     timestamptz NOT NULL,
    due_at        timestamptz NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 2000);
CREATE INDEX ON advance_candidates (due_at);

CREATE TABLE advance_totals (
    network     text PRIMARY KEY,
    outstanding bigint NOT NULL DEFAULT 0 CHECK (outstanding >= 0),
    lost        bigint NOT NULL DEFAULT 0 CHECK (lost >= 0),
    written_off bigint NOT NULL DEFAULT 0 CHECK (written_off >= 0)
);
