-- What CCTP last asked of a burn on each network, as a burner or a gateway read it there.
CREATE TABLE burn_terms (
    network       text PRIMARY KEY,
    burn_limit    bigint NOT NULL,
    min_fee_parts integer NOT NULL
);

-- Null in the rows of a release that knew no minimum fee, where any fee means a fast transfer.
ALTER TABLE payouts ADD COLUMN fast boolean;
