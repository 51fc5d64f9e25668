"""What the rest of the EVM adapter needs from a payment scheme."""

from collections.abc import Callable, Mapping
from typing import Any, Final, Protocol

from msgspec import Struct

from tollway.chains.evm.node import Invocation, Log
from tollway.chains.evm.settings import EvmNetwork
from tollway.chains.evm.usdc import Moved, Usdc
from tollway.chains.ports import Offer, Refusal, Terms

# The journal keeps amounts in 64 bits.
MAX_AMOUNT: Final = 2**63 - 1
# For the token's own transfer by signature.
USUAL_PULL_GAS: Final = 130_000


class SpentQuery(Struct, frozen=True, kw_only=True):
    """How to learn whether something that works only once is spent, and in which transaction."""

    # It is spent if the answer to this call has a bit of `mask` set.
    state: Invocation
    mask: int = 2**256 - 1
    # For `eth_getLogs`. `is_event` recognises the same log in a receipt.
    filter: dict[str, Any] = {}
    is_event: Callable[[Log], bool] = lambda _: False
    # Instead, where no log names it: bytes in the calldata of any transaction that can prove it.
    in_calldata: bytes = b""


class Permit(Struct, frozen=True, kw_only=True):
    """An EIP-2612 permit. It sets an allowance to `value`, if `nonce` is the payer's next."""

    value: int
    nonce: int
    deadline: int
    signature: bytes


class Draw(Struct, frozen=True, kw_only=True):
    """What a pull takes from the allowance that its payer has given to `spender`."""

    spender: str
    recipient: str
    amount: int
    permit: Permit | None
    # Gives the bytes for `Payment.authorization` of the same pull without its permit.
    without_permit: Callable[[], bytes]


class RefusalCodes(Struct, frozen=True, kw_only=True):
    """A scheme's codes for the three refusals that the adapter acts on."""

    early: str
    expired: str
    spent: str


class SchemeParser(Protocol):
    def parse(self, payload: Mapping[str, Any], terms: Terms) -> Offer:
        """As `Verifier.parse`. The scheme fills `Payment.authorization` with JSON of its own."""


class EvmScheme(Protocol):
    """One stored payment, decoded by the scheme under which it was signed. No I/O."""

    @property
    def codes(self) -> RefusalCodes: ...

    @property
    def payer(self) -> str: ...

    @property
    def deployment(self) -> Invocation | None:
        """The factory call that makes the payer's wallet, if the signature came with one."""

    @property
    def plain(self) -> bool:
        """Whether the payer's own key signed it, and its dry run passed within the usual gas."""

    @property
    def validity(self) -> range:
        """The Unix seconds in which to send the pull. No block from `stop` on can take it."""

    @property
    def usual_gas(self) -> int:
        """The gas limit of its pull, unless a dry run shows that it needs more."""

    @property
    def sender(self) -> str | None:
        """The only gas key that may send the pull. None if any may."""

    @property
    def draw(self) -> Draw | None:
        """None if the pull needs no allowance."""

    def encode_checked(self, plain: bool) -> bytes:
        """The bytes for `Payment.authorization`, with `plain` set."""

    def digest_and_signature(self, network: EvmNetwork) -> tuple[bytes, bytes]:
        """What a smart wallet is asked to accept under ERC-1271."""

    def invocation(self, usdc: Usdc) -> Invocation:
        """The call that makes the pull."""

    def refusal(self, reason: str) -> Refusal:
        """What that call's revert with this text means."""

    def spent_query(self, usdc: Usdc) -> SpentQuery:
        """How to find out that anyone has used or cancelled the payment."""

    def transfer_in(
        self, usdc: Usdc, logs: tuple[Log, ...], sent: Invocation | None = None
    ) -> Moved | None:
        """The transfer among one receipt's logs that this very payment made, if any.

        `sent` is the transaction's call. Only a scheme whose query has `in_calldata` gets it.
        """
