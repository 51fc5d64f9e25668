import pytest

from tollway.operations.amounts import parse_usdc, usdc
from tollway.operations.errors import ApiError


def test_typed_usdc_is_read_exactly():
    for text, units in {
        "0": 0,
        " 12.5 usdc ": 12_500_000,
        ".000001": 1,
        "7.": 7_000_000,
        "0.10000000": 100_000,
        "1,500.00": 1_500_000_000,
        "9007199254.740993": 2**53 + 1,
    }.items():
        assert parse_usdc("amount", text, 6) == units
        assert parse_usdc("amount", usdc(units, 7), 7) == units


def test_what_is_ambiguous_or_too_fine_is_refused():
    for text in ("", ".", "1,500", "1,5", "1.500,00", "-1", "1e3", "NaN", "0.0000001", "1 0", "٣"):
        with pytest.raises(ApiError, match="amount: expected"):
            parse_usdc("amount", text, 6)
