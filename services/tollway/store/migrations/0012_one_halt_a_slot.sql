-- Only one transaction of a slot can land, so a fee bump and the hash that it wraps share a halt.
-- Looking first also keeps the insert from waiting for an operator who is lifting that halt.
CREATE OR REPLACE FUNCTION halt_on_landed_void() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF NOT slot_has_other(NEW) AND NOT EXISTS (
        SELECT FROM attempts JOIN halts USING (network, tx_hash)
        WHERE effect_key = NEW.effect_key
          AND (number = NEW.number OR signer = NEW.signer AND slot = NEW.slot)
    ) THEN
        INSERT INTO halts (network, tx_hash) VALUES (NEW.network, NEW.tx_hash)
        ON CONFLICT DO NOTHING;
    END IF;
    RETURN NULL;
END
$$;
