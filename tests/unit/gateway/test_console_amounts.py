import pytest

from tollway.gateway.console.rendering import usdc


@pytest.mark.parametrize(
    ("amount", "decimals", "text"),
    [
        (0, 6, "0.00"),
        (1, 7, "0.0000001"),
        (12_500_000, 6, "12.50"),
        (2**63, 6, "9,223,372,036,854.775808"),
    ],
)
def test_amounts_are_exact(amount, decimals, text):
    assert usdc(amount, decimals) == text
