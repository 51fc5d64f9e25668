"""A buyer's `batch-settlement` channel, and the payloads that its seller sends for it."""

import secrets
import time
from collections.abc import Sequence
from typing import Any, Final

from eth_hash.auto import keccak
from msgspec import Struct

from tollway.chains.rpc import JsonRpc
from tollway.devnet.evm import channel_calls, typed_data
from tollway.devnet.evm.bodies import request_body
from tollway.devnet.evm.calls import Receipt, call, send, send_as_stranger, view
from tollway.devnet.evm.channel_calls import CONFIG_FIELDS, Json
from tollway.devnet.evm.genesis import address_of
from tollway.devnet.evm.scheme_contracts import CHANNELS, COLLECTOR

DEFAULT_WITHDRAW_DELAY: Final = 900
VOUCHER_TYPES: Final = {"Voucher": {"channelId": "bytes32", "maxClaimableAmount": "uint128"}}
REFUND_TYPES: Final = {"Refund": {"channelId": "bytes32", "nonce": "uint256", "amount": "uint128"}}
CLAIM_TYPES: Final = {
    "ClaimBatch": {"claims": "ClaimEntry[]"},
    "ClaimEntry": {
        "channelId": "bytes32",
        "maxClaimableAmount": "uint128",
        "totalClaimed": "uint128",
    },
}
DEPOSIT_TYPES: Final = {"ReceiveWithAuthorization": typed_data.AUTHORIZATION_FIELDS}


class ChannelState(Struct, frozen=True):
    balance: int
    total_claimed: int
    withdraw_amount: int
    withdraw_requested_at: int
    refund_nonce: int


