-- A gateway decides from a copy that is a second old, and its insert can be held up for longer.
-- Standings change, and a treasury closes, only under this lock, so no payment slips in after.
CREATE FUNCTION skip_payment_to_replaced_treasury() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock_shared(hashtext('standings'), hashtext(NEW.network));
    IF EXISTS (
        SELECT FROM treasury_standings
        WHERE network = NEW.network AND lower(address) = lower(NEW.payment->>'pay_to')
          AND standing <> 'current'
          AND (standing = 'leaked' OR closed_at IS NOT NULL OR accepted_until <= clock_timestamp())
    ) THEN
        RETURN NULL;
    END IF;
    RETURN NEW;
END
$$;
CREATE TRIGGER skip_payment_to_replaced_treasury BEFORE INSERT ON settlements FOR EACH ROW
    WHEN (NEW.state = 'new') EXECUTE FUNCTION skip_payment_to_replaced_treasury();
