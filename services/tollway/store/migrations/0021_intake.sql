-- What privileges cannot say. These triggers know a limited role by a privilege that it lacks, so
-- they name no role, a dump loads on any server, and the owner never meets them.

-- A row lock needs the right to update a column. Roles that only lock get the key, which is fixed.
CREATE FUNCTION refuse_update() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE check_violation USING MESSAGE = format('this role may not change that in %s', TG_TABLE_NAME);
END
$$;
CREATE TRIGGER fixed_key BEFORE UPDATE OF id ON merchants FOR EACH STATEMENT
    WHEN (NOT has_table_privilege('merchants'::regclass, 'UPDATE')) EXECUTE FUNCTION refuse_update();
CREATE TRIGGER fixed_key BEFORE UPDATE OF id ON settlements FOR EACH STATEMENT
    WHEN (NOT has_table_privilege('settlements'::regclass, 'UPDATE')) EXECUTE FUNCTION refuse_update();
CREATE TRIGGER fixed_key BEFORE UPDATE OF id ON payouts FOR EACH STATEMENT
    WHEN (NOT has_table_privilege('payouts'::regclass, 'UPDATE')) EXECUTE FUNCTION refuse_update();
CREATE TRIGGER fixed_key BEFORE UPDATE OF merchant_id ON discoverable_merchants FOR EACH STATEMENT
    WHEN (NOT has_table_privilege('discoverable_merchants'::regclass, 'UPDATE'))
    EXECUTE FUNCTION refuse_update();

-- Retention trims attempts that have ended. A live one's body says what a fee bump signs, and while
-- money is leaving, an ended one's hash and slot say whether the step may be signed again.
CREATE FUNCTION check_trimming() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    saga_id text := split_part(OLD.effect_key, ':', 1);
BEGIN
    IF OLD.ending IS NULL
       OR EXISTS (SELECT FROM payouts WHERE id = saga_id
                  AND state IN ('transferring', 'transfer_pending', 'burning', 'burn_pending'))
       OR EXISTS (SELECT FROM settlements WHERE id = saga_id
                  AND state IN ('refunding', 'refund_pending'))
    THEN
        RAISE check_violation USING MESSAGE = format('this role may not trim %s yet', OLD.tx_hash);
    END IF;
    RETURN NEW;
END
$$;
CREATE TRIGGER trimming BEFORE UPDATE OF body ON attempts FOR EACH ROW
    WHEN (NOT has_table_privilege('attempts'::regclass, 'UPDATE')) EXECUTE FUNCTION check_trimming();

-- Intake stores a payment that has yet to be pulled, for what its authorization says.
CREATE FUNCTION check_intake_insert() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF (NEW.state = 'new' AND NEW.phase = 'idle'
        AND num_nonnulls(NEW.claim, NEW.pull_tx, NEW.pulled_at, NEW.payout_id, NEW.refund_tx) = 0
        AND NEW.id = 'stl_' || left(encode(sha256(convert_to(
                NEW.network || E'\n' || (NEW.payment->>'identity'), 'UTF8')), 'hex'), 32)
        AND NEW.network = NEW.payment->>'network'
        AND NEW.amount::text = NEW.payment->>'amount'
        AND least(NEW.payout_fee, NEW.bridge_fee) >= 0
        AND EXISTS (SELECT FROM merchants WHERE id = NEW.merchant_id)
    ) IS NOT TRUE THEN
        RAISE check_violation USING MESSAGE = 'this role may only store a new payment, as it was signed';
    END IF;
    RETURN NEW;
END
$$;
CREATE TRIGGER intake_insert BEFORE INSERT ON settlements FOR EACH ROW
    WHEN (NOT has_table_privilege('settlements'::regclass, 'UPDATE'))
    EXECUTE FUNCTION check_intake_insert();

-- Whether nothing is signed for a step, nor can be before this transaction ends. Lock its saga first.
CREATE FUNCTION is_unsigned(keys text[]) RETURNS boolean LANGUAGE sql VOLATILE AS $$
    -- An older snapshot would miss what was signed before the lock was ours.
    SELECT current_setting('transaction_isolation') = 'read committed'
       AND NOT EXISTS (SELECT FROM proofs WHERE effect_key = ANY(keys))
       AND NOT EXISTS (SELECT FROM attempts
                       WHERE effect_key = ANY(keys) AND (ending IS NULL OR ending = 'landed'
                           OR (network, tx_hash) IN (SELECT network, tx_hash FROM halts
                                                     WHERE accounted_at IS NULL)))
$$;

