-- Merchants that let their resources be listed.
CREATE TABLE discoverable_merchants (
    merchant_id text COLLATE "C" PRIMARY KEY REFERENCES merchants,
    since       timestamptz NOT NULL DEFAULT now()
);

CREATE TABLE listings (
    merchant_id text COLLATE "C" REFERENCES discoverable_merchants ON DELETE CASCADE,
    -- A digest of the resource's address, its method or tool, and the x402 version.
    key         text COLLATE "C",
    listing     jsonb NOT NULL,
    -- By network: the requirements that were last paid there.
    accepts     jsonb NOT NULL,
    words       text NOT NULL,
    updated_at  timestamptz NOT NULL,
    PRIMARY KEY (merchant_id, key)
);

-- Signs MPP challenges, so that any replica knows one that another made. It can move no money.
CREATE TABLE challenge_secret (
    only_row boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    secret   bytea NOT NULL DEFAULT uuid_send(gen_random_uuid()) || uuid_send(gen_random_uuid())
);
INSERT INTO challenge_secret DEFAULT VALUES;
