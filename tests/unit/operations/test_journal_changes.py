"""How an entry of the journal reads."""

from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from tollway.operations.journal_changes import changes_of
from tollway.operations.journal_search import JournalItem

NETWORKS = {"stellar:testnet": SimpleNamespace(name="Stellar Testnet", decimals=7)}
KEY, OTHER_KEY = {"keyId": "key_1", "scopes": ["all"]}, {"keyId": "key_2", "scopes": ["read"]}


@pytest.mark.parametrize(
    ("before", "after", "changed"),
    [
        (None, None, []),
        ({"name": "5"}, {"name": "5", "keyless": True}, [("keyless", None, "yes")]),
        ({"keys": [KEY, OTHER_KEY]}, {"keys": [OTHER_KEY]}, [("key_1 scopes", "all", None)]),
        (None, {"amount": "15"}, [("amount", None, "15 atomic units")]),
        (
            None,
            {"network": "stellar:testnet", "target": "15000001"},
            [("network", None, "Stellar Testnet"), ("target", None, "1.5000001 USDC")],
        ),
        (
            {"prices": {"pull": "0"}, "dueAt": "2030-01-02T03:04:05.678Z"},
            {"prices": None},
            [("prices pull", "0.00 USDC", None), ("due at", "2030-01-02 03:04:05 UTC", None)],
        ),
    ],
)
def test_what_changed(before, after, changed):
    facts = {"id": "1", "at": datetime.now(UTC), "who": "ada", "action": "did", "subject": "mer_1"}
    told = changes_of(JournalItem(**facts, detail="why", before=before, after=after), NETWORKS)
    assert (told.note, told.changed) == ("why", changed)
