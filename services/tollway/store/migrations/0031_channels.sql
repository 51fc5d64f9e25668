-- The keys from which each merchant's authorizer is derived. A puller publishes those that it holds.
CREATE TABLE authorizers (
    network    text,
    public_key text,
    -- New channels get the one that was last first in `authorizerKeys`.
    chosen_at  timestamptz,
    -- The puller that started last has it.
    is_held    boolean NOT NULL DEFAULT true,
    PRIMARY KEY (network, public_key)
);

CREATE TABLE channels (
    -- The contract's own, which covers the chain.
    id             text COLLATE "C" PRIMARY KEY,
    network        text NOT NULL,
    merchant_id    text COLLATE "C" NOT NULL REFERENCES merchants,
    config         jsonb NOT NULL,
    direct         boolean NOT NULL,
    created_at     timestamptz NOT NULL,
    traceparent    text NOT NULL,
    voucher        jsonb,
    charged        bigint NOT NULL,
    state          jsonb NOT NULL,
    read_at        timestamptz,
    -- Where its state was last seen to change, until that block is final. Then 0.
    changed_height bigint NOT NULL,
    active_at      timestamptz NOT NULL,
    due_at         timestamptz NOT NULL,
    credited       bigint NOT NULL CHECK (credited >= 0),
    anchor         bigint NOT NULL,
    credited_until bigint NOT NULL,
    awaited        jsonb,
    -- The deposits and refunds that we have sent since its last claim.
    unbilled_calls integer NOT NULL DEFAULT 0,
    -- It holds money that is not credited.
    is_open        boolean GENERATED ALWAYS AS ((state->>'balance')::numeric > credited) STORED
) WITH (autovacuum_vacuum_scale_factor = 0.02);
CREATE INDEX channels_due ON channels (network, due_at);
CREATE INDEX channels_open ON channels (network, lower(config->>'receiver')) WHERE is_open;
CREATE INDEX channels_changing ON channels (network) WHERE changed_height > 0;
CREATE INDEX channels_by_time ON channels (created_at, id);
CREATE INDEX channels_by_merchant ON channels (merchant_id, created_at, id);

CREATE TABLE channel_calls (
    id          text COLLATE "C" PRIMARY KEY CHECK (id ~ '^cal_\w+$'),
    network     text NOT NULL,
    merchant_id text COLLATE "C",
    task        jsonb NOT NULL,
    channel_ids text[] NOT NULL,
    traceparent text NOT NULL,
    created_at  timestamptz NOT NULL,
    status      text NOT NULL,
    due_at      timestamptz CHECK ((due_at IS NULL) = (status IN ('final', 'failed'))),
    failures    integer NOT NULL,
    effect_key  text NOT NULL,
    tx_hash     text,
    height      bigint NOT NULL,
    reason      text NOT NULL,
    reason_code text NOT NULL,
    told        text
);
CREATE INDEX channel_calls_due ON channel_calls (network, due_at) WHERE due_at IS NOT NULL;
CREATE INDEX channel_calls_by_merchant ON channel_calls (merchant_id, created_at);
CREATE INDEX channel_calls_by_channel ON channel_calls USING gin (channel_ids) WITH (fastupdate = off);

-- For each treasury, the sum of its final claims, and how much of that has reached it.
CREATE TABLE channel_receivers (
    network  text,
    -- In lower case.
    receiver text,
    claimed  bigint NOT NULL,
    swept    bigint NOT NULL DEFAULT 0 CHECK (swept <= claimed),
    PRIMARY KEY (network, receiver)
);

CREATE TABLE channel_claims (
    settlement_id text COLLATE "C" PRIMARY KEY,
    channel_id    text COLLATE "C" NOT NULL REFERENCES channels,
    network       text NOT NULL,
    receiver      text NOT NULL,
    payment       jsonb NOT NULL,
    tx_hash       text NOT NULL,
    -- Its receiver's `claimed` with this claim. It is swept once `swept` is as much. NULL if direct.
    position      bigint,
    -- The deposits and refunds whose gas it pays for.
    calls         integer NOT NULL,
    found_at      timestamptz NOT NULL DEFAULT now(),
    is_settlement boolean NOT NULL DEFAULT false
);
CREATE INDEX channel_claims_new ON channel_claims (found_at) WHERE NOT is_settlement;
CREATE INDEX channel_claims_in_order ON channel_claims (network, receiver, position);
CREATE INDEX channel_claims_of_channel ON channel_claims (channel_id, found_at);

ALTER TABLE movements DROP CONSTRAINT movements_booked_as_check,
    ADD CONSTRAINT movements_booked_as_check CHECK (booked_as IN (
        'deposit', 'attributed', 'kept', 'operator', 'recovered', 'stolen', 'swept')) NOT VALID;

-- The coordinator stores the settlements of claims. It has that right column by column, so the
-- right to the whole table still marks intake.
DROP TRIGGER intake_insert ON settlements;
CREATE TRIGGER intake_insert BEFORE INSERT ON settlements FOR EACH ROW
    WHEN (has_table_privilege('settlements'::regclass, 'INSERT')
          AND NOT has_table_privilege('settlements'::regclass, 'UPDATE'))
    EXECUTE FUNCTION check_intake_insert();
-- Else intake could have one merchant's claim paid to another.
CREATE TRIGGER intake_claim BEFORE INSERT ON settlements FOR EACH ROW
    WHEN ((NEW.protocol = 'channel' OR starts_with(NEW.payment->>'identity', 'channel:'))
          AND has_table_privilege('settlements'::regclass, 'INSERT')
          AND NOT has_table_privilege('settlements'::regclass, 'UPDATE'))
    EXECUTE FUNCTION refuse_update();

CREATE OR REPLACE FUNCTION step_of(effect_key text) RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN effect_key LIKE 'upkeep:%:channel:cal\_%' THEN 'channel'
                WHEN effect_key LIKE 'upkeep:%' THEN 'upkeep'
                ELSE split_part(effect_key, ':', 2) END
$$;

CREATE OR REPLACE FUNCTION merchant_of(effect_key text) RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    id_ text := split_part(coalesce(nullif(split_part(effect_key, ':reclaim:', 2), ''),
                                    nullif(split_part(effect_key, ':channel:', 2), ''),
                                    effect_key), ':', 1);
BEGIN
    IF starts_with(id_, 'stl_') THEN
        RETURN coalesce((SELECT merchant_id FROM settlements WHERE id = id_), '');
    ELSIF starts_with(id_, 'cal_') THEN
        RETURN coalesce((SELECT merchant_id FROM channel_calls WHERE id = id_), '');
    END IF;
    RETURN coalesce((SELECT merchant_id FROM payouts WHERE id = id_), '');
END
$$;
