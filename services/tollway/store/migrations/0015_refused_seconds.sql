-- Time in which payouts were refused, apart from time in which a signed one has not landed.
ALTER TABLE treasury_progress ADD COLUMN refused_seconds float8 NOT NULL DEFAULT 0;
