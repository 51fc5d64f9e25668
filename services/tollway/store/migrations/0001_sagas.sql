-- Amounts are atomic units. Ids sort bytewise, so every service takes row locks in one order.

CREATE TABLE merchants (
    id            text COLLATE "C" PRIMARY KEY,
    name          text NOT NULL,
    wallet        text NOT NULL,
    network       text NOT NULL,
    target        jsonb NOT NULL,
    policy        jsonb,
    pay_unclaimed boolean NOT NULL,
    keyless       boolean NOT NULL,
    suspended     boolean NOT NULL,
    pay_now_at    timestamptz,
    created_at    timestamptz NOT NULL
);

CREATE TABLE api_keys (
    sha256      bytea PRIMARY KEY,
    merchant_id text COLLATE "C" NOT NULL REFERENCES merchants,
    created_at  timestamptz NOT NULL DEFAULT now(),
    expires_at  timestamptz
);
CREATE INDEX ON api_keys (merchant_id);

CREATE TABLE settlements (
    id                 text COLLATE "C" PRIMARY KEY,
    version            integer NOT NULL,
    network            text NOT NULL,
    decimals           smallint NOT NULL,
    traceparent        text NOT NULL,
    created_at         timestamptz NOT NULL,
    state              text NOT NULL,
    phase              text NOT NULL,
    due_at             timestamptz,
    attempt            integer NOT NULL,
    attempt_started_at timestamptz,
    delivery           integer NOT NULL,
    silences           integer NOT NULL,
    reason             text NOT NULL,
    reason_code        text NOT NULL,

    merchant_id        text COLLATE "C" NOT NULL,
    protocol           text NOT NULL,
    seller_network     text NOT NULL,
    payment            jsonb NOT NULL,
    offer_digest       text NOT NULL,
    amount             bigint NOT NULL CHECK (amount > 0),
    direct             boolean NOT NULL,
    fee                bigint NOT NULL CHECK (fee >= 0 AND fee < amount),
    payout_fee         bigint,
    bridge_fee         bigint NOT NULL,
    pay_unclaimed      boolean NOT NULL,
    claim              text,
    pull_tx            text COLLATE "C",
    pulled_at          timestamptz,
    payout_id          text COLLATE "C",
    refund_tx          text,
    CHECK ((state = 'in_payout') = (payout_id IS NOT NULL)),
    CHECK (payout_id IS NULL OR refund_tx IS NULL)
);
CREATE INDEX settlements_due ON settlements (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX settlements_accruing ON settlements (merchant_id, network, pulled_at)
    WHERE state = 'accruing';
CREATE INDEX settlements_outside_payouts ON settlements (state, created_at)
    WHERE payout_id IS NULL AND state <> 'accruing';
CREATE INDEX settlements_of_payout ON settlements (payout_id) WHERE payout_id IS NOT NULL;
CREATE INDEX settlements_by_time ON settlements (created_at, id);
CREATE INDEX settlements_by_merchant ON settlements (merchant_id, created_at);
CREATE INDEX settlements_by_pull ON settlements (pull_tx) WHERE pull_tx IS NOT NULL;

CREATE TABLE payouts (
    id                 text COLLATE "C" PRIMARY KEY,
    version            integer NOT NULL,
    network            text NOT NULL,
    decimals           smallint NOT NULL,
    traceparent        text NOT NULL,
    created_at         timestamptz NOT NULL,
    state              text NOT NULL,
    phase              text NOT NULL,
    due_at             timestamptz,
    attempt            integer NOT NULL,
    attempt_started_at timestamptz,
    delivery           integer NOT NULL,
    silences           integer NOT NULL,
    reason             text NOT NULL,
    reason_code        text NOT NULL,

    merchant_id        text COLLATE "C",
    sequence           bigint NOT NULL,
    wallet             text NOT NULL,
    seller_network     text NOT NULL,
    seller_decimals    smallint NOT NULL,
    seller_domain      bigint NOT NULL,
    target             jsonb,
    members            integer NOT NULL,
    settlement_id      text COLLATE "C",
    protocol           text,
    gross              bigint NOT NULL,
    member_fees        bigint NOT NULL,
    payout_fee         bigint NOT NULL,
    dust_in            bigint NOT NULL,
    dust_out           bigint NOT NULL,
    amount             bigint NOT NULL CHECK (amount > 0),
    bridge_fee         bigint NOT NULL,
    departure          jsonb,
    departed_at        timestamptz,
    attested           jsonb,
    arrival            jsonb,
    UNIQUE (merchant_id, network, sequence),
    CHECK (gross + dust_in = member_fees + payout_fee + amount + dust_out)
);
CREATE INDEX payouts_due ON payouts (due_at) WHERE due_at IS NOT NULL;
CREATE INDEX payouts_unsettled ON payouts (state, created_at) WHERE state <> 'settled';
CREATE INDEX payouts_with_dust ON payouts (merchant_id, network) WHERE dust_in + dust_out > 0;
CREATE INDEX payouts_minted ON payouts (network, departed_at) WHERE arrival IS NOT NULL;

-- Frozen when the payout is made, and kept when it is voided.
CREATE TABLE payout_members (
    payout_id     text COLLATE "C",
    settlement_id text COLLATE "C",
    fee_share     bigint NOT NULL,
    PRIMARY KEY (payout_id, settlement_id)
);
CREATE INDEX ON payout_members (settlement_id);

CREATE TABLE journal (
    -- A settlement, a payout, or a merchant or network that an operator acted on.
    saga_id text COLLATE "C",
    id      bigint GENERATED ALWAYS AS IDENTITY,
    at      timestamptz NOT NULL,
    event   text NOT NULL,
    state   text,
    step    text,
    attempt integer NOT NULL,
    detail  text NOT NULL,
    tx_hash text,
    sender  text,
    PRIMARY KEY (saga_id, id)
);

CREATE TABLE signals (
    id      bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    saga_id text COLLATE "C" NOT NULL,
    kind    text NOT NULL,
    sender  text NOT NULL,
    due_at  timestamptz NOT NULL,
    -- One that is sent twice is applied once. The journal keeps it after it leaves this table.
    UNIQUE (saga_id, kind)
);

-- A saga's newest command replaces one that was never published, so an outage cannot grow this.
CREATE TABLE outbox (
    saga_id     text COLLATE "C" PRIMARY KEY,
    message_id  text NOT NULL,
    subject     text NOT NULL,
    body        bytea NOT NULL,
    traceparent text NOT NULL,
    due_at      timestamptz NOT NULL
);

CREATE TABLE parked (
    id          bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    parked_at   timestamptz NOT NULL DEFAULT now(),
    service     text NOT NULL,
    reason      text NOT NULL,
    subject     text NOT NULL,
    message_id  text NOT NULL,
    body        bytea NOT NULL,
    traceparent text NOT NULL,
    replayed_at timestamptz
);

-- Queues turn over all their rows, so they are vacuumed by count and not by share.
ALTER TABLE outbox SET (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 2000);
