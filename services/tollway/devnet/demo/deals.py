"""What the demo's seller offers under each scheme."""

from typing import Final, NamedTuple


class Deal(NamedTuple):
    """Amounts are in millionths of a USDC."""

    # The scheme, as x402 names it.
    scheme: str
    # What one request asks, and what it is charged.
    price: int = 250_000
    charge: int = 250_000
    requests: int = 1
    by_permit2: bool = False
    deposit: int = 0

    @property
    def total(self) -> int:
        return self.requests * self.charge


DEALS: Final = {
    "exact": Deal("exact"),
    "permit2": Deal("exact", by_permit2=True),
    "upto": Deal("upto", charge=61_250, by_permit2=True),
    "batch-settlement": Deal(
        "batch-settlement", price=500, charge=500, requests=40, deposit=50_000
    ),
}
