"""An EIP-3009 authorization: what the payer signed, its call, revert texts and events."""

from typing import ClassVar, Final, Self

import msgspec
from eth_abi.abi import encode

from tollway.chains.evm import abi, errors
from tollway.chains.evm.hashing import keccak
from tollway.chains.evm.node import Invocation, Log
from tollway.chains.evm.schemes import eip3009
from tollway.chains.evm.schemes.ports import USUAL_PULL_GAS, RefusalCodes, SpentQuery
from tollway.chains.evm.settings import EvmNetwork
from tollway.chains.evm.usdc import Moved, Usdc, domain_separator
from tollway.chains.ports import Refusal
from tollway.messages.calls import Payment

AUTHORIZATION_TYPE: Final = (
    b"TransferWithAuthorization(address from,address to,uint256 value,"
    b"uint256 validAfter,uint256 validBefore,bytes32 nonce)"
)

EXPIRED: Final = "invalid_exact_evm_payload_authorization_valid_before"
EARLY: Final = "invalid_exact_evm_payload_authorization_valid_after"
NONCE_USED: Final = "invalid_exact_evm_nonce_already_used"

_REVERTS: Final[errors.Rules] = (
    ("Pausable: paused", errors.PAUSED, True),
    ("account is blacklisted", errors.BLACKLISTED, True),
    ("authorization is not yet valid", EARLY, True),
    ("authorization is expired", EXPIRED, False),
    ("authorization is used or canceled", NONCE_USED, False),
    ("invalid signature", errors.SIGNATURE, False),
    ("transfer amount exceeds balance", errors.BALANCE, False),
    ("", errors.SIMULATION, False),
)
_TYPE_HASH: Final = keccak(AUTHORIZATION_TYPE)
_PULL: Final = "transferWithAuthorization(address,address,uint256,uint256,uint256,bytes32,{})"


class Authorization(msgspec.Struct, frozen=True, kw_only=True):
    """The `EvmScheme` of `exact`. Its JSON is what `Payment.authorization` holds."""

    codes: ClassVar = RefusalCodes(early=EARLY, expired=EXPIRED, spent=NONCE_USED)
    usual_gas: ClassVar[int] = USUAL_PULL_GAS
    sender: ClassVar[None] = None
    draw: ClassVar[None] = None

    payer: str
    pay_to: str
    value: int
    valid_after: int
    valid_before: int
    nonce: bytes
    signature: bytes
    # From an ERC-6492 wrapper: the factory call that makes the payer's wallet.
    deployment: Invocation | None = None
    plain: bool = False

    @classmethod
    def of(cls, payment: Payment) -> Self:
        return msgspec.json.decode(payment.authorization, type=cls)

    def encode(self) -> bytes:
        return msgspec.json.encode(self)

    def encode_checked(self, plain: bool) -> bytes:
        return msgspec.structs.replace(self, plain=plain).encode()

    @property
    def validity(self) -> range:
        return range(self.valid_after, self.valid_before)

    def signed_words(self) -> bytes:
        return abi.words(
            self.payer, self.pay_to, self.value, self.valid_after, self.valid_before, self.nonce
        )

    def digest(self, domain: bytes) -> bytes:
        return keccak(b"\x19\x01" + domain + keccak(_TYPE_HASH + self.signed_words()))

    def digest_and_signature(self, network: EvmNetwork) -> tuple[bytes, bytes]:
        return self.digest(domain_separator(network)), self.signature

    def is_signed_by_payer(self, domain: bytes) -> bool:
        return eip3009.is_signed_by(self.payer, self.digest(domain), self.signature)

    def invocation(self, usdc: Usdc) -> Invocation:
        """The pull, through the token's cheaper overload where the signature fits it."""
        if len(self.signature) != 65:
            return self.invocation_by_bytes(usdc)
        v, r, s = self.signature[64], self.signature[:32], self.signature[32:64]
        return usdc.call(_PULL.format("uint8,bytes32,bytes32"), self.signed_words(), v, r, s)

    def invocation_by_bytes(self, usdc: Usdc) -> Invocation:
        signed, length_and_bytes = self.signed_words(), encode(["bytes"], [self.signature])[32:]
        return usdc.call(_PULL.format("bytes"), signed, len(signed) + 32, length_and_bytes)

    @staticmethod
    def refusal(reason: str) -> Refusal:
        return errors.by_rules(_REVERTS, reason)

    def spent_query(self, usdc: Usdc) -> SpentQuery:
        return eip3009.spent_query(usdc, self.payer, self.nonce)

    def transfer_in(
        self, usdc: Usdc, logs: tuple[Log, ...], sent: Invocation | None = None
    ) -> Moved | None:
        return eip3009.transfer_in(usdc, logs, self.payer, self.nonce, self.pay_to, self.value)
