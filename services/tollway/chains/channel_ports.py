"""The shape of a chain's payment channels. Docstrings state the contract.

Any coroutine here may raise `Unavailable`, which proves nothing about the chain.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Final, Protocol

from msgspec import Struct

from tollway.chains.ports import BlockId, KeySigner, Offer, Terms
from tollway.messages.calls import Payment, Upkeep
from tollway.saga.channels.calls import ChannelRefund, Claim, ClaimRow, Sweep
from tollway.saga.channels.contract import ChannelConfig, Claimed, Reading, Receivable, Search

SCHEME: Final = "batch-settlement"
# A payload's amounts. They name no payment, so an idempotency key may equal one.
QUANTITY_FIELDS: Final = ("amount", "maxClaimableAmount", "totalClaimed", "refundNonce")


def reason(name: str) -> str:
    """Returns a refusal's code, as x402's SDKs spell it."""
    return f"invalid_batch_settlement_evm_{name}"


class VoucherRequest(Struct, frozen=True, kw_only=True):
    """A buyer's voucher, which meets the seller's terms on paper. Its total is its ceiling."""

    row: ClaimRow
    # Funds the channel first.
    deposit: Offer | None = None


class RefundRequest(Struct, frozen=True, kw_only=True):
    row: ClaimRow
    # None in a buyer's own request, to which its seller has yet to add the amount and the claim.
    refund: ChannelRefund | None


class SweepRequest(Struct, frozen=True):
    receiver: str


ChannelRequest = VoucherRequest | RefundRequest | Claim | SweepRequest


class Authorizers(Protocol):
    """Every merchant's authorizers, from the keys that one process holds."""

    @property
    def public_keys(self) -> Sequence[str]: ...

    def holds(self, merchant_id: str, address: str) -> bool:
        """Whether the address is an authorizer of this merchant."""

    async def sign(self, merchant_id: str, address: str, digest: bytes) -> bytes:
        """Raises `Refusal` unless it `holds` the address for this merchant."""


class ChannelContract(Protocol):
    def parse(self, payload: Mapping[str, Any], terms: Terms) -> ChannelRequest:
        """Every check that needs neither chain nor clock. Raises `Refusal`, and nothing else."""

    def id_of(self, config: ChannelConfig) -> str: ...

    def authorizer(self, public_key: str, merchant_id: str) -> str:
        """The address that signs for the merchant's channels. It needs no secret."""

    async def authorizers(self, keys: Sequence[str | KeySigner]) -> Authorizers:
        """Raises `Misconfigured` for a key that is not one."""

    async def check_voucher(self, row: ClaimRow) -> None:
        """Raises `Refusal` unless the contract would take its signature now."""

    async def check_deposit(self, deposit: Offer, terms: Terms) -> Payment | None:
        """As `Verifier.check`, but None if it is spent: anyone may have submitted it."""

    async def read(self, ids: Collection[str]) -> Reading:
        """The channels in the newest block. A node that lags by minutes is `Unavailable`."""

    async def read_deep(self, newest: Reading) -> Reading:
        """The same channels in the block that is at `answerDepth` when `newest` is the newest."""

    async def receivable(self, receiver: str, *, deep: bool = False) -> Receivable:
        """In the newest block, or with `deep` in the one at `answerDepth`."""

    async def final_height(self) -> int: ...

    async def is_final(self, block: BlockId) -> bool:
        """Whether a final block descends from this one. `Unavailable` if none is as high."""

    async def height_of(self, tx_hash: str) -> int: ...

    async def changed(self) -> set[str]:
        """The ids of anyone's channels that have had an event since the last call. Only a hint."""

    async def final_claims(self, ids: Collection[str], first_height: int) -> Search:
        """The channels' claims in some final blocks from this one on. A node may leave any out."""

    def payment_of(self, config: ChannelConfig, event: Claimed) -> Payment:
        """The claim as a payment, whose pull `Chain.find` proves and no one ever sends."""

    async def upkeep(
        self,
        name: str,
        work: Claim | ChannelRefund | Sweep,
        merchant_id: str,
        authorizers: Authorizers,
    ) -> Upkeep:
        """The call that does the work, with the merchant's authorizers' signatures in it."""
