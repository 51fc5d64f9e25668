-- So that counting the attempts in doubt passes over those that only wait for finality.
CREATE INDEX attempts_in_doubt ON attempts (signed_at) WHERE ending IS NULL AND doubt IS NOT NULL;

-- The same check. PL/pgSQL keeps an expression compiled only if it has no query inside.
CREATE OR REPLACE FUNCTION check_intake_insert() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF NEW.state = 'new' AND NEW.phase = 'idle'
        AND num_nonnulls(NEW.claim, NEW.pull_tx, NEW.pulled_at, NEW.payout_id, NEW.refund_tx) = 0
        AND NEW.id = 'stl_' || left(encode(sha256(convert_to(
                NEW.network || E'\n' || (NEW.payment->>'identity'), 'UTF8')), 'hex'), 32)
        AND NEW.network = NEW.payment->>'network'
        AND NEW.amount::text = NEW.payment->>'amount'
        AND least(NEW.payout_fee, NEW.bridge_fee) >= 0
    THEN
        PERFORM FROM merchants WHERE id = NEW.merchant_id;
        IF FOUND THEN
            RETURN NEW;
        END IF;
    END IF;
    RAISE check_violation USING MESSAGE = 'this role may only store a new payment, as it was signed';
END
$$;

DO $$
BEGIN
    EXECUTE format('ALTER FUNCTION check_intake_insert SET search_path = %I, pg_temp', current_schema());
END
$$;
