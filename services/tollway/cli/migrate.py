"""`tollway migrate`."""

from tollway.bus.connection import open_bus
from tollway.cli.common import Arguments, Commands, add_command, settings_of
from tollway.cli.connections import NATS_SECONDS
from tollway.store.database import open_database
from tollway.store.schema import migrate


def register(commands: Commands) -> None:
    add_command(commands, "migrate", run, "bring the schema and the streams up to date", json=False)


async def run(arguments: Arguments) -> int:
    settings = settings_of(arguments)
    async with open_database(settings.database, "migrate") as database:
        for name in await migrate(database, settings):
            print(f"applied {name}")
    async with open_bus(settings.nats, "migrate", within_seconds=NATS_SECONDS) as bus:
        await bus.migrate(settings)
    print("the schema and the streams are up to date")
    return 0
