-- Pulls that share a transaction each keep an attempt of their own, with its own ending and its part
-- of the cost. The first holds the slot and the signed bytes. The others count as `replacement`.
ALTER TABLE attempts
    ADD place smallint NOT NULL DEFAULT 0,
    ADD members smallint NOT NULL DEFAULT 1,
    DROP CONSTRAINT attempts_pkey,
    ADD PRIMARY KEY (tx_hash, network, place);

ALTER TABLE gas_ledger
    ADD place smallint NOT NULL DEFAULT 0,
    ADD members smallint NOT NULL DEFAULT 1,
    DROP CONSTRAINT gas_ledger_pkey,
    ADD PRIMARY KEY (tx_hash, network, place);

CREATE OR REPLACE FUNCTION book_gas() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO gas_ledger
    VALUES (NEW.tx_hash, NEW.network, after_closed_months(clock_timestamp()),
            step_of(NEW.effect_key), NEW.signer, NEW.cost, merchant_of(NEW.effect_key),
            NEW.place, NEW.members)
    ON CONFLICT DO NOTHING;
    RETURN NULL;
END
$$;
