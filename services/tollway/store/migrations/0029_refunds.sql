-- What was asked. Once it is funded, a row of `payouts` with the same id sends it.
CREATE TABLE refunds (
    -- Intake chooses it, and it must never be taken for another saga's.
    id              text COLLATE "C" PRIMARY KEY CHECK (id ~ '^ref_\w+$'),
    settlement_id   text COLLATE "C" NOT NULL,
    merchant_id     text COLLATE "C" NOT NULL,
    network         text NOT NULL,
    amount          bigint NOT NULL CHECK (amount > 0),
    -- Its request named no amount, and so asked for all that was left.
    is_rest         boolean NOT NULL,
    reason          text NOT NULL,
    idempotency_key text COLLATE "C",
    sender          text NOT NULL,
    created_at      timestamptz NOT NULL,
    -- When its merchant was first found to be owed too little.
    short_at        timestamptz,
    funded_at       timestamptz,
    cancelled_at    timestamptz,
    cancel_reason   text NOT NULL DEFAULT '',
    UNIQUE (merchant_id, idempotency_key)
);
CREATE INDEX refunds_of_settlement ON refunds (settlement_id);
CREATE INDEX refunds_by_time ON refunds (created_at, id);
CREATE INDEX refunds_by_merchant ON refunds (merchant_id, created_at, id);
CREATE INDEX refunds_waiting ON refunds (merchant_id, network, created_at)
    WHERE funded_at IS NULL AND cancelled_at IS NULL;

-- What a merchant is owed that belongs to none of its payments any more. Refunds are paid from it.
CREATE TABLE reserves (
    merchant_id text COLLATE "C" REFERENCES merchants,
    network     text,
    -- What the merchant wants kept back from its sales.
    target      bigint NOT NULL DEFAULT 0 CHECK (target >= 0),
    balance     bigint NOT NULL DEFAULT 0 CHECK (balance >= 0),
    PRIMARY KEY (merchant_id, network)
);
CREATE INDEX reserves_off_target ON reserves (merchant_id, network) WHERE balance <> target;

CREATE INDEX settlements_withheld_from ON settlements (merchant_id, network)
    WHERE state = 'accruing' AND withheld > 0;
CREATE INDEX settlements_in_reserve ON settlements (merchant_id, network, pulled_at, id)
    WHERE withheld > 0;
CREATE INDEX payouts_with_reserve ON payouts (merchant_id, network)
    WHERE withheld + from_reserve > 0;

-- Here, so that no way of voiding a payout can forget it.
CREATE FUNCTION return_to_reserve() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    UPDATE refunds SET cancelled_at = now() WHERE id = NEW.id;
    UPDATE reserves SET balance = balance + NEW.from_reserve
    WHERE merchant_id = NEW.merchant_id AND network = NEW.network;
    RETURN NULL;
END
$$;
CREATE TRIGGER return_to_reserve AFTER UPDATE OF state ON payouts FOR EACH ROW
    WHEN (NEW.state = 'voided' AND OLD.state <> 'voided'
          AND (NEW.from_reserve > 0 OR NEW.purpose = 'refund'))
    EXECUTE FUNCTION return_to_reserve();

-- A gateway cancels only what waits. A funded refund ends by the void of its transfer.
CREATE TRIGGER only_waiting BEFORE UPDATE ON refunds FOR EACH ROW
    WHEN ((OLD.funded_at IS NOT NULL OR OLD.cancelled_at IS NOT NULL)
          AND NOT has_column_privilege('refunds'::regclass, 'funded_at', 'UPDATE'))
    EXECUTE FUNCTION refuse_update();

-- Intake could store a direct payment to any address, and would have a merchant pay for its refund.
CREATE FUNCTION check_intake_refund() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM settlements s JOIN merchants m ON m.id = s.merchant_id
                   WHERE s.id = NEW.settlement_id AND m.id = NEW.sender AND (NOT direct
                       OR (s.network, payment->>'pay_to') = (m.network, m.wallet))) THEN
        RAISE check_violation USING MESSAGE = 'this role may not ask for that refund';
    END IF;
    RETURN NEW;
END
$$;
CREATE TRIGGER intake_refund BEFORE INSERT ON refunds FOR EACH ROW
    WHEN (has_table_privilege('settlements'::regclass, 'INSERT')
          AND NOT has_table_privilege('settlements'::regclass, 'UPDATE'))
    EXECUTE FUNCTION check_intake_refund();

-- A payment that is no longer whole never goes back whole, whoever asks.
CREATE FUNCTION check_whole() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF OLD.withheld > 0
       OR EXISTS (SELECT FROM refunds WHERE settlement_id = OLD.id
                    AND funded_at IS NOT NULL AND cancelled_at IS NULL)
       -- An older snapshot would miss a refund that was funded before the lock was ours.
       OR OLD.version >= 3 AND current_setting('transaction_isolation') <> 'read committed'
    THEN
        RAISE check_violation USING MESSAGE = format('%s cannot be refunded whole', OLD.id);
    END IF;
    RETURN NEW;
END
$$;
CREATE TRIGGER only_whole BEFORE UPDATE OF state ON settlements FOR EACH ROW
    WHEN (NEW.state IN ('unclaimed', 'refunding') AND OLD.state IN ('accruing', 'in_payout'))
    EXECUTE FUNCTION check_whole();

-- Intake also asks, for a merchant, to cancel one of its refunds.
CREATE OR REPLACE FUNCTION check_intake_signal() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF NOT (NEW.kind = 'refund' AND NEW.sender ~ '^mer_[0-9a-f]+$'
            AND EXISTS (SELECT FROM settlements WHERE id = NEW.saga_id)
            OR NEW.kind = 'void' AND NEW.sender = 'a returned claim'
            AND EXISTS (SELECT FROM payouts WHERE id = NEW.saga_id AND merchant_id IS NOT NULL)
            OR NEW.kind = 'cancel'
            AND EXISTS (SELECT FROM payouts
                        WHERE id = NEW.saga_id AND purpose = 'refund' AND merchant_id = NEW.sender)
    ) THEN
        RAISE check_violation USING MESSAGE = format('this role may not send that %s', NEW.kind);
    END IF;
    -- One that never came due would stop its payout for good.
    NEW.due_at := least(NEW.due_at, now());
    RETURN NEW;
END
$$;

-- Else the caller's own search path, or a temporary table, would choose what these functions read.
DO $$
DECLARE
    name text;
BEGIN
    FOREACH name IN ARRAY ARRAY['check_intake_refund', 'check_whole', 'check_intake_signal'] LOOP
        EXECUTE format('ALTER FUNCTION %I SET search_path = %I, pg_temp', name, current_schema());
    END LOOP;
END
$$;

-- Apart from `types`, where a release would meet names that it cannot read.
ALTER TABLE webhook_endpoints ADD refund_types text[];
