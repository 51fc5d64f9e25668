-- All that gateways have accepted from each payer. Only its growth over seconds matters, so a crash
-- may empty it.
CREATE UNLOGGED TABLE payer_totals (
    network  text,
    payer    text COLLATE "C",
    accepted numeric(40, 0) NOT NULL,
    -- What the latest statement added.
    added    numeric(40, 0) NOT NULL,
    PRIMARY KEY (network, payer)
);

ALTER TABLE movements ADD COLUMN seen_at timestamptz NOT NULL DEFAULT now();
