-- Money that may not leave its treasury. The journal keeps who placed and released each hold.
CREATE TABLE holds (
    -- The ids of merchants, networks, settlements and payouts never look alike.
    subject text COLLATE "C",
    kind    text NOT NULL CHECK (kind IN ('merchant', 'network', 'settlement', 'payout')),
    cause   text CHECK (cause IN ('operator', 'screening')),
    reason  text NOT NULL,
    sender  text NOT NULL,
    since   timestamptz NOT NULL,
    PRIMARY KEY (subject, cause)
);

-- A burner from before holds leaves this false. It can run beside this schema during a deploy, or
-- after a rollback, so the database looks for holds in its place.
ALTER TABLE attempts ADD knows_holds boolean NOT NULL DEFAULT false;

CREATE FUNCTION refuse_held_attempt() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    saga_id text := split_part(NEW.effect_key, ':', 1);
BEGIN
    -- The lock of store/holds.py.
    PERFORM pg_advisory_xact_lock_shared(x'686F6C64'::bigint);
    IF EXISTS (
        SELECT FROM holds, (
            SELECT merchant_id, seller_network FROM payouts WHERE id = saga_id
            UNION ALL SELECT merchant_id, network FROM settlements WHERE id = saga_id) saga
        WHERE subject IN (saga_id, merchant_id, NEW.network, seller_network)
           OR EXISTS (SELECT FROM payout_members
                      WHERE payout_id = saga_id AND settlement_id = subject OFFSET 0)
    ) THEN
        -- Sellers can read a step's last error, so this one does not say why.
        RAISE EXCEPTION 'this burner is older than the database';
    END IF;
    RETURN NEW;
END $$;

CREATE TRIGGER refuse_held BEFORE INSERT ON attempts FOR EACH ROW
    WHEN (NEW.service = 'burner' AND NOT NEW.replacement AND NOT NEW.knows_holds)
    EXECUTE FUNCTION refuse_held_attempt();
