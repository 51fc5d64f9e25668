"""The functions and events of CCTP V2's TokenMessenger and MessageTransmitter."""

from collections.abc import Iterable, Iterator
from typing import Final

from eth_abi.abi import decode, encode
from msgspec import Struct

from tollway.chains.cctp import Message, finality_threshold
from tollway.chains.evm import abi, addresses
from tollway.chains.evm.addresses import Accounts
from tollway.chains.evm.node import Invocation, Log
from tollway.messages.calls import Burn, Mint

MESSAGE_SENT: Final = abi.topic("MessageSent(bytes)")
MESSAGE_RECEIVED: Final = abi.topic("MessageReceived(address,uint32,bytes32,bytes32,uint32,bytes)")
MINT_AND_WITHDRAW: Final = abi.topic("MintAndWithdraw(address,uint256,address,uint256)")

_BURN_TYPES: Final = ("uint256", "uint32", "bytes32", "address", "bytes32", "uint256", "uint32")


class Cctp(Struct, frozen=True):
    accounts: Accounts

    def burn(self, burn: Burn) -> Invocation:
        target = burn.target
        values: tuple[object, ...] = (
            burn.amount,
            burn.destination_domain,
            target.recipient,
            self.accounts.usdc,
            target.caller,
            burn.max_fee,
            finality_threshold(burn),
        )
        if target.hook:
            data = _encode("depositForBurnWithHook", (*_BURN_TYPES, "bytes"), *values, target.hook)
        else:
            data = _encode("depositForBurn", _BURN_TYPES, *values)
        return Invocation(self.accounts.messenger, data)

    def mint(self, mint: Mint) -> Invocation:
        data = _encode("receiveMessage", ("bytes", "bytes"), mint.message, mint.attestation)
        return Invocation(self.accounts.transmitter, data)

    def is_delivered(self, nonce: bytes) -> Invocation:
        return Invocation(self.accounts.transmitter, abi.calldata("usedNonces(bytes32)", nonce))

    def local_minter(self) -> Invocation:
        return Invocation(self.accounts.messenger, abi.calldata("localMinter()"))

    def pauses(self, local_minter: int) -> list[Invocation]:
        """The `paused()` calls of the two contracts that can be paused. The messenger cannot."""
        contracts = (self.accounts.transmitter, addresses.from_bytes(local_minter.to_bytes(32)))
        return [Invocation(contract, abi.calldata("paused()")) for contract in contracts]

    def burn_limit(self, local_minter: int) -> Invocation:
        question = abi.calldata("burnLimitsPerMessage(address)", self.accounts.usdc)
        return Invocation(addresses.from_bytes(local_minter.to_bytes(32)), question)

    def is_denylisted(self, account: str) -> Invocation:
        return Invocation(self.accounts.messenger, abi.calldata("isDenylisted(address)", account))

    def min_fee(self) -> Invocation:
        """Reverts on version 2.0, which has no minimum fee."""
        return Invocation(self.accounts.messenger, abi.calldata("minFee()"))

    def remote_messenger(self, domain: int) -> Invocation:
        question = abi.calldata("remoteTokenMessengers(uint32)", domain)
        return Invocation(self.accounts.messenger, question)

    def local_domain(self) -> Invocation:
        return Invocation(self.accounts.transmitter, abi.calldata("localDomain()"))

    def treasury_burns(self, logs: Iterable[Log]) -> Iterator[tuple[Message, Log]]:
        accounts = self.accounts
        ours = tuple(map(addresses.padded, (accounts.messenger, accounts.usdc, accounts.treasury)))
        for log in logs:
            if log.address != accounts.transmitter or log.topics != (MESSAGE_SENT,):
                continue
            try:
                message = Message.decode(decode(["bytes"], log.data)[0])
            except ValueError:  # The transmitter carries other messages than burns, too.
                continue
            if (message.sender, message.burn_token, message.message_sender) == ours:
                yield message, log

    def is_delivery(self, log: Log, nonce: bytes) -> bool:
        event_and_nonce = log.topics[:1] + log.topics[2:3]
        is_ours = log.address == self.accounts.transmitter
        return is_ours and event_and_nonce == (MESSAGE_RECEIVED, nonce)

    def minted(self, log: Log, wallet: str) -> int | None:
        """The amount that the wallet got after Circle's fee. None unless the log is its mint."""
        topics = (MINT_AND_WITHDRAW, addresses.padded(wallet), addresses.padded(self.accounts.usdc))
        if log.address != self.accounts.messenger or log.topics != topics:
            return None
        return int.from_bytes(log.data[:32])


def _encode(name: str, types: tuple[str, ...], *values: object) -> bytes:
    return abi.selector(f"{name}({','.join(types)})") + encode(types, values)
