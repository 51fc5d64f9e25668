import pytest

from tests.support.world import open_world
from tollway.devnet.traces import TraceReceiver


@pytest.fixture(scope="session")
async def traces():
    async with TraceReceiver() as receiver:
        yield receiver


@pytest.fixture(scope="session")
async def world(tmp_path_factory, traces):
    """All four networks and two replicas of everything, shared by tests that break nothing."""
    async with open_world(tmp_path_factory.mktemp("world"), replicas=2, env=traces.env) as world:
        yield world
