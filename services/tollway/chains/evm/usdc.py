"""USDC's functions and events."""

from collections.abc import Iterable
from typing import Final

from msgspec import Struct

from tollway.chains.evm import abi
from tollway.chains.evm.addresses import address, from_bytes
from tollway.chains.evm.hashing import keccak
from tollway.chains.evm.node import Invocation, Log
from tollway.chains.evm.settings import EvmNetwork

TRANSFER: Final = abi.topic("Transfer(address,address,uint256)")
APPROVAL: Final = abi.topic("Approval(address,address,uint256)")

UNLIMITED: Final = 2**256 - 1

DOMAIN_TYPE: Final = (
    b"EIP712Domain(string name,string version,uint256 chainId,address verifyingContract)"
)


class Moved(Struct, frozen=True):
    """One `Transfer` event."""

    sender: str
    recipient: str
    amount: int
    log: Log


class Usdc(Struct, frozen=True):
    address: str

    def transfer(self, recipient: str, amount: int) -> Invocation:
        return self.call("transfer(address,uint256)", recipient, amount)

    def approve(self, spender: str) -> Invocation:
        return self.call("approve(address,uint256)", spender, UNLIMITED)

    def allowance(self, owner: str, spender: str) -> Invocation:
        return self.call("allowance(address,address)", owner, spender)

    def permit_nonce(self, owner: str) -> Invocation:
        return self.call("nonces(address)", owner)

    def balance_of(self, account: str) -> Invocation:
        return self.call("balanceOf(address)", account)

    def is_blacklisted(self, account: str) -> Invocation:
        return self.call("isBlacklisted(address)", account)

    def is_paused(self) -> Invocation:
        return self.call("paused()")

    def domain_separator(self) -> Invocation:
        return self.call("DOMAIN_SEPARATOR()")

    def moves(self, logs: Iterable[Log]) -> list[Moved]:
        """The USDC transfers in the logs, but for those of 0: anyone can make them for anyone."""
        return [
            Moved(from_bytes(log.topics[1]), from_bytes(log.topics[2]), amount, log)
            for log in logs
            if log.address == self.address
            and log.topics[:1] == (TRANSFER,)
            and (amount := int.from_bytes(log.data))
        ]

    def call(self, signature: str, *arguments: abi.Word) -> Invocation:
        return Invocation(self.address, abi.calldata(signature, *arguments))


def first_move(moves: Iterable[Moved], sender: str, to: str, amount: int | None) -> Moved | None:
    """The first of the transfers that has this sender, recipient and amount."""
    wanted = (sender, to, amount)
    return next((m for m in moves if (m.sender, m.recipient, m.amount) == wanted), None)


def domain_separator(network: EvmNetwork) -> bytes:
    """The hash of the token's EIP-712 domain, as the settings describe it."""
    name, version = keccak(network.eip712_name.encode()), keccak(network.eip712_version.encode())
    usdc = address(network.usdc)
    return keccak(abi.words(keccak(DOMAIN_TYPE), name, version, network.chain_id, usdc))
