-- The USDC that entered and left each treasury since its opening balance, as far as it is final.
CREATE TABLE movements (
    network       text,
    event_id      text COLLATE "C",
    tx_hash       text COLLATE "C" NOT NULL,
    amount        bigint NOT NULL,
    counterparty  text NOT NULL,
    -- How much of `amount` the audited postings account for.
    booked        bigint NOT NULL DEFAULT 0,
    -- Set where it has postings of its own, beside or instead of a saga's.
    booked_as     text CHECK (booked_as IN ('deposit', 'attributed', 'operator', 'recovered')),
    merchant_id   text COLLATE "C",
    from_deposits bigint NOT NULL DEFAULT 0,
    from_operator bigint NOT NULL DEFAULT 0,
    PRIMARY KEY (network, event_id)
);
CREATE INDEX movements_open ON movements (network, event_id) WHERE booked <> amount;
CREATE INDEX movements_outside_sagas ON movements (network, event_id) WHERE booked_as IS NOT NULL;

ALTER TABLE treasuries
    -- How far `movements` reaches, and their sum. No cursor means the opening one.
    ADD history_cursor text,
    ADD moved bigint NOT NULL DEFAULT 0,
    -- The chain's balance less the opening balance and `moved`, when they were last compared.
    ADD surplus bigint NOT NULL DEFAULT 0;

-- The order of the chain.
ALTER TABLE halts ADD place bigint GENERATED ALWAYS AS IDENTITY;

-- A flag and not a cursor, since rows do not commit in any order.
ALTER TABLE proofs ADD audited boolean NOT NULL DEFAULT false;
CREATE INDEX proofs_unaudited ON proofs (effect_key) WHERE NOT audited;

CREATE FUNCTION posting_digest(p ledger) RETURNS uuid LANGUAGE sql STABLE AS $$
    SELECT md5(ROW(extract(epoch FROM p.at)::numeric(20, 6), p.reference, p.kind, p.network,
                   p.merchant_id, p.source, p.destination, p.amount, p.decimals, p.tx_hash)::text
           )::uuid
$$;

-- The ledger's rows as the audit passed them, and their sums.
CREATE TABLE audited_postings (
    id        bigint PRIMARY KEY,
    digest    uuid NOT NULL,
    reference text COLLATE "C" NOT NULL,
    kind      text NOT NULL,
    network   text NOT NULL,
    UNIQUE (reference, kind)
);
CREATE TABLE audited_balances (
    network text,
    account text,
    balance numeric(40, 0) NOT NULL,
    PRIMARY KEY (network, account)
);

CREATE TABLE audit_schedule (
    only_row    boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    -- When a recorder last took the turn.
    claimed_at  timestamptz,
    -- When a run last read the whole ledger.
    swept_at    timestamptz,
    reported_at timestamptz,
    report      jsonb
);
INSERT INTO audit_schedule DEFAULT VALUES;

-- Gas and rent, in the smallest unit of each chain's own coin. Negative when rent came back.
CREATE TABLE gas_ledger (
    tx_hash text COLLATE "C",
    network text,
    at      timestamptz NOT NULL,
    step    text NOT NULL,
    payer   text NOT NULL,
    cost    numeric(40, 0) NOT NULL,
    PRIMARY KEY (tx_hash, network)
);
CREATE INDEX ON gas_ledger (at, tx_hash);
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON gas_ledger
    FOR EACH STATEMENT EXECUTE FUNCTION refuse_change();

CREATE FUNCTION step_of(effect_key text) RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN effect_key LIKE 'upkeep:%' THEN 'upkeep' ELSE split_part(effect_key, ':', 2) END
$$;

-- Booked in the transaction that learns the cost, so there is no queue to fall behind on.
CREATE FUNCTION book_gas() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO gas_ledger
    VALUES (NEW.tx_hash, NEW.network, NEW.ended_at, step_of(NEW.effect_key), NEW.signer, NEW.cost)
    ON CONFLICT DO NOTHING;
    RETURN NULL;
END
$$;
CREATE TRIGGER book_gas AFTER UPDATE OF cost ON attempts
    FOR EACH ROW WHEN (NEW.cost <> 0) EXECUTE FUNCTION book_gas();

CREATE INDEX ledger_by_time ON ledger (at, id);
