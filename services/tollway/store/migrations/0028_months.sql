-- First, since it takes longest and holds up only the audit.
CREATE INDEX movements_by_time ON movements (seen_at, event_id);

-- The report of each month that has closed, as it was first given.
CREATE TABLE closed_months (
    until   timestamptz PRIMARY KEY,
    summary jsonb NOT NULL
);
CREATE TABLE closed_month_merchants (
    until       timestamptz,
    -- Empty for what belongs to no merchant.
    merchant_id text COLLATE "C",
    figures     jsonb NOT NULL,
    PRIMARY KEY (until, merchant_id)
);
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON closed_months
    FOR EACH STATEMENT EXECUTE FUNCTION refuse_change();
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON closed_month_merchants
    FOR EACH STATEMENT EXECUTE FUNCTION refuse_change();

-- If the clock is set back into a closed month, rows are dated at the start of the next.
CREATE FUNCTION after_closed_months(at timestamptz) RETURNS timestamptz
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN greatest(at, (SELECT max(until) FROM closed_months));
END
$$;
ALTER TABLE ledger ALTER at SET DEFAULT after_closed_months(clock_timestamp());
ALTER TABLE movements ALTER seen_at SET DEFAULT after_closed_months(now());

-- Whom an effect served, or empty for no merchant. Rent that comes back goes to the burn's.
CREATE FUNCTION merchant_of(effect_key text) RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    saga_id text := split_part(
        coalesce(nullif(split_part(effect_key, ':reclaim:', 2), ''), effect_key), ':', 1);
BEGIN
    IF starts_with(saga_id, 'stl_') THEN
        RETURN coalesce((SELECT merchant_id FROM settlements WHERE id = saga_id), '');
    END IF;
    RETURN coalesce((SELECT merchant_id FROM payouts WHERE id = saga_id), '');
END
$$;

-- NULL in older rows, for which a report asks `merchant_of`.
ALTER TABLE gas_ledger ADD merchant_id text COLLATE "C";

-- Dated by the database, as postings are. A sender's clock could put a row into a closed month.
CREATE OR REPLACE FUNCTION book_gas() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO gas_ledger
    VALUES (NEW.tx_hash, NEW.network, after_closed_months(clock_timestamp()),
            step_of(NEW.effect_key), NEW.signer, NEW.cost, merchant_of(NEW.effect_key))
    ON CONFLICT DO NOTHING;
    RETURN NULL;
END
$$;
