-- What an operator has paused or denied. The journal keeps who set and lifted each.
CREATE TABLE bars (
    kind    text CHECK (kind IN ('network', 'merchant', 'address')),
    subject text COLLATE "C",
    id      bigint GENERATED ALWAYS AS IDENTITY,
    reason  text NOT NULL,
    sender  text NOT NULL,
    since   timestamptz NOT NULL,
    PRIMARY KEY (kind, subject)
);

-- A token bucket for each merchant with a request rate. A crash only refills them.
CREATE UNLOGGED TABLE request_buckets (
    merchant_id text COLLATE "C" PRIMARY KEY,
    tokens      double precision NOT NULL,
    granted     integer NOT NULL,
    counted_at  timestamptz NOT NULL
);

-- What each merchant with a daily limit has accepted on its latest day, in tenths of a millionth.
CREATE TABLE daily_volumes (
    merchant_id text COLLATE "C" PRIMARY KEY,
    day         timestamptz NOT NULL,
    volume      numeric(40, 0) NOT NULL
);

CREATE INDEX attempts_missed_pulls ON attempts (network, ended_at)
    WHERE ending = 'missed' AND service = 'puller';
