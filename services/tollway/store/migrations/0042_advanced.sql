-- So that listing what is settled passes over the pulls that only wait for finality. A payment
-- that is not advanced never has an entry.
CREATE INDEX settlements_advanced ON settlements (state)
    WHERE advance_id IS NOT NULL AND payout_id IS NULL;
