-- An operator resumed the saga's failed step, which has got no further since. It still counts as stuck.
ALTER TABLE settlements ADD retried boolean;
ALTER TABLE payouts ADD retried boolean;
