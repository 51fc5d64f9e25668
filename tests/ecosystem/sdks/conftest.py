import pytest

from tests.ecosystem.sdks.market import open_market


@pytest.fixture(scope="session")
async def market(tmp_path_factory):
    async with open_market(tmp_path_factory.mktemp("market")) as market:
        yield market
