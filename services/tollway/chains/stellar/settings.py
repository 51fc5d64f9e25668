"""What a Stellar network adds to the common settings."""

from math import ceil
from typing import Annotated, Final

from msgspec import Meta

from tollway.chains.address_forms import without_muxed_id
from tollway.chains.network import Family, Network, Seconds

# A transaction's fee is 32 bits wide, and holds a bid and a resource fee.
Stroops = Annotated[int, Meta(ge=100, le=10**9)]


class StellarNetwork(Network, frozen=True, kw_only=True, tag="stellar"):
    passphrase: str
    usdc_issuer: str
    # How long a signed transaction can land. A starting burner waits this long.
    transaction_seconds: Annotated[int, Meta(ge=2, le=600)] = 30
    # The ledger time by which buyers turn a timeout into an expiration ledger.
    buyer_ledger_seconds: Seconds | None = None
    # Bids for inclusion, and fee bumps, stop here.
    max_bid_stroops: Stroops = 100_000
    # The resource fee of a pull, which a buyer's smart wallet can drive up.
    max_pull_fee_stroops: Stroops = 50_000
    # The resource fee of any other call.
    max_resource_fee_stroops: Stroops = 10_000_000
    # How long the allowance for burns lasts: a week. It is renewed at half of that.
    allowance_ledgers: Annotated[int, Meta(ge=8, le=3_000_000)] = 120_960

    @property
    def lifetime_seconds(self) -> int:
        """How long a signed transaction can land: never less than three ledgers."""
        return max(self.transaction_seconds, ceil(3 * self.block_seconds))

    @property
    def expiry_ledger_seconds(self) -> float:
        return self.buyer_ledger_seconds or assumed_ledger_seconds(self.block_seconds)

    def aliases_of(self, wallet: str) -> set[str]:
        return {wallet, without_muxed_id(wallet)}


def assumed_ledger_seconds(block_seconds: float) -> float:
    """Buyers assume five. With several ledgers a second, that would leave a payment no time."""
    return 5 if block_seconds >= 1 else block_seconds


FAMILY: Final = Family(
    namespace="stellar",
    settings=StellarNetwork,
    gas_unit="stroops",
    gas_decimals=7,
    treasury_pays_gas=False,
    dry_run_clears_wallet=False,
    quotes_whole_cost=False,
    hosted_mpp_method="stellar",
    example_dollars={"stellar": 0.25},
    init_text="""\
# The treasury needs a USDC trustline. Each gas account carries one transaction per ledger.
""",
)
