"""A buyer who pays through Permit2, under `exact` or `upto`."""

import secrets
import time
from collections.abc import Mapping
from typing import Any, Final

from tollway.chains.rpc import JsonRpc
from tollway.devnet.evm import typed_data
from tollway.devnet.evm.calls import Receipt, Transaction, call, send, view
from tollway.devnet.evm.genesis import address_of
from tollway.devnet.evm.scheme_contracts import EXACT_PROXY, PERMIT2, UPTO_PROXY

UNLIMITED: Final = 2**256 - 1
SPONSORING: Final = "eip2612GasSponsoring"
TRANSFER_TYPES: Final = {
    "PermitWitnessTransferFrom": {
        "permitted": "TokenPermissions",
        "spender": "address",
        "nonce": "uint256",
        "deadline": "uint256",
        "witness": "Witness",
    },
    "TokenPermissions": {"token": "address", "amount": "uint256"},
}
EXACT_WITNESS: Final = {"to": "address", "validAfter": "uint256"}
UPTO_WITNESS: Final = {"to": "address", "facilitator": "address", "validAfter": "uint256"}
PERMIT_TYPES: Final = {
    "Permit": {
        "owner": "address",
        "spender": "address",
        "value": "uint256",
        "nonce": "uint256",
        "deadline": "uint256",
    }
}


def sign_payment(
    key: str,
    requirements: Mapping[str, Any],
    *,
    nonce: int | None = None,
    deadline: int | None = None,
    valid_after: int = 0,
) -> dict[str, Any]:
    """The `payload` for the requirements' scheme. Under `upto` their amount is the maximum."""
    is_upto = requirements["scheme"] == "upto"
    sender = {"facilitator": requirements["extra"]["facilitatorAddress"]} if is_upto else {}
    authorization = {
        "from": address_of(key),
        "permitted": {"token": requirements["asset"], "amount": str(requirements["amount"])},
        "spender": UPTO_PROXY if is_upto else EXACT_PROXY,
        "nonce": str(secrets.randbits(256) if nonce is None else nonce),
        "deadline": str(_deadline(requirements, deadline)),
        "witness": {"to": requirements["payTo"], **sender, "validAfter": str(valid_after)},
    }
    return sign_authorization(key, requirements["network"], authorization)


def sign_authorization(key: str, network: str, authorization: Mapping[str, Any]) -> dict[str, Any]:
    """The `payload` for a `permit2Authorization`, whatever it says."""
    chain_id = typed_data.chain_id(network)
    domain = {"name": "Permit2", "chainId": chain_id, "verifyingContract": PERMIT2}
    witness = UPTO_WITNESS if "facilitator" in authorization["witness"] else EXACT_WITNESS
    signature = typed_data.sign(key, domain, TRANSFER_TYPES | {"Witness": witness}, authorization)
    return {"signature": signature, "permit2Authorization": dict(authorization)}


def sign_sponsoring(
    key: str, requirements: Mapping[str, Any], *, nonce: int, deadline: int | None = None
) -> dict[str, Any]:
    """The `extensions` that approve Permit2 for this payment. `nonce` is from `permit_nonce`."""
    info = {
        "from": address_of(key),
        "asset": requirements["asset"],
        "spender": PERMIT2,
        "amount": str(requirements["amount"]),
        "nonce": str(nonce),
        "deadline": str(_deadline(requirements, deadline)),
        "version": "1",
    }
    permit = info | {"owner": info["from"], "value": info["amount"]}
    signature = typed_data.sign(key, typed_data.token_domain(requirements), PERMIT_TYPES, permit)
    return {SPONSORING: {"info": info | {"signature": signature}}}


async def permit_nonce(rpc: JsonRpc, token: str, payer: str) -> int:
    [nonce] = await view(rpc, call(token, "nonces(address)", payer))
    return nonce


async def approve(rpc: JsonRpc, key: str, token: str, amount: int = UNLIMITED) -> Receipt:
    return await send(rpc, key, call(token, "approve(address,uint256)", PERMIT2, amount))


async def invalidate_nonce(rpc: JsonRpc, key: str, nonce: int) -> Receipt:
    word, bit = divmod(nonce, 256)
    invalidate = call(PERMIT2, "invalidateUnorderedNonces(uint256,uint256)", word, 1 << bit)
    return await send(rpc, key, invalidate)


async def is_nonce_used(rpc: JsonRpc, payer: str, nonce: int) -> bool:
    word, bit = divmod(nonce, 256)
    [bitmap] = await view(rpc, call(PERMIT2, "nonceBitmap(address,uint256)", payer, word))
    return bool(bitmap >> bit & 1)


def settle_call(
    payload: Mapping[str, Any],
    *,
    extensions: Mapping[str, Any] | None = None,
    charge: int | None = None,
) -> Transaction:
    """The call that pulls a payment. Only `upto` takes a `charge`, by default its maximum."""
    signed = payload["permit2Authorization"]
    witness, amount = signed["witness"], int(signed["permitted"]["amount"])
    permit = (signed["permitted"]["token"], amount), int(signed["nonce"]), int(signed["deadline"])
    arguments: list[tuple[str, Any]] = [("((address,uint256),uint256,uint256)", permit)]
    if "facilitator" in witness:
        terms = witness["to"], witness["facilitator"], int(witness["validAfter"])
        arguments.append(("uint256", amount if charge is None else charge))
        arguments += [("address", signed["from"]), ("(address,address,uint256)", terms)]
    else:
        arguments.append(("address", signed["from"]))
        arguments.append(("(address,uint256)", (witness["to"], int(witness["validAfter"]))))
    arguments.append(("bytes", payload["signature"]))
    if extensions:
        info = extensions[SPONSORING]["info"]
        rsv = bytes.fromhex(info["signature"][2:])
        approval = int(info["amount"]), int(info["deadline"]), rsv[:32], rsv[32:64], rsv[64]
        arguments.insert(0, ("(uint256,uint256,bytes32,bytes32,uint8)", approval))
    types, values = zip(*arguments, strict=True)
    function = "settleWithPermit" if extensions else "settle"
    return call(signed["spender"], f"{function}({','.join(types)})", *values)


def _deadline(requirements: Mapping[str, Any], chosen: int | None) -> int:
    return int(time.time() + requirements["maxTimeoutSeconds"]) if chosen is None else chosen
