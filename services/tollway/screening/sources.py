"""What one process screens against, kept current and shown in its metrics."""

from pathlib import Path
from typing import Final

from msgspec import Struct
from prometheus_client import Gauge

from tollway.config.secrets import ConfigError
from tollway.loops import repeat
from tollway.runtime.process import Process
from tollway.screening.hook import Hook
from tollway.screening.list_file import ListFile

LOOK_SECONDS: Final = 1

# With a label, they are absent where there is no list.
ADDRESSES: Final = Gauge("tollway_screening_list_addresses", "Addresses in force", ["file"])
STALE: Final = Gauge("tollway_screening_list_stale", "1 while the list is too old", ["file"])
BROKEN: Final = Gauge(
    "tollway_screening_list_broken", "1 while the file cannot replace the list", ["file"]
)


class Sources(Struct, frozen=True):
    listed: ListFile | None = None
    hook: Hook | None = None


async def open_sources(process: Process) -> Sources:
    """Raises `ConfigError`, since a process that began with no list would clear everyone."""
    settings, listed = process.settings.screening, None
    if settings.list_file:
        path, networks = Path(settings.list_file), process.settings.networks
        listed = ListFile(path, settings.list_stale_seconds, process.clock, networks)
        await listed.refresh()
        if listed.contents is None:
            raise ConfigError(f"screening.listFile: {listed.path}: {listed.problem}")
        _export(listed)
        process.spawn(repeat(listed.refresh, LOOK_SECONDS))
    hook = Hook(settings.hook_url, settings, process.http) if settings.hook_url else None
    return Sources(listed, hook)


def _export(listed: ListFile) -> None:
    """Each is worked out when it is scraped, so a list on a disk that hangs still turns stale."""
    ADDRESSES.labels(listed.path).set_function(lambda: len(listed.accounts))
    STALE.labels(listed.path).set_function(lambda: listed.why_stale() is not None)
    BROKEN.labels(listed.path).set_function(lambda: listed.problem is not None)
