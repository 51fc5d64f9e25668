-- What each treasury's burners last reported. The durations grow only while a burner runs, so a
-- night with everything stopped counts against nothing but `heard_at`.
CREATE TABLE treasury_progress (
    network          text PRIMARY KEY,
    heard_at         timestamptz NOT NULL DEFAULT now(),
    -- Since the guard last read anything, and since it last reached the end of the history.
    guard_seconds    float8 NOT NULL DEFAULT 0,
    behind_seconds   float8 NOT NULL DEFAULT 0,
    checking_seconds float8 NOT NULL DEFAULT 0,
    gas_seconds      float8 NOT NULL DEFAULT 0,
    payouts_seconds  float8 NOT NULL DEFAULT 0,
    -- What last held the guard up, for the operator.
    obstacle         text NOT NULL DEFAULT ''
);
INSERT INTO treasury_progress (network) SELECT network FROM treasuries;