class Channel:
    """It keeps no running total: each voucher is signed for the total that it is given."""

    def __init__(
        self, key: str, requirements: Json, *, salt: int = 0, payer_authorizer: str | None = None
    ) -> None:
        extra = requirements["extra"]
        self.key, self.requirements, self.payer = key, requirements, address_of(key)
        self.config = {
            "payer": self.payer,
            "payerAuthorizer": payer_authorizer or self.payer,
            "receiver": requirements["payTo"],
            "receiverAuthorizer": extra["receiverAuthorizer"],
            "token": requirements["asset"],
            "withdrawDelay": extra.get("withdrawDelay", DEFAULT_WITHDRAW_DELAY),
            "salt": f"0x{salt:064x}",
        }
        self.id = channel_id(requirements["network"], self.config)
        self._domain = domain(requirements["network"])

    def voucher(self, total: int) -> dict[str, Any]:
        voucher = {"channelId": self.id, "maxClaimableAmount": str(total)}
        voucher["signature"] = typed_data.sign(self.key, self._domain, VOUCHER_TYPES, voucher)
        return {"type": "voucher", "channelConfig": dict(self.config), "voucher": voucher}

    def deposit(
        self, amount: int, total: int | None = None, *, valid_before: int | None = None
    ) -> dict[str, Any]:
        """A deposit or top-up, with a voucher for `total`, by default the price."""
        if valid_before is None:
            valid_before = int(time.time()) + self.requirements["maxTimeoutSeconds"]
        salt = secrets.token_bytes(32)
        window = {"validAfter": "0", "validBefore": str(valid_before)}
        nonce = keccak(bytes.fromhex(self.id[2:]) + salt)
        message = {"from": self.payer, "to": COLLECTOR, "value": amount, "nonce": nonce, **window}
        token = typed_data.token_domain(self.requirements)
        signature = typed_data.sign(self.key, token, DEPOSIT_TYPES, message)
        signed = window | {"salt": "0x" + salt.hex(), "signature": signature}
        return self.voucher(int(self.requirements["amount"]) if total is None else total) | {
            "type": "deposit",
            "deposit": {"amount": str(amount), "authorization": {"erc3009Authorization": signed}},
        }

    def refund(
        self,
        total: int,
        amount: int | None = None,
        *,
        nonce: int = 0,
        claims: Sequence[Json] | None = None,
        authorizer_key: str | None = None,
    ) -> dict[str, Any]:
        """The buyer's request. With `amount` it is what the seller settles, claiming `total`."""
        payload = self.voucher(total) | {"type": "refund"}
        if amount is None:
            return payload
        rows = [self.row(total)] if claims is None else list(claims)
        payload |= {"amount": str(amount), "refundNonce": str(nonce), "claims": rows}
        if authorizer_key:
            payload["refundAuthorizerSignature"] = self.sign_refund(authorizer_key, amount, nonce)
            if rows:
                payload["claimAuthorizerSignature"] = self.sign_claim(authorizer_key, rows)
        return payload

    def row(self, total: int, ceiling: int | None = None) -> dict[str, Any]:
        """A row that claims up to `total` with a voucher for `ceiling`, by default the same."""
        ceiling = total if ceiling is None else ceiling
        return {
            "voucher": {"channel": dict(self.config), "maxClaimableAmount": str(ceiling)},
            "signature": self.voucher(ceiling)["voucher"]["signature"],
            "totalClaimed": str(total),
        }

    def claim(self, *rows: Json, authorizer_key: str | None = None) -> dict[str, Any]:
        """The rows may be those of any channels on this network."""
        payload: dict[str, Any] = {"type": "claim", "claims": list(rows)}
        if authorizer_key:
            payload["claimAuthorizerSignature"] = self.sign_claim(authorizer_key, rows)
        return payload

    def settle(self) -> dict[str, Any]:
        receiver, token = self.config["receiver"], self.config["token"]
        return {"type": "settle", "receiver": receiver, "token": token}

    def body(self, payload: Json, *, charge: int | None = None) -> dict[str, Any]:
        """A seller's manager sends claims and sweeps with no price and an empty `extra`."""
        is_managed = payload["type"] in ("claim", "settle")
        blank = {"amount": "0", "maxTimeoutSeconds": 0, "extra": {}} if is_managed else {}
        return request_body({**self.requirements, **blank}, payload, charge=charge)

    def sign_claim(self, authorizer_key: str, rows: Sequence[Json]) -> str:
        entries = [
            {
                "channelId": channel_id(self.requirements["network"], row["voucher"]["channel"]),
                "maxClaimableAmount": row["voucher"]["maxClaimableAmount"],
                "totalClaimed": row["totalClaimed"],
            }
            for row in rows
        ]
        return typed_data.sign(authorizer_key, self._domain, CLAIM_TYPES, {"claims": entries})

    def sign_refund(self, authorizer_key: str, amount: int, nonce: int) -> str:
        refund = {"channelId": self.id, "nonce": nonce, "amount": amount}
        return typed_data.sign(authorizer_key, self._domain, REFUND_TYPES, refund)

    async def state(self, rpc: JsonRpc) -> ChannelState:
        views = ("channels", "pendingWithdrawals", "refundNonce")
        calls = (call(CHANNELS, f"{name}(bytes32)", self.id) for name in views)
        return ChannelState(*await view(rpc, *calls))

    async def unswept(self, rpc: JsonRpc) -> int:
        """What the receiver has claimed in all its channels, and not yet been sent."""
        receiver, token = self.config["receiver"], self.config["token"]
        claimed, swept = await view(
            rpc, call(CHANNELS, "receivers(address,address)", receiver, token)
        )
        return claimed - swept

    async def deposit_as_stranger(self, rpc: JsonRpc, payload: Json) -> Receipt:
        return await send_as_stranger(rpc, channel_calls.deposit(payload))

    async def claim_as_stranger(self, rpc: JsonRpc, payload: Json) -> Receipt:
        """Needs a payload that the authorizer has signed."""
        claim = channel_calls.claim(payload["claims"], payload["claimAuthorizerSignature"])
        return await send_as_stranger(rpc, claim)

    async def sweep_as_stranger(self, rpc: JsonRpc) -> Receipt:
        sweep = channel_calls.sweep(self.config["receiver"], self.config["token"])
        return await send_as_stranger(rpc, sweep)

    async def initiate_withdraw(self, rpc: JsonRpc, amount: int | None = None) -> Receipt:
        """Asks for `amount`, by default all that is unclaimed."""
        if amount is None:
            state = await self.state(rpc)
            amount = state.balance - state.total_claimed
        return await send(rpc, self.key, channel_calls.initiate_withdraw(self.config, amount))

    async def finalize_withdraw(self, rpc: JsonRpc) -> Receipt:
        return await send(rpc, self.key, channel_calls.finalize_withdraw(self.config))


def domain(network: str) -> dict[str, Any]:
    return {
        "name": "x402 Batch Settlement",
        "version": "1",
        "chainId": typed_data.chain_id(network),
        "verifyingContract": CHANNELS,
    }


def channel_id(network: str, config: Json) -> str:
    return "0x" + typed_data.digest(domain(network), {"ChannelConfig": CONFIG_FIELDS}, config).hex()
