-- The ways to pay whose contracts had code when a gateway last looked.
CREATE TABLE deployed_kinds (
    network text PRIMARY KEY,
    kinds   text[] NOT NULL
);

-- The payments that count on a payer's allowance, oldest first. They share a row, so that its lock
-- puts replicas in order.
CREATE TABLE allowance_holds (
    network    text NOT NULL,
    payer      text NOT NULL,
    holds      jsonb NOT NULL,
    expires_at timestamptz NOT NULL,
    PRIMARY KEY (network, payer)
);
CREATE INDEX ON allowance_holds (expires_at);

-- Payments that were settled for nothing. The chain would still take them, so these stay for ever.
CREATE TABLE zero_charges (
    -- The id that its settlement would have had.
    id          text COLLATE "C" PRIMARY KEY,
    merchant_id text COLLATE "C" NOT NULL,
    claim       text NOT NULL,
    created_at  timestamptz NOT NULL DEFAULT now()
);

-- A payment is in one of the two tables. Each looks at the other under a lock on the id.
CREATE FUNCTION skip_payment_charged_zero() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock_shared(hashtext('charge'), hashtext(NEW.id));
    RETURN CASE WHEN NOT EXISTS (SELECT FROM zero_charges WHERE id = NEW.id) THEN NEW END;
END
$$;
CREATE TRIGGER skip_payment_charged_zero BEFORE INSERT ON settlements FOR EACH ROW
    WHEN (NEW.payment->>'identity' LIKE 'permit2:%') EXECUTE FUNCTION skip_payment_charged_zero();

CREATE FUNCTION skip_zero_of_settlement() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(hashtext('charge'), hashtext(NEW.id));
    RETURN CASE WHEN NOT EXISTS (SELECT FROM settlements WHERE id = NEW.id) THEN NEW END;
END
$$;
CREATE TRIGGER skip_zero_of_settlement BEFORE INSERT ON zero_charges FOR EACH ROW
    EXECUTE FUNCTION skip_zero_of_settlement();

DO $$
DECLARE
    name text;
BEGIN
    FOREACH name IN ARRAY ARRAY['skip_payment_charged_zero', 'skip_zero_of_settlement'] LOOP
        EXECUTE format('ALTER FUNCTION %I SET search_path = %I, pg_temp', name, current_schema());
    END LOOP;
END
$$;
