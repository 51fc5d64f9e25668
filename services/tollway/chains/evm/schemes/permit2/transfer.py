"""A Permit2 transfer: what the payer signed, its call, and how it shows on chain."""

from functools import cache
from typing import ClassVar, Final, Self

import msgspec
from msgspec.structs import replace

from tollway.chains.evm import abi, addresses
from tollway.chains.evm.contracts import PERMIT2
from tollway.chains.evm.hashing import keccak
from tollway.chains.evm.node import Invocation, Log
from tollway.chains.evm.schemes.permit2 import proxies, reasons
from tollway.chains.evm.schemes.ports import Draw, Permit, RefusalCodes, SpentQuery
from tollway.chains.evm.settings import EvmNetwork
from tollway.chains.evm.usdc import Moved, Usdc
from tollway.chains.ports import Refusal
from tollway.messages.calls import Payment

# A quarter above the dearest case, as `USUAL_GAS` is.
GAS: Final = 150_000
GAS_WITH_PERMIT: Final = 220_000

_DOMAIN_TYPE: Final = "EIP712Domain(string name,uint256 chainId,address verifyingContract)"
_PERMISSIONS_TYPE: Final = "TokenPermissions(address token,uint256 amount)"


@cache
def domain_separator(chain_id: int) -> bytes:
    return keccak(abi.words(abi.topic(_DOMAIN_TYPE), keccak(b"Permit2"), chain_id, PERMIT2))


class PermittedTransfer(msgspec.Struct, frozen=True, kw_only=True):
    """The `EvmScheme` of both proxies. It stores no contract's address, so it can call no other."""

    codes: ClassVar = RefusalCodes(
        early=reasons.EARLY, expired=reasons.EXPIRED, spent=reasons.NONCE_USED
    )

    scheme: str = "permit2"
    payer: str
    pay_to: str
    permitted: int
    # What is pulled. Only under `upto` can it be less than what is permitted.
    amount: int
    nonce: int
    valid_after: int
    deadline: int
    # The facilitator that an `upto` payment names.
    sender: str | None = None
    signature: bytes
    permit: Permit | None = None
    deployment: Invocation | None = None
    plain: bool = False

    @classmethod
    def of(cls, payment: Payment) -> Self:
        return msgspec.json.decode(payment.authorization, type=cls)

    def encode(self) -> bytes:
        return msgspec.json.encode(self)

    def encode_checked(self, plain: bool) -> bytes:
        return replace(self, plain=plain).encode()

    @property
    def proxy(self) -> proxies.Proxy:
        return proxies.UPTO if self.sender else proxies.EXACT

    @property
    def validity(self) -> range:
        # A block at the very deadline still takes it.
        return range(self.valid_after, self.deadline + 1)

    @property
    def usual_gas(self) -> int:
        return GAS_WITH_PERMIT if self.permit else GAS

    @property
    def draw(self) -> Draw:
        return Draw(
            spender=PERMIT2,
            recipient=self.pay_to,
            amount=self.amount,
            permit=self.permit,
            without_permit=lambda: replace(self, permit=None).encode(),
        )

    def digest_and_signature(self, network: EvmNetwork) -> tuple[bytes, bytes]:
        proxy, token = self.proxy, addresses.address(network.usdc)
        signed = abi.words(
            proxy.type_hash,
            keccak(abi.words(abi.topic(_PERMISSIONS_TYPE), token, self.permitted)),
            proxy.address,
            self.nonce,
            self.deadline,
            proxy.witness_hash(self._witness()),
        )
        return keccak(
            b"\x19\x01" + domain_separator(network.chain_id) + keccak(signed)
        ), self.signature

    def invocation(self, usdc: Usdc) -> Invocation:
        transfer = abi.words(usdc.address, self.permitted, self.nonce, self.deadline)
        charge = abi.word(self.amount) if self.sender else b""
        arguments = abi.words(transfer, charge, self.payer, self._witness())
        permit = b""
        if self.permit:
            r_and_s, v = self.permit.signature[:64], self.permit.signature[64]
            permit = abi.words(self.permit.value, self.permit.deadline, r_and_s, v)
        return self.proxy.call(permit, arguments, self.signature)

    @staticmethod
    def refusal(reason: str) -> Refusal:
        return reasons.of_revert(reason)

    def spent_query(self, usdc: Usdc) -> SpentQuery:
        word, bit = divmod(self.nonce, 256)
        bitmap = abi.calldata("nonceBitmap(address,uint256)", self.payer, word)
        return SpentQuery(
            state=Invocation(PERMIT2, bitmap), mask=1 << bit, in_calldata=abi.word(self.payer)
        )

    def transfer_in(
        self, usdc: Usdc, logs: tuple[Log, ...], sent: Invocation | None = None
    ) -> Moved | None:
        sale = proxies.Sale(self.payer, self.pay_to, self.amount)
        return self.proxy.transfer_of(usdc, sale, self.nonce, sent, logs) if sent else None

    def _witness(self) -> bytes:
        return abi.words(self.pay_to, self.sender or b"", self.valid_after)


def key_that_signed(digest: bytes, signature: bytes) -> str | None:
    """As Permit2 recovers it: it takes a high s, and the 64 bytes of EIP-2098."""
    if len(signature) == 64:
        parity, s = divmod(int.from_bytes(signature[32:]), 2**255)
        return addresses.recover(digest, signature[:32] + s.to_bytes(32) + bytes([parity]))
    if len(signature) == 65 and signature[64] in (27, 28):
        return addresses.recover(digest, signature[:64] + bytes([signature[64] - 27]))
    return None
