import pytest

from tests.support.solana_cluster import running_cluster


@pytest.fixture
async def cluster():
    async with running_cluster() as cluster:
        yield cluster
