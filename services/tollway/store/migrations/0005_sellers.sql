CREATE TABLE webhook_endpoints (
    id               text COLLATE "C" PRIMARY KEY,
    merchant_id      text COLLATE "C" NOT NULL REFERENCES merchants,
    url              text NOT NULL,
    types            text[] NOT NULL,
    enabled          boolean NOT NULL,
    secret           text NOT NULL,
    -- After a rotation both secrets sign for a while.
    old_secret       text,
    old_secret_until timestamptz,
    created_at       timestamptz NOT NULL
);
CREATE INDEX ON webhook_endpoints (merchant_id);

-- Written with the change itself. The recorder turns these into deliveries.
CREATE TABLE webhook_changes (
    id          bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    saga_id     text COLLATE "C" NOT NULL,
    merchant_id text COLLATE "C" NOT NULL,
    state       text NOT NULL,
    reason      text NOT NULL,
    at          timestamptz NOT NULL,
    after       text COLLATE "C" NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 2000);

-- Those of a deleted endpoint are never sent, and go when they are old.
CREATE TABLE webhook_deliveries (
    number       bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    endpoint_id  text COLLATE "C" NOT NULL,
    event_id     text COLLATE "C" NOT NULL,
    body         text NOT NULL,
    created_at   timestamptz NOT NULL,
    status       text NOT NULL DEFAULT 'pending',
    due_at       timestamptz CHECK ((due_at IS NOT NULL) = (status = 'pending')),
    attempts     integer NOT NULL DEFAULT 0,
    attempted_at timestamptz,
    result       text NOT NULL DEFAULT '',
    UNIQUE (event_id, endpoint_id)
) WITH (autovacuum_vacuum_scale_factor = 0.02);
CREATE INDEX ON webhook_deliveries (endpoint_id, due_at) WHERE due_at IS NOT NULL;
CREATE INDEX ON webhook_deliveries (endpoint_id, status, number);
CREATE INDEX ON webhook_deliveries (created_at);

-- Voided payouts with too many members to release in one transaction, until the last has left.
CREATE TABLE releases (
    payout_id   text COLLATE "C" PRIMARY KEY,
    merchant_id text COLLATE "C" NOT NULL,
    network     text NOT NULL,
    after       text COLLATE "C" NOT NULL DEFAULT ''
);

CREATE INDEX payouts_by_time ON payouts (created_at, id);
CREATE INDEX payouts_by_merchant ON payouts (merchant_id, created_at, id);

-- A row gets its time while its writer holds a lock on the table. So whoever waits out those who
-- hold one knows that no row with an earlier time is still to come.
ALTER TABLE ledger ALTER at SET DEFAULT clock_timestamp();
DROP INDEX ledger_merchant_id_at_idx;
CREATE INDEX ledger_by_merchant ON ledger (merchant_id, at, id);

-- A merchant's sums up to and with one ledger row. Only a cache: it can be emptied at any time.
CREATE TABLE ledger_marks (
    merchant_id text COLLATE "C",
    at          timestamptz,
    id          bigint,
    totals      jsonb NOT NULL,
    PRIMARY KEY (merchant_id, at, id)
);
