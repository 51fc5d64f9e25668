import pytest

from tests.support.world import QUICK, open_world

SETTINGS = QUICK | {
    "holds": {"denyList": True},
}


@pytest.fixture(scope="package")
async def holding(tmp_path_factory):
    async with open_world(tmp_path_factory.mktemp("holding"), settings=SETTINGS) as world:
        yield world
