-- Effects that are in a block, and need nothing more than its finality.
CREATE TABLE waits (
    effect_key text COLLATE "C" PRIMARY KEY,
    network    text NOT NULL,
    -- The service, and the treasury if any, whose rounds finish it.
    sender     text NOT NULL,
    -- 0 once the node no longer shows the block, which wakes it at once.
    height     bigint NOT NULL,
    block_hash text COLLATE "C" NOT NULL,
    tx_hash    text COLLATE "C" NOT NULL,
    -- As MessagePack.
    call       bytea NOT NULL,
    since      timestamptz NOT NULL,
    -- How often a sender has taken it, and when the next may.
    takes      integer NOT NULL DEFAULT 0,
    retry_at   timestamptz NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000);
CREATE INDEX ON waits (network, height, block_hash);

-- The last look at each network's awaited blocks.
CREATE TABLE watches (
    network      text PRIMARY KEY,
    looked_at    timestamptz NOT NULL,
    final_height bigint NOT NULL DEFAULT 0
);

-- Waits that are over, until a coordinator has told their sagas.
CREATE TABLE wakeups (
    id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    effect_key text COLLATE "C" NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 2000);

-- So that the search for neglected attempts passes over those that wait.
CREATE INDEX attempts_to_tend ON attempts (network, tend_at) WHERE ending IS NULL;
