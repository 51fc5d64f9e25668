ALTER TABLE attempts
    -- The treasury's guard found it in a final block.
    ADD seen_final boolean NOT NULL DEFAULT false,
    -- Set while its time is up and no node shows how it ended: what evidence is missing.
    ADD doubt text;

-- Whether another attempt of the slot has ended in a block. Stellar also shows a fee bump under the
-- hash that it wraps, so that one can be both seen and void.
CREATE FUNCTION slot_has_other(a attempts) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT EXISTS (SELECT FROM attempts
                   WHERE effect_key = a.effect_key AND number <> a.number
                     AND signer = a.signer AND slot = a.slot AND ending IN ('landed', 'missed'))
$$;

-- A transaction that landed while the journal calls it void may have been signed again. A trigger,
-- since either fact can come second, and from a replica of any release.
CREATE FUNCTION halt_on_landed_void() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF NOT slot_has_other(NEW) THEN
        INSERT INTO halts (network, tx_hash) VALUES (NEW.network, NEW.tx_hash)
        ON CONFLICT DO NOTHING;
    END IF;
    RETURN NULL;
END
$$;
CREATE TRIGGER halt_on_landed_void AFTER UPDATE OF seen_final, ending ON attempts FOR EACH ROW
    WHEN (NEW.seen_final AND NEW.ending = 'void' AND NEW.effect_key NOT LIKE 'upkeep:%')
    EXECUTE FUNCTION halt_on_landed_void();
