-- Every transaction that Tollway signed, stored before it was sent.
CREATE TABLE attempts (
    tx_hash     text COLLATE "C",
    network     text,
    service     text NOT NULL,
    effect_key  text COLLATE "C" NOT NULL,
    number      integer NOT NULL,
    signer      text NOT NULL,
    slot        bigint,
    -- One more candidate for a slot that its effect already holds.
    replacement boolean NOT NULL,
    -- The whole attempt, signed bytes included, as MessagePack.
    body        bytea NOT NULL,
    signed_at   timestamptz NOT NULL,
    tend_at     timestamptz NOT NULL,
    ending      text CHECK (ending IN ('landed', 'missed', 'void')),
    ended_at    timestamptz,
    detail      text NOT NULL DEFAULT '',
    -- Gas and rent, in the smallest unit of the chain's own coin.
    cost        numeric(40, 0) NOT NULL DEFAULT 0,
    PRIMARY KEY (tx_hash, network),
    -- These two keys decide between workers that hold one command, or one signer.
    UNIQUE (effect_key, number)
);
CREATE UNIQUE INDEX attempts_slots ON attempts (network, signer, slot)
    WHERE slot IS NOT NULL AND NOT replacement;
CREATE INDEX attempts_live ON attempts (network, signer) WHERE ending IS NULL;

-- One chain event proves at most one effect.
CREATE TABLE proofs (
    effect_key text COLLATE "C" PRIMARY KEY,
    network    text NOT NULL,
    event_id   text COLLATE "C" NOT NULL,
    tx_hash    text COLLATE "C" NOT NULL,
    amount     bigint NOT NULL,
    message    bytea NOT NULL,
    proven_at  timestamptz NOT NULL,
    UNIQUE (event_id, network)
);
CREATE INDEX ON proofs (tx_hash);

-- Changes whenever this database may be an older copy of itself: at a restart or a failover, and
-- when a dump is loaded.
CREATE FUNCTION database_epoch() RETURNS text LANGUAGE sql STABLE AS $$
    SELECT extract(epoch FROM pg_postmaster_start_time()) || '/' || pg_relation_filenode('attempts')
$$;

CREATE TABLE treasuries (
    network         text PRIMARY KEY,
    address         text NOT NULL,
    opened_at       timestamptz NOT NULL DEFAULT now(),
    opening_balance bigint NOT NULL,
    opening_cursor  text NOT NULL,
    opening_slot    bigint NOT NULL,
    -- How far the burner has compared the treasury's transactions with `attempts`.
    signings_cursor text NOT NULL,
    -- It signs only while this equals database_epoch().
    cleared_epoch   text NOT NULL
);

-- Transactions of a treasury that the journal does not know. One halts it until accounted for.
CREATE TABLE halts (
    network      text,
    tx_hash      text COLLATE "C",
    found_at     timestamptz NOT NULL DEFAULT now(),
    accounted_at timestamptz,
    accounted_by text,
    accounted_as text,
    PRIMARY KEY (network, tx_hash)
);

CREATE TABLE attestation_polls (
    payout_id   text COLLATE "C" PRIMARY KEY,
    network     text NOT NULL,
    -- The newest command for it, as MessagePack.
    command     bytea NOT NULL,
    delivery    integer NOT NULL,
    traceparent text NOT NULL,
    burned_at   timestamptz NOT NULL,
    due_at      timestamptz NOT NULL,
    polls       integer NOT NULL DEFAULT 0,
    reattesting boolean NOT NULL DEFAULT false,
    -- Kept until the payout moves on, so that a lost result costs no call to Iris.
    attested    bytea
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000);
CREATE INDEX ON attestation_polls (due_at) WHERE attested IS NULL;
CREATE INDEX ON attestation_polls (due_at) WHERE attested IS NOT NULL;
CREATE INDEX ON attestation_polls (burned_at) WHERE attested IS NULL;

CREATE TABLE iris_budget (
    only_row     boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    -- Requests are given turns from here on.
    next_turn_at timestamptz NOT NULL DEFAULT now(),
    paused_until timestamptz NOT NULL DEFAULT now()
);
INSERT INTO iris_budget DEFAULT VALUES;

-- The most that a fast transfer may cost, in parts per million.
CREATE TABLE bridge_rates (
    source      text,
    destination text,
    ppm         integer NOT NULL,
    asked_at    timestamptz NOT NULL,
    PRIMARY KEY (source, destination)
);
