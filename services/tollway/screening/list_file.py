"""The list in force, which follows its file.

An address is listed as soon as it is read. It is removed only by a file that is sound and has
stopped changing, so a file that is half written, emptied or gone clears no one.
"""

import asyncio
import logging
import os
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Final, Self

from msgspec import Struct

from tollway.chains.address_forms import account_of
from tollway.chains.network import Network
from tollway.clock import Clock
from tollway.screening.formats import Contents, UnusableList, read_list

log = logging.getLogger(__name__)

MAX_FILE_BYTES: Final = 256 * 2**20
# A file that is written in place may pause between two lines.
QUIET_BEFORE_REMOVING: Final = timedelta(seconds=5)
# A fault of the disk can pass without any change to the file.
READ_AGAIN_AFTER: Final = timedelta(seconds=30)
# Catches a job that keeps copying one old edition. OFAC publishes several in a usual month.
MAX_EDITION_AGE: Final = timedelta(days=45)


class _Version(Struct, frozen=True):
    """Differs after a write, a rename over the file, or a swap of a link on its path."""

    device: int
    inode: int
    size: int
    modified_ns: int
    changed_ns: int

    @classmethod
    def of(cls, path: Path) -> Self:
        stat = os.stat(path)
        return cls(stat.st_dev, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)


class ListFile:
    def __init__(
        self, path: Path, stale_seconds: float, clock: Clock, networks: Mapping[str, Network] = {}
    ) -> None:
        self.path = path
        self._networks = networks
        self.accounts: set[str] = set()
        # The last usable file, and when it was written.
        self.contents: Contents | None = None
        self.modified_at = clock()
        # Why the file as it is now cannot replace the list.
        self.problem: str | None = None
        self._stale_seconds = stale_seconds
        self._clock = clock
        self._version: _Version | None = None
        self._read_at = clock()
        self._refreshing = asyncio.Lock()

    def has(self, address: str, network: str = "") -> bool:
        """Whether the address is listed, or one in which its money on that network ends up."""
        if (account := account_of(address)) is None:
            return False
        settings = self._networks.get(network)
        aliases = settings.aliases_of(address) - {address} if settings else ()
        return account in self.accounts or any(account_of(a) in self.accounts for a in aliases)

    async def refresh(self) -> None:
        """Returns once the list has all that the file had when this was called."""
        async with self._refreshing:
            before = self.problem
            try:
                await self._follow()
            except OSError as error:
                self._version, self.problem = None, f"cannot read it: {error.strerror}"
            except UnusableList as error:
                self.problem = str(error)
            if self.problem and self.problem != before and self.contents:
                log.error("%s removes no address until it is mended: %s", self.path, self.problem)

    def why_stale(self) -> str | None:
        now = self._clock()
        if why := why_too_old(self.modified_at, self._stale_seconds, now):
            return why
        published = self.contents.published if self.contents else None
        if published and now - published > MAX_EDITION_AGE:
            return f"it is OFAC's edition of {published:%Y-%m-%d}"
        return None

    async def _follow(self) -> None:
        version = await asyncio.to_thread(_Version.of, self.path)
        unchanged_for = self._clock() - self._read_at
        if version != self._version or (self.problem and unchanged_for >= READ_AGAIN_AFTER):
            await self._read(version)
        elif self.contents and not self.problem and unchanged_for >= QUIET_BEFORE_REMOVING:
            if removed := len(self.accounts) - len(self.contents.accounts):
                log.warning("%s no longer lists %d addresses", self.path, removed)
            self.accounts = self.contents.accounts

    async def _read(self, version: _Version) -> None:
        try:
            contents = await asyncio.to_thread(_contents_of, self.path, version.size)
        except UnusableList:
            self._version, self._read_at = version, self._clock()
            raise
        self.accounts = await asyncio.to_thread(_union, self.accounts, contents.accounts)
        self._version, self._read_at = version, self._clock()
        self.contents, self.problem = contents, contents.flaw
        self.modified_at = datetime.fromtimestamp(version.modified_ns / 1e9, UTC)


def why_too_old(written_at: datetime, stale_seconds: float, now: datetime) -> str | None:
    if now - written_at > timedelta(seconds=stale_seconds):
        return f"it was last written at {written_at:%Y-%m-%d %H:%M} UTC"
    return None


def _contents_of(path: Path, size: int) -> Contents:
    if size > MAX_FILE_BYTES:
        raise UnusableList(f"it is larger than {MAX_FILE_BYTES // 2**20} MiB")
    with path.open("rb") as file:
        return read_list(file)


def _union(old: set[str], new: set[str]) -> set[str]:
    return new | gone if (gone := {account for account in old if account not in new}) else new
