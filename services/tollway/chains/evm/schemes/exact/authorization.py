"""An x402 `exact` payload: an EIP-3009 authorization, and every check on it that is offline."""

from typing import Final, Self

import msgspec
from eth_hash.auto import keccak

from tollway.chains.evm import abi, addresses
from tollway.chains.evm.node import Invocation
from tollway.chains.evm.settings import EvmNetwork
from tollway.messages.calls import Payment

_TYPE: Final = (
    "TransferWithAuthorization(address from,address to,uint256 value,"
    "uint256 validAfter,uint256 validBefore,bytes32 nonce)"
)
_DOMAIN_TYPE: Final = (
    "EIP712Domain(string name,string version,uint256 chainId,address verifyingContract)"
)
_CURVE_ORDER: Final = 0xFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFEBAAEDCE6AF48A03BBFD25E8CD0364141


class Authorization(msgspec.Struct, frozen=True, kw_only=True):
    """What `Payment.authorization` holds on EVM."""

    payer: str
    pay_to: str
    value: int
    valid_after: int
    valid_before: int
    nonce: bytes
    signature: bytes
    # From an ERC-6492 wrapper: the factory call that makes the payer's wallet.
    deployment: Invocation | None = None
    # The payer's own key signed it, and its check passed within the usual gas.
    plain: bool = False

    @classmethod
    def of(cls, payment: Payment) -> Self:
        return msgspec.json.decode(payment.authorization, type=cls)

    def encode(self) -> bytes:
        return msgspec.json.encode(self)

    def signed_words(self) -> bytes:
        return abi.words(
            self.payer, self.pay_to, self.value, self.valid_after, self.valid_before, self.nonce
        )

    def digest(self, domain: bytes) -> bytes:
        return keccak(b"\x19\x01" + domain + keccak(abi.topic(_TYPE) + self.signed_words()))

    def is_signed_by_payer(self, domain: bytes) -> bool:
        """As strict as the token, which refuses a high s and a v of 0 or 1."""
        signature = self.signature
        if len(signature) != 65 or signature[64] not in (27, 28):
            return False
        if int.from_bytes(signature[32:64]) > _CURVE_ORDER // 2:
            return False
        parity = bytes([signature[64] - 27])
        return addresses.recover(self.digest(domain), signature[:64] + parity) == self.payer


def domain_separator(network: EvmNetwork) -> bytes:
    name, version = keccak(network.eip712_name.encode()), keccak(network.eip712_version.encode())
    usdc = addresses.address(network.usdc)
    return keccak(abi.words(abi.topic(_DOMAIN_TYPE), name, version, network.chain_id, usdc))
