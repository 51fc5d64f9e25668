-- The settings say which gas keys may be used. One without a row here is in use.
CREATE TABLE gas_keys (
    network        text,
    address        text,
    -- Whether the settings had it when a recorder last started.
    is_listed      boolean NOT NULL DEFAULT true,
    -- Set once it is retired: until then a buyer may still name it.
    accepted_until timestamptz,
    PRIMARY KEY (network, address)
);
