import pytest

from tests.chains.solana.cluster import running_cluster


@pytest.fixture
async def cluster():
    async with running_cluster() as cluster:
        yield cluster