-- Intake cancels a pull that is not signed, and gives back a claim whose payout is not.
CREATE FUNCTION check_intake_update() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    allowed boolean;
    payout_state text;
BEGIN
    IF OLD.state IN ('new', 'pulling') AND NEW.state = 'pull_cancelled' THEN
        allowed := NEW.claim IS NULL AND is_unsigned(ARRAY[OLD.id || ':pull']);
    ELSIF NEW.state = 'unclaimed' AND NEW.phase = OLD.phase THEN
        allowed := OLD.state IN ('unclaimed', 'accruing');
        IF OLD.state = 'in_payout' THEN
            SELECT state INTO payout_state FROM payouts WHERE id = OLD.payout_id FOR NO KEY UPDATE;
            allowed := is_unsigned(ARRAY[OLD.payout_id || ':transfer', OLD.payout_id || ':burn'])
                AND (payout_state = 'voided'
                     OR payout_state IN ('transferring', 'transfer_pending', 'burning', 'burn_pending')
                     AND EXISTS (SELECT FROM signals WHERE saga_id = OLD.payout_id AND kind = 'void'));
        END IF;
    ELSE
        -- Only the claim changes.
        OLD.claim := NEW.claim;
        allowed := OLD IS NOT DISTINCT FROM NEW;
    END IF;
    IF allowed IS NOT TRUE THEN
        RAISE check_violation USING MESSAGE = format(
            'this role may not make that change to %s, which is %s', OLD.id, OLD.state);
    END IF;
    RETURN NEW;
END
$$;
CREATE TRIGGER intake_update BEFORE UPDATE ON settlements FOR EACH ROW
    WHEN (has_column_privilege('settlements'::regclass, 'claim', 'UPDATE')
          AND NOT has_table_privilege('settlements'::regclass, 'UPDATE'))
    EXECUTE FUNCTION check_intake_update();

-- Intake asks for a merchant's refund, and for the void that goes with a returned claim.
CREATE FUNCTION check_intake_signal() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF NOT (NEW.kind = 'refund' AND NEW.sender ~ '^mer_[0-9a-f]+$'
            AND EXISTS (SELECT FROM settlements WHERE id = NEW.saga_id)
            OR NEW.kind = 'void' AND NEW.sender = 'a returned claim'
            AND EXISTS (SELECT FROM payouts WHERE id = NEW.saga_id AND merchant_id IS NOT NULL)
    ) THEN
        RAISE check_violation USING MESSAGE = format('this role may not send that %s', NEW.kind);
    END IF;
    -- One that never came due would stop its payout for good.
    NEW.due_at := least(NEW.due_at, now());
    RETURN NEW;
END
$$;
CREATE TRIGGER intake_signal BEFORE INSERT ON signals FOR EACH ROW
    WHEN (has_table_privilege('settlements'::regclass, 'INSERT')
          AND NOT has_table_privilege('settlements'::regclass, 'UPDATE'))
    EXECUTE FUNCTION check_intake_signal();

-- Intake journals what merchants and it itself do, and never under an operator's name.
CREATE FUNCTION refuse_sender() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE check_violation USING MESSAGE = format('this role may not journal as %s', NEW.sender);
END
$$;
CREATE TRIGGER intake_sender BEFORE INSERT ON journal FOR EACH ROW
    WHEN (NEW.sender !~ '^(mer_[0-9a-f]+|the gateway|a returned claim|self-registration)$'
          AND has_table_privilege('settlements'::regclass, 'INSERT')
          AND NOT has_table_privilege('settlements'::regclass, 'UPDATE'))
    EXECUTE FUNCTION refuse_sender();

-- Self-registration makes a key together with its merchant, and never one for another.
CREATE FUNCTION check_first_key() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM merchants
                   WHERE id = NEW.merchant_id AND xmin = xid(pg_current_xact_id())) THEN
        RAISE check_violation USING MESSAGE = 'this role may only make the key of a new merchant';
    END IF;
    RETURN NEW;
END
$$;
CREATE TRIGGER first_key BEFORE INSERT ON api_keys FOR EACH ROW
    WHEN (NOT has_table_privilege('api_keys'::regclass, 'DELETE')) EXECUTE FUNCTION check_first_key();

-- Else the caller's own search path, or a temporary table, would choose what these functions read.
DO $$
DECLARE
    name text;
BEGIN
    FOREACH name IN ARRAY ARRAY['check_intake_insert', 'check_intake_update', 'check_intake_signal',
                                'check_first_key', 'check_trimming', 'is_unsigned'] LOOP
        EXECUTE format('ALTER FUNCTION %I SET search_path = %I, pg_temp', name, current_schema());
    END LOOP;
END
$$;
