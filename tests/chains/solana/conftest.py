import pytest

from tests.support.solana_cluster import running_cluster
from tollway.chains.solana import node, observer


@pytest.fixture
async def cluster(monkeypatch):
    # What one look finds must not depend on how busy the machine is.
    monkeypatch.setattr(observer, "READING_SECONDS", 600, raising=False)
    monkeypatch.setattr(node, "PAUSE_SECONDS", 0, raising=False)
    async with running_cluster() as cluster:
        yield cluster
