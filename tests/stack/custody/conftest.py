import pytest

from tests.support.world import BASE, SOLANA, STELLAR, open_world


@pytest.fixture(scope="package")
async def custody(tmp_path_factory):
    """One network of each family. Its last test leaks the treasuries' keys."""
    folder, networks = tmp_path_factory.mktemp("custody"), [BASE, SOLANA, STELLAR]
    async with open_world(folder, networks=networks, spare_treasuries=1, proxied=True) as world:
        yield world
