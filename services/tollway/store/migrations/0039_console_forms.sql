-- Each form that a console session has sent, so that a second click repeats its outcome only.
CREATE TABLE console_submissions (
    mac     bytea NOT NULL REFERENCES console_sessions ON DELETE CASCADE,
    -- Of the form's id and all that was typed into it.
    digest  bytea NOT NULL,
    sent_at timestamptz NOT NULL DEFAULT now(),
    -- Null until it has acted. Encrypted under the session's cookie, since it may hold a new key.
    outcome bytea,
    unread  boolean NOT NULL DEFAULT false,
    PRIMARY KEY (mac, digest)
);
