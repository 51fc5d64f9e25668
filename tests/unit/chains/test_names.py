import json

import pytest

from tests.support.paths import read_vectors
from tests.support.world import ARBITRUM, BASE, SOLANA, STELLAR
from tollway.chains.names import id_of, known_names
from tollway.chains.ports import Refusal
from tollway.config.load import settings_from
from tollway.gateway.protocols import x402

SERVED = {id: known_names()[id] for id in (BASE, ARBITRUM, SOLANA, STELLAR)}


@pytest.mark.parametrize(
    ("text", "id"),
    [
        *((text, BASE) for text in (" Base Sepolia ", "BASE_SEPOLIA", "EIP155:84532", "base")),
        ("arbitrum-sepolia", ARBITRUM),
        (SOLANA.lower(), SOLANA),
        ("Stellar", STELLAR),
        *((text, None) for text in ("", " - ", "sepolia", "eip155:8453", "Arbitrum One")),
    ],
)
def test_a_network_goes_by_its_id_its_name_or_a_first_word(text, id):
    assert id_of(text, SERVED) == id


def test_a_whole_name_comes_first_and_a_shared_word_names_nothing():
    assert (id_of("base", known_names()), id_of("arbitrum", known_names())) == ("eip155:8453", None)
    for id, names in known_names().items():
        assert {id_of(text, known_names()) for text in (id, *names) if text} == {id}


def test_a_payment_on_a_mainnet_is_never_taken_for_one_on_its_testnet():
    node = {"rpcUrls": "env:NODE", "treasury": "t", "gasAddresses": "g"}
    servers = {"database": {"url": "env:DATABASE"}, "nats": {"urls": "env:NATS"}}
    networks = settings_from(servers | {"networks": {BASE: node}}).networks
    [body] = [c["body"] for c in read_vectors("x402-wire")["cases"] if c["name"] == "v1-python"]
    request = x402.read_request(json.dumps(body).replace("base-sepolia", "base").encode())
    with pytest.raises(Refusal, match="not served"):
        x402.network_of(request, networks)
