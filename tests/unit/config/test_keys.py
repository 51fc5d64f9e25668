"""Gas keys, in the forms in which each family's tools write them."""

import json

import pytest
from solders.keypair import Keypair

from tollway.chains.solana.keys import parse_key
from tollway.config.load import settings_from
from tollway.config.secrets import keys_of
from tollway.devnet.chains import BASE, SOLANA

PAIRS = [Keypair.from_seed(bytes([n]) * 32) for n in (1, 2)]
ARRAYS = [list(bytes(pair)) for pair in PAIRS]
FILES = [json.dumps(array, separators=(",", ":")) for array in ARRAYS]


@pytest.fixture
def gas_keys(monkeypatch):
    def read(network, secret):
        monkeypatch.setenv("GAS_KEYS", secret)
        table = {"rpcUrls": "env:NODE", "treasury": "t", "gasAddresses": "g"}
        networks = {network: table | {"gasKeys": "env:GAS_KEYS"}}
        servers = {"database": {"url": "env:DATABASE"}, "nats": {"urls": "env:NATS"}}
        settings = settings_from(servers | {"networks": networks})
        return keys_of(settings.networks[network], treasury=False).gas

    return read


@pytest.mark.parametrize(
    "secret",
    [
        "".join(FILES),
        ",".join(FILES),
        "\r\n".join(FILES),
        json.dumps(ARRAYS, indent=2),
        f"{FILES[0]}, {PAIRS[1]}",
        json.dumps([str(pair) for pair in PAIRS]),
    ],
    ids=["concatenated", "commas", "lines", "one array", "with base58", "strings"],
)
def test_solana_gas_keys_may_be_keygen_arrays(gas_keys, secret):
    assert [parse_key(key) for key in gas_keys(SOLANA, secret)] == PAIRS
    assert [parse_key(key) for key in gas_keys(SOLANA, FILES[0])] == PAIRS[:1]


@pytest.mark.parametrize("secret", ["0xab,\n cd", '["0xab", "cd"]', "'0xab' 'cd'", "[0xab, cd]"])
def test_quotes_and_brackets_are_no_part_of_a_key(gas_keys, secret):
    assert gas_keys(BASE, secret) == ("0xab", "cd")
