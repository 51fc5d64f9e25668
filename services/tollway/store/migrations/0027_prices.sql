-- What each network's own coin cost, in millionths of a dollar. A price holds until the next row.
CREATE TABLE coin_prices (
    network text,
    at      timestamptz DEFAULT clock_timestamp(),
    price   bigint NOT NULL CHECK (price > 0),
    PRIMARY KEY (network, at)
);
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON coin_prices
    FOR EACH STATEMENT EXECUTE FUNCTION refuse_change();

-- What each step last cost on each network, in millionths of a dollar.
CREATE TABLE step_costs (
    network    text PRIMARY KEY,
    pull       bigint NOT NULL,
    transfer   bigint NOT NULL,
    burn       bigint NOT NULL,
    mint       bigint NOT NULL,
    fast_mint  bigint NOT NULL,
    rent       bigint NOT NULL,
    expires_at timestamptz NOT NULL
);

-- Null for the installation's prices. Self-registration cannot choose others.
ALTER TABLE merchants ADD COLUMN prices jsonb;
CREATE TRIGGER own_prices BEFORE INSERT ON merchants FOR EACH ROW
    WHEN (NEW.prices IS NOT NULL AND NOT has_table_privilege('merchants'::regclass, 'UPDATE'))
    EXECUTE FUNCTION refuse_update();

-- The part of `payout_fee` that is rent, and whether the wallet then had no token account.
ALTER TABLE settlements ADD COLUMN rent bigint, ADD COLUMN lacked_account boolean;
-- How many openings of a token account its fee pays for. Null where rent was not charged.
ALTER TABLE payouts ADD COLUMN rents integer;
CREATE INDEX payouts_with_rent ON payouts (merchant_id) WHERE rents > 0;
-- The wallet whose token account the transaction opened, at our cost.
ALTER TABLE attempts ADD COLUMN opened_for text;
CREATE INDEX attempts_that_opened ON attempts (opened_for) WHERE opened_for IS NOT NULL;
