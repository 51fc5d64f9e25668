-- The seller's own names for a payment, and the part of it that went into the merchant's reserve.
ALTER TABLE settlements
    ADD external_id text COLLATE "C",
    ADD resource_url text,
    ADD withheld bigint NOT NULL DEFAULT 0,
    ADD CONSTRAINT settlements_withheld CHECK (withheld BETWEEN 0 AND amount) NOT VALID;

-- A payout whose members all went into the reserve sends nothing. A refund has no members.
ALTER TABLE payouts
    ADD withheld bigint NOT NULL DEFAULT 0,
    ADD from_reserve bigint NOT NULL DEFAULT 0,
    DROP CONSTRAINT payouts_amount_check,
    DROP CONSTRAINT payouts_check,
    ADD CONSTRAINT payouts_amounts CHECK (
        least(amount, withheld, from_reserve) >= 0 AND amount + withheld > 0
        AND gross + dust_in + from_reserve = member_fees + payout_fee + amount + dust_out + withheld
    ) NOT VALID;

-- A release inserts whole rows, and so gives NULL for the columns that it does not know.
CREATE FUNCTION withhold_nothing() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NEW.withheld := 0;
    IF TG_TABLE_NAME = 'payouts' THEN
        NEW.from_reserve := 0;
    END IF;
    RETURN NEW;
END
$$;
CREATE TRIGGER withhold_nothing BEFORE INSERT ON payouts FOR EACH ROW
    WHEN (NEW.withheld IS NULL) EXECUTE FUNCTION withhold_nothing();
-- Nor does intake say what is withheld.
CREATE TRIGGER withhold_nothing BEFORE INSERT ON settlements FOR EACH ROW
    WHEN (NEW.withheld IS NULL
          OR NEW.withheld <> 0 AND NOT has_table_privilege('settlements'::regclass, 'UPDATE'))
    EXECUTE FUNCTION withhold_nothing();
