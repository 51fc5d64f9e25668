-- Sums for the plots, by hour and by day in UTC. The recorder can make them again from their sources.
CREATE TABLE series (
    span          text CHECK (span IN ('hour', 'day')),
    start         timestamptz,
    network       text COLLATE "C",
    measure       text COLLATE "C",
    -- The upper bound of a histogram's bucket. Zero for every other measure.
    under_seconds integer,
    value         numeric NOT NULL,
    PRIMARY KEY (span, start, network, measure, under_seconds)
);

-- How far each source is summed. Without its one row, the recorder starts again.
CREATE TABLE series_progress (
    only_row     boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    ledger_id    bigint NOT NULL DEFAULT 0,
    journal_id   bigint NOT NULL DEFAULT 0,
    gas_until    timestamptz NOT NULL DEFAULT 'epoch',
    -- The sums lack nothing from before this time.
    reach        timestamptz NOT NULL DEFAULT 'epoch',
    -- If either changes, some gas is summed again.
    epoch        text NOT NULL DEFAULT database_epoch(),
    first_prices jsonb NOT NULL DEFAULT '{}'
);

-- The last report that the console made of each open month.
CREATE TABLE report_drafts (
    until   timestamptz PRIMARY KEY,
    made_at timestamptz NOT NULL,
    summary jsonb NOT NULL
);
CREATE TABLE report_draft_merchants (
    until       timestamptz,
    -- Empty for what belongs to no merchant.
    merchant_id text COLLATE "C",
    figures     jsonb NOT NULL,
    PRIMARY KEY (until, merchant_id)
);

-- Only these events lead to a failed state, so a payment that goes well adds nothing to it.
CREATE INDEX journal_failures ON journal (id)
    WHERE event IN ('exhausted', 'authorization_void', 'cancel');
