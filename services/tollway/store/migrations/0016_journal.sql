-- Entries with a sender are the administrative journal. Those of earlier releases are part of it.
ALTER TABLE journal ADD before jsonb, ADD after jsonb;
CREATE INDEX journal_by_time ON journal (at, id) WHERE sender IS NOT NULL;
CREATE INDEX journal_by_subject ON journal (lower(saga_id), at, id) WHERE sender IS NOT NULL;

CREATE TRIGGER append_only BEFORE UPDATE OR DELETE ON journal
    FOR EACH ROW WHEN (OLD.sender IS NOT NULL) EXECUTE FUNCTION refuse_change();
CREATE TRIGGER never_emptied BEFORE TRUNCATE ON journal EXECUTE FUNCTION refuse_change();
