-- What the services have last measured, for those who may not wait for a chain, Iris or NATS.
-- Nothing that moves money reads it.
CREATE TABLE readings (
    kind    text NOT NULL,
    -- A process, or a network.
    subject text NOT NULL,
    at      timestamptz NOT NULL,
    body    text NOT NULL CHECK (octet_length(body) <= 262144),
    PRIMARY KEY (kind, subject)
);
