-- What of a payout is in a block, final or not. Only `departure` and `arrival` reach the books.
ALTER TABLE payouts ADD included jsonb;
