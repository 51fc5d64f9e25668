-- A row moves one amount between two accounts, so the ledger cannot be out of balance.
CREATE TABLE ledger (
    id          bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    at          timestamptz NOT NULL DEFAULT now(),
    reference   text COLLATE "C" NOT NULL,
    kind        text NOT NULL,
    network     text NOT NULL,
    merchant_id text COLLATE "C",
    source      text NOT NULL,
    destination text NOT NULL CHECK (destination <> source),
    amount      bigint NOT NULL CHECK (amount > 0),
    decimals    smallint NOT NULL,
    tx_hash     text,
    UNIQUE (reference, kind)
);
CREATE INDEX ON ledger (merchant_id, at);

CREATE FUNCTION refuse_change() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE EXCEPTION '% is append-only', TG_TABLE_NAME;
END
$$;
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON ledger
    FOR EACH STATEMENT EXECUTE FUNCTION refuse_change();

-- Sagas whose money moved outside a record step. The recorder empties it.
CREATE TABLE unrecorded (
    id      bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    saga_id text COLLATE "C" NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 2000);
