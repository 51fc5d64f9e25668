"""The `[changes]` section: what stands between one administrator and the money."""

from typing import Annotated

from msgspec import Meta, field

from tollway.chains.network import Section


class Changes(Section, frozen=True, kw_only=True):
    # How long a change of a merchant's wallet or network waits, and can be cancelled.
    wallet_delay_seconds: Annotated[float, Meta(ge=0, le=30 * 86400)] = 0
    # Whether it also needs two different admin tokens.
    wallet_needs_approval: bool = False
    # Withdrawals go only to `withdrawal_addresses`. Listing a network there turns this on too.
    limit_withdrawals: bool = False
    # By network.
    withdrawal_addresses: dict[str, tuple[str, ...]] = field(default_factory=dict)

    @property
    def wallets_wait(self) -> bool:
        return self.wallet_delay_seconds > 0 or self.wallet_needs_approval

    @property
    def withdrawals_are_limited(self) -> bool:
        return self.limit_withdrawals or bool(self.withdrawal_addresses)
