"""EIP-1559 transactions: their prices and their bytes."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from typing import Final, Self, TypeVar

import rlp
from msgspec import Struct

from tollway.chains.evm import addresses
from tollway.chains.evm.hashing import keccak
from tollway.chains.evm.node import Delegation, Invocation
from tollway.chains.evm.settings import EvmNetwork

# Nodes take a replacement only if both its cap and its tip are this much higher.
LEAST_BUMP_PERCENT: Final = 10
# Signing takes about 0.1 ms, so other tasks get a turn every few milliseconds.
SIGNATURES_PER_TURN: Final = 25

_TYPE: Final = b"\x02"
_DELEGATION_MAGIC: Final = b"\x05"

_Item = TypeVar("_Item")


class Fees(Struct, frozen=True):
    """A transaction's fee cap and tip, in wei per gas."""

    cap: int
    tip: int

    def under(self, ceiling: int) -> "Fees":
        cap = min(self.cap, ceiling)
        return Fees(cap, min(self.tip, cap))

    def raised(self, percent: int) -> "Fees":
        cap, tip = (fee + max(1, -(-fee * percent // 100)) for fee in (self.cap, self.tip))
        return Fees(cap, tip)

    def replaces(self, old: "Fees") -> bool:
        least = old.raised(LEAST_BUMP_PERCENT)
        return self.cap >= least.cap and self.tip >= least.tip


class Market(Struct, frozen=True):
    base_fee: int
    tip: int

    def bid(self, network: EvmNetwork) -> Fees:
        """The fees for a new transaction."""
        # Twice the base fee outlasts six full blocks, and only what is needed is charged.
        return Fees(2 * self.base_fee + self.tip, self.tip).under(network.max_fee_per_gas_wei)

    def outbids(self, fees: Fees) -> bool:
        return fees.cap < self.base_fee + self.tip or fees.tip < self.tip

    def bump(self, old: Fees, network: EvmNetwork) -> Fees:
        raised, bid = old.raised(network.fee_bump_percent), self.bid(network)
        best = Fees(max(raised.cap, bid.cap), max(raised.tip, bid.tip))
        return best.under(network.max_fee_per_gas_wei)


class Unsigned(Struct, frozen=True, kw_only=True):
    chain_id: int
    nonce: int
    fees: Fees
    gas: int
    call: Invocation

    @classmethod
    def within(cls, raw: bytes) -> Self:
        fields = rlp.decode(raw[1:])
        chain_id, nonce, tip, cap, gas = map(int.from_bytes, fields[:5])
        call = Invocation(addresses.from_bytes(fields[5]), fields[7])
        return cls(chain_id=chain_id, nonce=nonce, fees=Fees(cap, tip), gas=gas, call=call)

    @property
    def most_cost(self) -> int:
        return self.gas * self.fees.cap

    def fields(self) -> list[object]:
        numbers = (self.chain_id, self.nonce, self.fees.tip, self.fees.cap, self.gas)
        to, value, access_list = addresses.to_bytes(self.call.to), b"", ()
        return [*map(_shortest, numbers), to, value, self.call.data, access_list]

    def digest(self) -> bytes:
        """The message that a key signs for this transaction."""
        return keccak(_TYPE + _rlp(self.fields()))

    def with_signature(self, signature: bytes) -> bytes:
        """The signed transaction, as a node takes it."""
        parity_r_s = (signature[64:], signature[:32], signature[32:64])
        return _TYPE + _rlp(self.fields() + [part.lstrip(b"\0") for part in parity_r_s])


async def with_pauses(items: Iterable[_Item]) -> AsyncIterator[_Item]:
    """Yields the items, and lets other tasks run now and then, so a long batch blocks none."""
    for number, item in enumerate(items, 1):
        yield item
        if number % SIGNATURES_PER_TURN == 0:
            await asyncio.sleep(0)


def hash_of(raw: bytes) -> str:
    return "0x" + keccak(raw).hex()


def signer_of(delegation: Delegation) -> str | None:
    chain_id, nonce = _shortest(delegation.chain_id), _shortest(delegation.nonce)
    signed = _rlp([chain_id, addresses.to_bytes(delegation.address), nonce])
    signature = delegation.r.to_bytes(32) + delegation.s.to_bytes(32) + bytes([delegation.y_parity])
    return addresses.recover(keccak(_DELEGATION_MAGIC + signed), signature)


def _shortest(number: int) -> bytes:
    return number.to_bytes(32).lstrip(b"\0")


def _rlp(fields: list[object]) -> bytes:
    return bytes(rlp.encode(fields, infer_serializer=False))
