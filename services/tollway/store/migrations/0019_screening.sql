-- The hits for which a hold was placed. They outlast it, so that a release sticks.
CREATE TABLE screening_hits (
    subject  text COLLATE "C",
    address  text,
    source   text CHECK (source IN ('list', 'hook')),
    found_at timestamptz NOT NULL,
    PRIMARY KEY (subject, address, source)
);
