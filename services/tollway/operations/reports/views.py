"""A month's report, as it is stored and given. Closed months must still decode after a change.

Amounts are in the atomic units of a network's USDC, gas in the smallest unit of its coin, and what
ends in `usd` in dollars.
"""

from datetime import datetime
from typing import Literal

from tollway.operations.json_body import Json


class Earnings(Json, kw_only=True):
    fees_usd: str
    # Both are left out if any of the gas has no price.
    gas_usd: str | None = None
    margin_usd: str | None = None


class Row(Json, kw_only=True, gc=False):
    """openingOwed + sales - refunds - payouts - bridgeFees - fees + adjustments = closingOwed"""

    network: str
    # All that the merchant has yet to receive, as in its statement.
    opening_owed: str
    sales: str
    refunds: str
    payouts: str
    # Circle's.
    bridge_fees: str
    fees: str
    adjustments: str
    closing_owed: str
    # The part of `closingOwed` that is burned and not yet minted.
    in_flight: str
    # Paid straight into the merchant's wallet, and so never owed.
    direct_sales: str
    # Spent on this network, wherever the buyers paid.
    gas: str
    # The part of `gas` for whose time no price is known.
    unpriced_gas: str
    earnings: Earnings


class MerchantReport(Json, kw_only=True, gc=False):
    # Left out for what belongs to no merchant.
    merchant_id: str | None = None
    name: str = ""
    networks: list[Row]
    earnings: Earnings


class OwnFunds(Json, kw_only=True):
    """What the treasuries hold for no merchant.

    opening + broughtIn + fees + deposits - withdrawals - stolen - lostAdvances + adjustments
        = closing
    """

    opening: str
    # What a treasury held when its books were opened.
    brought_in: str
    fees: str
    # Less those that were returned or assigned to a merchant.
    deposits: str
    withdrawals: str
    stolen: str
    # Payments that were advanced, and then reversed. A month that closed without it lacks it.
    lost_advances: str | None = None
    adjustments: str
    closing: str


class TreasuryBalance(Json, kw_only=True):
    address: str
    # By the movements that the audit had copied when the month ended.
    copied: str
    # Movements that were booked in time, and copied only after the end.
    copied_later: str
    balance: str


class Tie(Json, kw_only=True):
    """ledger + bookedLater + difference = onChain"""

    # Owed or earned, and still in the channel contract. A month that closed without it lacks it.
    unswept: str | None = None
    # closingOwed - inFlight + the closing own funds - unswept
    ledger: str
    # Movements that were on chain before the end, and booked after it.
    booked_later: str
    # In an open month, this holds what the audit or the recorder has yet to see.
    difference: str
    on_chain: str
    # What the chain held beyond its own history, when the audit last compared them.
    surplus: str
    treasuries: list[TreasuryBalance]

    @property
    def holds(self) -> bool:
        return self.difference == self.surplus == "0"


class NetworkReport(Json, kw_only=True):
    network: str
    decimals: int
    gas_unit: str
    gas_decimals: int
    total: Row
    own_funds: OwnFunds
    tie: Tie


class Report(Json, kw_only=True):
    month: str
    status: Literal["open", "closed"]
    why_open: str | None = None
    closed_at: datetime | None = None
    since: datetime
    # The month's end, or the present if it is not over.
    until: datetime
    # Whether the rows add up to every treasury's balance. Left out until the month is over.
    ties: bool | None = None
    earnings: Earnings
    networks: list[NetworkReport]
    merchants: list[MerchantReport]
