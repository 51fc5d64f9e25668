"""Searches merchants by name, id or wallet, as people write and paste them."""

import asyncio
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Final, NamedTuple

from msgspec.structs import replace

from tollway.config.settings import Settings
from tollway.operations.errors import bad_request
from tollway.operations.networks import Chains
from tollway.operations.paging import bad_cursor, split_page
from tollway.saga.merchants import Merchant
from tollway.store import merchant_search
from tollway.store.database import Database
from tollway.store.merchant_search import Wanted

MAX_SEARCH_CHARACTERS: Final = 200
# With fewer, a short name would also find the ids and wallets that happen to begin like it.
MIN_PREFIX_CHARACTERS: Final = 6
MAX_COMPARED_NAMES: Final = 100
MAX_REMEMBERED_WALLETS: Final = 50_000


class Found(NamedTuple):
    merchants: list[Merchant]
    # Of all pages.
    total: int
    next_cursor: str | None


class MerchantSearch:
    """Raises `ApiError`."""

    def __init__(self, settings: Settings, database: Database, chains: Chains) -> None:
        self._database = database
        self._chains = chains
        # Deriving a token account takes time, and it never changes.
        self._aliases = lru_cache(MAX_REMEMBERED_WALLETS)(
            lambda network, wallet: settings.networks[network].aliases_of(wallet)
        )

    async def find(self, text: str, limit: int, cursor: str = "") -> Found:
        """Returns a page of matches in order of name. An empty text matches every merchant."""
        if not re.fullmatch(r"(mer_\w+)?", cursor):
            raise bad_cursor()
        wanted = replace(patterns_of(text), wallets=await self._wallets_at(text.strip()))
        found = await merchant_search.page(self._database, wanted, cursor, limit + 1)
        page, next_cursor = split_page(found, limit, lambda last: last.id)
        is_whole = not (cursor or next_cursor)
        total = len(page) if is_whole else await merchant_search.count(self._database, wanted)
        return Found(page, total, next_cursor)

    async def find_one(self, text: str) -> Merchant:
        """Returns the only match, or the only one whose whole name is the text."""
        found = await self.find(text, MAX_COMPARED_NAMES)
        exact = [each for each in found.merchants if each.name.casefold() == text.casefold()]
        match exact or found.merchants:
            case [only]:
                return only
            case []:
                raise bad_request("no merchant has that name, id or wallet")
        raise bad_request(f"{found.total:,} merchants match: give more of the name, or an id")

    async def _wallets_at(self, text: str) -> list[str]:
        """Returns the merchants' wallets whose money ends up at this address, if it is one."""
        spellings = {}
        for network, verifier in self._chains.verifiers.items():
            with suppress(ValueError):
                spellings[network] = verifier.address(text)
        if not spellings:
            return []
        wallets = await merchant_search.wallets_on(self._database, spellings)
        return await asyncio.to_thread(self._ending_at, spellings, wallets)

    def _ending_at(
        self, spellings: Mapping[str, str], wallets: Iterable[tuple[str, str]]
    ) -> list[str]:
        return [w for network, w in wallets if spellings[network] in self._aliases(network, w)]


def check_search_text(text: str, most: int) -> None:
    """Also refuses the characters that PostgreSQL cannot take."""
    if len(text) > most or re.search(r"[\x00\ud800-\udfff]", text):
        raise bad_request(f"q: expected text of at most {most} characters")


def patterns_of(text: str) -> Wanted:
    """Matches the words of a name, or the start of an id or wallet, which may be shortened."""
    check_search_text(text.strip(), MAX_SEARCH_CHARACTERS)
    words = text.split()
    wanted = Wanted(name_patterns=[f"%{_literal(word)}%" for word in words])
    if len(words) != 1 or not (match := re.fullmatch(r"(\w+)(?:(?:…|\.{2,3})(\w*))?", words[0])):
        return wanted
    start, end = match[1].lower(), (match[2] or "").lower()
    if len(start + end) < MIN_PREFIX_CHARACTERS and not start.startswith("mer_"):
        return wanted
    pattern = f"{_literal(start)}%{_literal(end)}"
    return replace(
        wanted, id_patterns=[pattern, rf"mer\_{pattern}"], wallet_patterns=[pattern, f"0x{pattern}"]
    )


def _literal(text: str) -> str:
    return re.sub(r"[\\%_]", r"\\\g<0>", text)
