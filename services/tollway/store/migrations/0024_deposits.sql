-- The event of the deposit that a payout sends back.
ALTER TABLE payouts ADD deposit text COLLATE "C";
CREATE UNIQUE INDEX payouts_one_return ON payouts (network, deposit)
    WHERE deposit IS NOT NULL AND state <> 'voided';

ALTER TABLE movements DROP CONSTRAINT movements_booked_as_check,
    ADD CONSTRAINT movements_booked_as_check
    CHECK (booked_as IN ('deposit', 'attributed', 'kept', 'operator', 'recovered', 'stolen'))
    NOT VALID;
