import pytest

from tests.support.gas_market import open_market
from tests.support.world import ARBITRUM, BASE, SOLANA


@pytest.fixture(scope="package")
async def market(tmp_path_factory):
    """Its own: fees follow cost, and the tests move the price of gas and count all of it."""
    async with open_market(tmp_path_factory.mktemp("prices"), [BASE, ARBITRUM, SOLANA]) as market:
        await market.warm_up([BASE])
        yield market
