"""Signs EIP-712 messages as a buyer's wallet does."""

from collections.abc import Mapping
from typing import Any, Final

from eth_hash.auto import keccak

from tollway.chains.families import known_networks
from tollway.devnet.evm.calls import web3

# Each struct's fields, in order, with their types.
Types = Mapping[str, Mapping[str, str]]

# EIP-3009.
AUTHORIZATION_FIELDS: Final = {
    "from": "address",
    "to": "address",
    "value": "uint256",
    "validAfter": "uint256",
    "validBefore": "uint256",
    "nonce": "bytes32",
}


def chain_id(network: str) -> int:
    return int(network.removeprefix("eip155:"))


def token_domain(requirements: Mapping[str, Any]) -> dict[str, Any]:
    network, extra = requirements["network"], requirements.get("extra", {})
    return {
        "name": extra.get("name") or known_networks()[network]["eip712Name"],
        "version": extra.get("version", "2"),
        "chainId": chain_id(network),
        "verifyingContract": requirements["asset"],
    }


def digest(domain: Mapping[str, Any], types: Types, message: Mapping[str, Any]) -> bytes:
    # Imported here for the reason that `web3` gives.
    from eth_account.messages import encode_typed_data

    structs = {
        struct: [{"name": name, "type": kind} for name, kind in fields.items()]
        for struct, fields in types.items()
    }
    return keccak(b"\x19" + b"".join(encode_typed_data(dict(domain), structs, dict(message))))


def sign(key: str, domain: Mapping[str, Any], types: Types, message: Mapping[str, Any]) -> str:
    signed = web3().eth.account.unsafe_sign_hash(digest(domain, types, message), key)
    return str(signed.signature.to_0x_hex())
