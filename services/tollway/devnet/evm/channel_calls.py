"""Calls to the channel contract, made from what x402's payloads hold."""

from collections.abc import Mapping, Sequence
from typing import Any, Final

from tollway.devnet.evm.calls import Transaction, call, web3
from tollway.devnet.evm.scheme_contracts import CHANNELS, COLLECTOR

CONFIG_FIELDS: Final = {
    "payer": "address",
    "payerAuthorizer": "address",
    "receiver": "address",
    "receiverAuthorizer": "address",
    "token": "address",
    "withdrawDelay": "uint40",
    "salt": "bytes32",
}
CONFIG: Final = f"({','.join(CONFIG_FIELDS.values())})"
ROWS: Final = f"(({CONFIG},uint128),bytes,uint128)[]"

Json = Mapping[str, Any]


def config_tuple(config: Json) -> tuple[Any, ...]:
    return tuple(config[field] for field in CONFIG_FIELDS)


def row_tuple(row: Json) -> tuple[Any, ...]:
    voucher = config_tuple(row["voucher"]["channel"]), int(row["voucher"]["maxClaimableAmount"])
    return voucher, row["signature"], int(row["totalClaimed"])


def deposit(payload: Json, collector: str = COLLECTOR) -> Transaction:
    signed = payload["deposit"]["authorization"]["erc3009Authorization"]
    window = int(signed["validAfter"]), int(signed["validBefore"])
    data = web3().codec.encode(
        ["uint256", "uint256", "bytes32", "bytes"], [*window, signed["salt"], signed["signature"]]
    )
    config, amount = config_tuple(payload["channelConfig"]), int(payload["deposit"]["amount"])
    function = f"deposit({CONFIG},uint128,address,bytes)"
    return call(CHANNELS, function, config, amount, collector, data)


def claim(rows: Sequence[Json], signature: str | None = None) -> Transaction:
    """Without the authorizer's signature, only the receiver or the authorizer may send it."""
    tuples = [row_tuple(row) for row in rows]
    if signature is None:
        return call(CHANNELS, f"claim({ROWS})", tuples)
    return call(CHANNELS, f"claimWithSignature({ROWS},bytes)", tuples, signature)


def sweep(receiver: str, token: str) -> Transaction:
    return call(CHANNELS, "settle(address,address)", receiver, token)


def refund(config: Json, amount: int) -> Transaction:
    return call(CHANNELS, f"refund({CONFIG},uint128)", config_tuple(config), amount)


def signed_refund(config: Json, amount: int, nonce: int, signature: str) -> Transaction:
    function = f"refundWithSignature({CONFIG},uint128,uint256,bytes)"
    return call(CHANNELS, function, config_tuple(config), amount, nonce, signature)


def initiate_withdraw(config: Json, amount: int) -> Transaction:
    return call(CHANNELS, f"initiateWithdraw({CONFIG},uint128)", config_tuple(config), amount)


def finalize_withdraw(config: Json) -> Transaction:
    return call(CHANNELS, f"finalizeWithdraw({CONFIG})", config_tuple(config))


def multicall(*calls: Transaction) -> Transaction:
    return call(CHANNELS, "multicall(bytes[])", [each["data"] for each in calls])
