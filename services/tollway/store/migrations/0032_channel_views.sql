CREATE INDEX channels_by_payer ON channels (lower(config->>'payer'), created_at, id);
CREATE INDEX channels_withdrawing ON channels (created_at, id)
    WHERE (state->>'withdrawal_started')::bigint > 0;

-- Apart from `types`, where a release would meet names that it cannot read.
ALTER TABLE webhook_endpoints ADD channel_types text[];

-- A call that is begun again gets a new `created_at`, and so is trimmed again.
ALTER TABLE channel_calls ADD trimmed_at timestamptz;
CREATE INDEX channel_calls_untrimmed ON channel_calls (created_at)
    WHERE due_at IS NULL AND (trimmed_at > created_at) IS NOT TRUE;

-- A claim's two postings leave the treasury as it was, so no month may end between them.
CREATE FUNCTION date_as_pull() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NEW.at := least(NEW.at, (SELECT after_closed_months(at) FROM ledger
                             WHERE reference = NEW.reference AND kind = 'pull'));
    RETURN NEW;
END
$$;
CREATE TRIGGER dated_as_pull BEFORE INSERT ON ledger FOR EACH ROW WHEN (NEW.kind = 'unswept')
    EXECUTE FUNCTION date_as_pull();
