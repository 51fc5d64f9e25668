"""Amounts as people read and type them, exactly."""

import re
from decimal import Decimal

from tollway.operations.errors import bad_request


def usdc(amount: int, decimals: int) -> str:
    """Returns atomic units as exact USDC, with at least two decimals."""
    whole, part = divmod(abs(amount), 10**decimals)
    return f"{'-' * (amount < 0)}{whole:,}.{f'{part:0{decimals}}'.rstrip('0'):0<2}"


def dollars(amount: Decimal | str) -> str:
    """As `usdc`, for sums over networks and values of gas, which have no atomic unit."""
    whole, _, part = f"{Decimal(amount):,f}".partition(".")
    return f"{whole}.{part.rstrip('0'):0<2}"


def parse_usdc(field: str, text: str, decimals: int) -> int:
    """Returns typed USDC in atomic units, which may be 0. Raises `ApiError`."""
    return parse_decimal(field, text.strip().upper().removesuffix("USDC"), decimals)


def parse_decimal(field: str, text: str, decimals: int) -> int:
    """Returns a typed number times `10**decimals`. It never rounds. Raises `ApiError`."""
    # Commas group thousands only before a point: 1,500 alone is one and a half in much of Europe.
    number = r"([0-9]{0,18}|[0-9]{1,3}(?:,[0-9]{3}){1,5}(?=\.))(?:\.([0-9]{0,40}))?"
    match = re.fullmatch(number, text.strip())
    if not match or not (match[1] or match[2]):
        raise bad_request(f"{field}: expected a number such as 1500 or 12.50")
    whole, part = match[1].replace(",", ""), (match[2] or "").rstrip("0")
    if len(part) > decimals:
        most = f"at most {decimals} decimals" if decimals else "a whole number"
        raise bad_request(f"{field}: expected {most}")
    return int(f"0{whole}{part.ljust(decimals, '0')}")
