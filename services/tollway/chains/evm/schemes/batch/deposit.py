"""A deposit: an EIP-3009 authorization that only the collector can use, for one channel."""

from typing import ClassVar, Final, Self

import msgspec

from tollway.chains.channel_ports import reason
from tollway.chains.evm import abi, errors
from tollway.chains.evm.hashing import keccak
from tollway.chains.evm.node import Invocation, Log
from tollway.chains.evm.schemes import eip3009
from tollway.chains.evm.schemes.batch import wire
from tollway.chains.evm.schemes.ports import RefusalCodes, SpentQuery
from tollway.chains.evm.settings import EvmNetwork
from tollway.chains.evm.usdc import Moved, Usdc, domain_separator
from tollway.chains.ports import Refusal
from tollway.messages.calls import Payment
from tollway.saga.channels.contract import ChannelConfig

EARLY: Final = reason("payload_authorization_valid_after")
EXPIRED: Final = reason("payload_authorization_valid_before")
SPENT: Final = reason("deposit_transaction_failed")

_REVERTS: Final[errors.Rules] = (
    ("Pausable: paused", errors.PAUSED, True),
    ("account is blacklisted", errors.BLACKLISTED, True),
    ("authorization is not yet valid", EARLY, True),
    ("authorization is expired", EXPIRED, False),
    ("authorization is used or canceled", SPENT, False),
    ("invalid signature", reason("receive_authorization_signature"), False),
    ("transfer amount exceeds balance", reason("insufficient_balance"), False),
    ("", reason("deposit_simulation_failed"), False),
)
_TYPE_HASH: Final = keccak(
    b"ReceiveWithAuthorization(address from,address to,uint256 value,"
    b"uint256 validAfter,uint256 validBefore,bytes32 nonce)"
)


class DepositAuthorization(
    msgspec.Struct, frozen=True, kw_only=True, tag_field="scheme", tag="deposit"
):
    """The `EvmScheme` of a deposit. Its JSON is what `Payment.authorization` holds."""

    codes: ClassVar = RefusalCodes(early=EARLY, expired=EXPIRED, spent=SPENT)
    usual_gas: ClassVar[int] = 200_000
    sender: ClassVar[None] = None
    draw: ClassVar[None] = None

    channel_id: str
    config: ChannelConfig
    value: int
    valid_after: int
    valid_before: int
    salt: bytes
    signature: bytes
    deployment: Invocation | None = None
    plain: bool = False

    @classmethod
    def of(cls, payment: Payment) -> Self:
        return msgspec.json.decode(payment.authorization, type=cls)

    def encode_checked(self, plain: bool) -> bytes:
        return msgspec.json.encode(msgspec.structs.replace(self, plain=plain))

    @property
    def payer(self) -> str:
        return self.config.payer

    @property
    def nonce(self) -> bytes:
        return keccak(wire.id_bytes(self.channel_id) + self.salt)

    @property
    def validity(self) -> range:
        return range(self.valid_after, self.valid_before)

    def digest(self, domain: bytes) -> bytes:
        terms = (self.value, self.valid_after, self.valid_before, self.nonce)
        signed = abi.words(_TYPE_HASH, self.payer, wire.COLLECTOR, *terms)
        return keccak(b"\x19\x01" + domain + keccak(signed))

    def digest_and_signature(self, network: EvmNetwork) -> tuple[bytes, bytes]:
        return self.digest(domain_separator(network)), self.signature

    def invocation(self, usdc: Usdc) -> Invocation:
        head = abi.words(self.valid_after, self.valid_before, self.salt)
        for_collector = abi.words(head, len(head) + 32, wire.dynamic(self.signature))
        return Invocation(wire.CONTRACT, wire.deposit(self.config, self.value, for_collector))

    @staticmethod
    def refusal(reason: str) -> Refusal:
        return errors.by_rules(_REVERTS, reason)

    def spent_query(self, usdc: Usdc) -> SpentQuery:
        return eip3009.spent_query(usdc, self.payer, self.nonce)

    def transfer_in(
        self, usdc: Usdc, logs: tuple[Log, ...], sent: Invocation | None = None
    ) -> Moved | None:
        """The collector takes it only for the channel that the nonce covers."""
        return eip3009.transfer_in(usdc, logs, self.payer, self.nonce, wire.COLLECTOR, self.value)
