-- Apart from api_keys, where a gateway that knows no scopes would take each for a full key.
CREATE TABLE scoped_keys (
    sha256      bytea PRIMARY KEY,
    merchant_id text COLLATE "C" NOT NULL REFERENCES merchants,
    scopes      text[] NOT NULL CHECK (cardinality(scopes) > 0),
    created_at  timestamptz NOT NULL DEFAULT now(),
    expires_at  timestamptz
);
CREATE INDEX ON scoped_keys (merchant_id);

CREATE INDEX settlements_by_external_id ON settlements (external_id, created_at, id)
    WHERE external_id IS NOT NULL;
