"""The CCTP V2 burn message, which is the same bytes on every chain."""

import struct
from base64 import b32decode
from typing import Any, Final, Self

import msgspec

from tollway.messages.calls import Burn, MintTarget

FAST: Final = 1000
STANDARD: Final = 2000

_LAYOUT: Final = struct.Struct(">III32s32s32s32sII" + "I32s32s32s32s32s32s32s")
_UINT256: Final = frozenset({"amount", "max_fee", "fee_executed", "expiration_block"})


class Message(msgspec.Struct, frozen=True, kw_only=True):
    """Fields in wire order. Amounts have six decimals whatever the chain."""

    version: int = 1
    source_domain: int
    destination_domain: int
    nonce: bytes = bytes(32)
    sender: bytes
    recipient: bytes
    destination_caller: bytes
    min_finality_threshold: int
    finality_threshold_executed: int = 0
    body_version: int = 1
    burn_token: bytes
    mint_recipient: bytes
    amount: int
    message_sender: bytes
    max_fee: int
    fee_executed: int = 0
    expiration_block: int = 0
    hook: bytes = b""

    @classmethod
    def decode(cls, data: bytes) -> Self:
        if len(data) < _LAYOUT.size:
            raise ValueError(f"a burn message has at least {_LAYOUT.size} bytes, not {len(data)}")
        values = (*_LAYOUT.unpack_from(data), data[_LAYOUT.size :])
        fields: dict[str, Any] = dict(zip(cls.__struct_fields__, values, strict=True))
        for name in _UINT256:
            fields[name] = int.from_bytes(fields[name])
        return cls(**fields)

    def encode(self) -> bytes:
        *fixed, hook = (
            value.to_bytes(32) if name in _UINT256 else value
            for name, value in msgspec.structs.asdict(self).items()
        )
        return _LAYOUT.pack(*fixed) + bytes(hook)

    def as_sent(self) -> Self:
        """The message as the burn emitted it, without the fields that the attester fills in."""
        return msgspec.structs.replace(
            self, nonce=bytes(32), finality_threshold_executed=0, fee_executed=0, expiration_block=0
        )

    def attests(self, sent: "Message") -> bool:
        """Whether minting this delivers that burn, and nothing else."""
        return self.as_sent() == sent and any(self.nonce) and self.fee_executed <= self.max_fee

    def carries(self, burn: Burn, units_per_millionth: int = 1) -> bool:
        target = MintTarget(
            recipient=self.mint_recipient, caller=self.destination_caller, hook=self.hook
        )
        is_to_target = (self.destination_domain, target) == (burn.destination_domain, burn.target)
        return is_to_target and self.amount * units_per_millionth == burn.amount


def finality_threshold(burn: Burn) -> int:
    return FAST if burn.fast else STANDARD


def forwarded_target(forwarder: str, wallet: str) -> MintTarget:
    """Reaches a Stellar wallet through Circle's forwarder. Any other form loses the money.

    It lives here, free of Stellar's SDK, so that every burner can check it before it burns.
    """
    contract = b32decode(forwarder)[1:33]  # A strkey is a version byte, the id and a checksum.
    strkey = wallet.encode("ascii")
    hook = bytes(24) + struct.pack(">II", 0, len(strkey)) + strkey
    return MintTarget(recipient=contract, caller=contract, hook=hook)
