import pytest

from tests.support.paths import read_vectors
from tollway.chains.families import known_networks

VECTORS = read_vectors("networks")["networks"]


@pytest.mark.parametrize("network_id", VECTORS)
def test_the_shipped_table_matches_the_published_values(network_id):
    ours, theirs = known_networks()[network_id], VECTORS[network_id]
    cctp = theirs["cctp"]

    assert ours["usdc"] == theirs["usdc"]["address"]
    assert ours.get("decimals", 6) == theirs["usdc"]["decimals"]
    assert ours["testnet"] == theirs["testnet"]
    assert ours.get("eip712Name") == theirs.get("eip712", {}).get("name")
    assert ours["domain"] == cctp["domain"]
    assert ours["tokenMessenger"] == cctp.get("tokenMessenger", cctp.get("tokenMessengerMinter"))
    assert ours["messageTransmitter"] == cctp["messageTransmitter"]
    assert ours.get("forwarder") == cctp.get("forwarder")
