from contextlib import ExitStack
from signal import SIGQUIT

import pytest

from tests.store.stores import CopiedStore, SqlStore
from tollway.config.connections import Database
from tollway.devnet.cache import quiet
from tollway.devnet.servers import start_postgres
from tollway.devnet.supervisor import Supervisor
from tollway.store.database import open_database
from tollway.store.schema import migrate


@pytest.fixture(scope="package")
async def postgres_url(tmp_path_factory):
    with ExitStack() as resources:
        async with Supervisor(tmp_path_factory.mktemp("store")) as supervisor:
            yield await start_postgres(supervisor, resources, quiet)
            # An orderly stop would first write every database to the disk, for no one to read.
            await supervisor.kill("postgres", SIGQUIT, hold=True)


@pytest.fixture(scope="package")
async def database(postgres_url):
    async with open_database(Database(url=postgres_url), "test") as database:
        await migrate(database)
        yield database


@pytest.fixture(params=["sql", "copy"])
async def store(request, database):
    """An empty store: the real one on PostgreSQL, or the simulation's copy of it."""
    return await SqlStore.emptied(database) if request.param == "sql" else CopiedStore()
