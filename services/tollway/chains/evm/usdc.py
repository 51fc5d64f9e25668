"""USDC's functions and events."""

from collections.abc import Iterable
from typing import Final

from eth_abi.abi import encode
from msgspec import Struct

from tollway.chains.evm import abi
from tollway.chains.evm.addresses import from_bytes
from tollway.chains.evm.node import Invocation, Log
from tollway.chains.evm.schemes.exact.authorization import Authorization

TRANSFER: Final = abi.topic("Transfer(address,address,uint256)")
APPROVAL: Final = abi.topic("Approval(address,address,uint256)")
AUTHORIZATION_USED: Final = abi.topic("AuthorizationUsed(address,bytes32)")
AUTHORIZATION_CANCELED: Final = abi.topic("AuthorizationCanceled(address,bytes32)")

UNLIMITED: Final = 2**256 - 1

_PULL: Final = "transferWithAuthorization(address,address,uint256,uint256,uint256,bytes32,{})"


class Moved(Struct, frozen=True):
    """One `Transfer` event."""

    sender: str
    recipient: str
    amount: int
    log: Log


class Usdc(Struct, frozen=True):
    address: str

    def pull(self, authorization: Authorization) -> Invocation:
        """By the cheaper overload where the signature fits it."""
        signature = authorization.signature
        if len(signature) != 65:
            return self.pull_by_bytes(authorization)
        v, r, s = signature[64], signature[:32], signature[32:64]
        signed = authorization.signed_words()
        return self._call(_PULL.format("uint8,bytes32,bytes32"), signed, v, r, s)

    def pull_by_bytes(self, authorization: Authorization) -> Invocation:
        length_and_bytes = encode(["bytes"], [authorization.signature])[32:]
        signed = authorization.signed_words()
        return self._call(_PULL.format("bytes"), signed, len(signed) + 32, length_and_bytes)

    def transfer(self, recipient: str, amount: int) -> Invocation:
        return self._call("transfer(address,uint256)", recipient, amount)

    def approve(self, spender: str) -> Invocation:
        return self._call("approve(address,uint256)", spender, UNLIMITED)

    def allowance(self, owner: str, spender: str) -> Invocation:
        return self._call("allowance(address,address)", owner, spender)

    def balance_of(self, account: str) -> Invocation:
        return self._call("balanceOf(address)", account)

    def is_blacklisted(self, account: str) -> Invocation:
        return self._call("isBlacklisted(address)", account)

    def is_paused(self) -> Invocation:
        return self._call("paused()")

    def is_spent(self, authorization: Authorization) -> Invocation:
        """True once the nonce is used or cancelled."""
        payer, nonce = authorization.payer, authorization.nonce
        return self._call("authorizationState(address,bytes32)", payer, nonce)

    def domain_separator(self) -> Invocation:
        return self._call("DOMAIN_SEPARATOR()")

    def moves(self, logs: Iterable[Log]) -> list[Moved]:
        """Without transfers of nothing, which anyone can make in anyone's name."""
        return [
            Moved(from_bytes(log.topics[1]), from_bytes(log.topics[2]), amount, log)
            for log in logs
            if log.address == self.address
            and log.topics[:1] == (TRANSFER,)
            and (amount := int.from_bytes(log.data))
        ]

    def _call(self, signature: str, *arguments: abi.Word) -> Invocation:
        return Invocation(self.address, abi.calldata(signature, *arguments))
