-- Hashes are found through `attempts` and `proofs`, and states through the indexes of open sagas.
CREATE INDEX settlements_by_payer ON settlements (lower(payment->>'payer'), created_at);
CREATE INDEX settlements_unclaimed ON settlements (created_at)
    WHERE claim IS NULL AND pull_tx IS NOT NULL;

CREATE TABLE console_sessions (
    -- Of the cookie, keyed with the admin token: it gives away neither, and dies with the token.
    mac        bytea PRIMARY KEY,
    expires_at timestamptz NOT NULL
);

-- The last settlement that retention has looked at, in order of acceptance.
CREATE TABLE retention_cursor (
    only_row   boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    created_at timestamptz NOT NULL DEFAULT '-infinity',
    id         text COLLATE "C" NOT NULL DEFAULT ''
);
INSERT INTO retention_cursor DEFAULT VALUES;

-- Sagas that were open, or had closed too lately, when the cursor passed them.
CREATE TABLE retention_postponed (
    saga_id text COLLATE "C" PRIMARY KEY,
    due_at  timestamptz NOT NULL
);
CREATE INDEX ON retention_postponed (due_at);
