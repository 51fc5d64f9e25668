"""Sums over networks and values of gas, which have no atomic unit."""

from decimal import Decimal


def dollars(amount: Decimal | str) -> str:
    """Returns the exact amount, with at least two decimals."""
    whole, _, part = f"{Decimal(amount):,f}".partition(".")
    return f"{whole}.{part.rstrip('0'):0<2}"
