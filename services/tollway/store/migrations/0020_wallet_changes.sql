-- Those that are pending. One that ends is deleted, and the journal keeps it. So a login that may
-- only read and delete can cancel a change, and cannot make, approve or hasten one.
CREATE TABLE wallet_changes (
    id               text COLLATE "C" PRIMARY KEY,
    merchant_id      text COLLATE "C" NOT NULL UNIQUE REFERENCES merchants,
    old_wallet       text NOT NULL,
    old_network      text NOT NULL,
    wallet           text NOT NULL,
    network          text NOT NULL,
    requested_by     text NOT NULL,
    requested_at     timestamptz NOT NULL,
    due_at           timestamptz NOT NULL,
    approvals_needed integer NOT NULL CHECK (approvals_needed >= 0),
    approved_by      text[] NOT NULL,
    token_hashes     text[] NOT NULL,
    cancel_token     text COLLATE "C" NOT NULL UNIQUE,
    check_at         timestamptz NOT NULL,
    problem          text NOT NULL
);

-- Set on the hidden copy of an endpoint as it was before an edit. It gets only wallet notices.
ALTER TABLE webhook_endpoints ADD kept_until timestamptz;
