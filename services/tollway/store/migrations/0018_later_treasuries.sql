-- `treasuries` keeps each network's first, since a release reads one row a network there.
CREATE TABLE later_treasuries (
    LIKE treasuries INCLUDING DEFAULTS,
    -- When a burner that holds its key last found nothing left to set up.
    ready_at timestamptz,
    PRIMARY KEY (network, address)
);

-- Without a row here, a network's first treasury is current, and a later one is on standby.
CREATE TABLE treasury_standings (
    network        text,
    address        text,
    standing       text NOT NULL CHECK (standing IN ('current', 'retiring', 'leaked')),
    since          timestamptz NOT NULL DEFAULT now(),
    accepted_until timestamptz,
    -- When a replaced treasury held and expected nothing, and until then what it still does.
    closed_at      timestamptz,
    remaining      text NOT NULL DEFAULT '',
    PRIMARY KEY (network, address)
);
CREATE UNIQUE INDEX one_current_treasury ON treasury_standings (network) WHERE standing = 'current';

-- A treasury's tag is its address, or empty for a network's first. An attempt has none if a gas key
-- alone signed it, or a release.
ALTER TABLE attempts ADD treasury text;
ALTER TABLE halts ADD treasury text NOT NULL DEFAULT '';

-- Set where a transfer belongs to no merchant and is no withdrawal: why it is made, and the address
-- of the treasury that must make it, if not the current one.
ALTER TABLE payouts ADD purpose text, ADD treasury text;
CREATE INDEX payouts_with_purpose ON payouts (network, created_at) WHERE purpose IS NOT NULL;

CREATE OR REPLACE FUNCTION halt_on_landed_void() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF NOT slot_has_other(NEW) AND NOT EXISTS (
        SELECT FROM attempts JOIN halts USING (network, tx_hash)
        WHERE effect_key = NEW.effect_key
          AND (number = NEW.number OR signer = NEW.signer AND slot = NEW.slot)
    ) THEN
        INSERT INTO halts (network, tx_hash, treasury)
        VALUES (NEW.network, NEW.tx_hash, coalesce(NEW.treasury, ''))
        ON CONFLICT DO NOTHING;
    END IF;
    RETURN NULL;
END
$$;

-- A released burner would go on paying from a treasury that has been replaced.
CREATE FUNCTION refuse_released_burner() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock_shared(hashtext('standings'), hashtext(NEW.network));
    IF EXISTS (SELECT FROM treasury_standings WHERE network = NEW.network) THEN
        RAISE EXCEPTION 'the treasury on % has been replaced: upgrade this burner', NEW.network;
    END IF;
    RETURN NEW;
END
$$;
CREATE TRIGGER refuse_released_burner BEFORE INSERT ON attempts FOR EACH ROW
    WHEN (NEW.service = 'burner' AND NEW.treasury IS NULL)
    EXECUTE FUNCTION refuse_released_burner();

-- A role that can open payouts and not advance them is the burner's. It opens only moves, which are
-- signed for no recipient but the current treasury.
CREATE FUNCTION refuse_all_but_moves() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF NOT has_column_privilege(TG_RELID, 'departure', 'UPDATE') AND (
        NEW.purpose = 'move' AND NEW.treasury IS NOT NULL AND NEW.merchant_id IS NULL
        AND NEW.state = 'new' AND NEW.seller_network = NEW.network
    ) IS NOT TRUE THEN
        RAISE insufficient_privilege USING MESSAGE = 'this role may open no payout but a move';
    END IF;
    RETURN NEW;
END
$$;
CREATE TRIGGER refuse_all_but_moves BEFORE INSERT ON payouts
    FOR EACH ROW EXECUTE FUNCTION refuse_all_but_moves();
