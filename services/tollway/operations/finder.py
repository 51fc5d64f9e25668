"""Finds whatever an operator pastes: an id, hash, address, order, name or explorer's URL."""

import re
from enum import StrEnum, auto
from typing import Final, NamedTuple

from tollway.config.settings import Settings
from tollway.operations.merchant_search import (
    MAX_SEARCH_CHARACTERS,
    MIN_PREFIX_CHARACTERS,
    MerchantSearch,
    check_search_text,
)
from tollway.store import deposits, payouts, prefixes, search
from tollway.store.database import Database
from tollway.store.search import Filter

MAX_CHARACTERS: Final = 2000
# Of each kind.
MAX_MATCHES: Final = 10
# The ids, hashes and addresses that are taken from one URL.
MAX_IN_URL: Final = 3
# No whole id, hash or address is shorter.
_WHOLE: Final = re.compile(r"\w{28,}", re.ASCII)


class Kind(StrEnum):
    SETTLEMENT = auto()
    PAYOUT = auto()
    REFUND = auto()
    CHANNEL = auto()
    WALLET_CHANGE = auto()
    MERCHANT = auto()
    DEPOSIT = auto()
    # Of which the text is a treasury or a gas wallet.
    NETWORK = auto()
    # Each of these stands for the settlements, or the channels, that have it.
    TRANSACTION = auto()
    PAYER = auto()
    CHANNEL_PAYER = auto()
    ORDER = auto()


class Match(NamedTuple):
    kind: Kind
    key: str
    name: str = ""


class Matches(NamedTuple):
    items: list[Match]
    # The kinds of which there are more.
    cut: list[Kind]


class Fragment(NamedTuple):
    """An id, hash or address: whole, or its start, or shortened around an ellipsis."""

    start: str
    end: str = ""

    def starts(self, prefix: str) -> set[str]:
        """Returns how it may be stored: hex is in lower case, with or without its prefix."""
        bare = self.start.lower().removeprefix(prefix)
        return {self.start, bare, prefix + bare}


_IDS: Final = {
    Kind.SETTLEMENT: (prefixes.SETTLEMENTS, "stl_"),
    Kind.PAYOUT: (prefixes.PAYOUTS, "pay_"),
    Kind.REFUND: (prefixes.REFUNDS, "ref_"),
    Kind.CHANNEL: (prefixes.CHANNELS, "0x"),
    Kind.WALLET_CHANGE: (prefixes.WALLET_CHANGES, "wch_"),
    Kind.PAYER: (prefixes.PAYERS, "0x"),
    Kind.CHANNEL_PAYER: (prefixes.CHANNEL_PAYERS, "0x"),
}


class Finder:
    """Raises `ApiError`."""

    def __init__(self, settings: Settings, database: Database, merchants: MerchantSearch) -> None:
        self._settings = settings
        self._database = database
        self._merchants = merchants

    async def find(self, text: str) -> Matches:
        check_search_text(text, MAX_CHARACTERS)
        if not text.strip():
            return Matches([], [])
        found = await self._orders(text)
        for term in terms_of(text):
            if fragment := fragment_of(term):
                found += await self._by_id(fragment) + await self._by_hash(fragment)
                found += self._networks(fragment)
            if len(term) <= MAX_SEARCH_CHARACTERS:
                named = await self._merchants.find(term, MAX_MATCHES + 1)
                found += [Match(Kind.MERCHANT, each.id, each.name) for each in named.merchants]
        found = found or await self._deposits(terms_of(text)[0])
        by_kind = {kind: [m for m in dict.fromkeys(found) if m.kind is kind] for kind in Kind}
        return Matches(
            [match for matches in by_kind.values() for match in matches[:MAX_MATCHES]],
            [kind for kind, matches in by_kind.items() if matches[MAX_MATCHES:]],
        )

    async def _orders(self, text: str) -> list[Match]:
        for reference in dict.fromkeys((text, text.strip())):
            if await search.page(self._database, Filter(external_id=reference), 1):
                return [Match(Kind.ORDER, reference)]
        return []

    async def _deposits(self, term: str) -> list[Match]:
        """No index has their hashes, so they are read only if nothing else is found."""
        if not _WHOLE.fullmatch(term):
            return []
        found = await deposits.find(self._database, list(self._settings.networks), term)
        return [Match(Kind.DEPOSIT, each.tx_hash) for each in found]

    async def _by_id(self, fragment: Fragment) -> list[Match]:
        found = []
        for kind, (place, prefix) in _IDS.items():
            # A refund's transfer is among the payouts, under the refund's id.
            starts = {s for s in fragment.starts(prefix) if s.startswith(prefix) or prefix == "0x"}
            found += [Match(kind, key) for key in await self._complete(place, starts, fragment)]
        return [await self._as_spelt(each) if each.kind is Kind.PAYER else each for each in found]

    async def _as_spelt(self, payer: Match) -> Match:
        """Payers are indexed in lower case, in which a Solana address is another address."""
        [one] = await search.page(self._database, Filter(payer=payer.key), 1)
        return Match(Kind.PAYER, one.settlement.payment.payer)

    async def _by_hash(self, fragment: Fragment) -> list[Match]:
        hashes: set[str] = set()
        for place in prefixes.HASHES:
            hashes.update(await self._complete(place, fragment.starts("0x"), fragment))
        if len(hashes) != 1:
            return [Match(Kind.TRANSACTION, each) for each in sorted(hashes)]
        [tx_hash] = hashes
        payout = await payouts.sent_in(self._database, tx_hash)
        if payout and not payout.settlement_id:
            return [Match(Kind.PAYOUT, payout.id)]
        match await search.page(self._database, Filter(tx_hash=tx_hash), 2):
            case [only]:
                return [Match(Kind.SETTLEMENT, only.settlement.id)]
            case [_, _]:
                return [Match(Kind.TRANSACTION, tx_hash)]
        channels = await prefixes.channels_of(self._database, tx_hash, MAX_MATCHES + 1)
        return [Match(Kind.CHANNEL, id) for id in channels]

    async def _complete(
        self, place: tuple[str, str], starts: set[str], fragment: Fragment
    ) -> list[str]:
        limit = MAX_MATCHES + 1
        return await prefixes.completions(self._database, place, starts, fragment.end, limit)

    def _networks(self, fragment: Fragment) -> list[Match]:
        starts, end = tuple(fragment.starts("0x")), fragment.end.lower()
        return [
            Match(Kind.NETWORK, network.id, network.name)
            for network in self._settings.networks.values()
            for address in map(str.lower, (*network.treasury_addresses, *network.gas_addresses))
            if address.startswith(starts) and address.endswith(end)
        ]


def terms_of(text: str) -> list[str]:
    """Returns the ids, hashes and addresses in a URL of any explorer, or else the text itself."""
    in_url = _WHOLE.findall(text) if "/" in text else []
    return list(dict.fromkeys(in_url))[:MAX_IN_URL] or [text.strip()]


def fragment_of(term: str) -> Fragment | None:
    """Quotes and punctuation that were copied with it are left out."""
    pattern = r"""["'`(<]*((?:0x|[a-z]{3}_)?([a-z0-9]+))(?:\s*(?:…|\.{2,3})\s*([a-z0-9]*))?"""
    match = re.fullmatch(rf"""{pattern}["'`)>.,;]*""", term, re.ASCII | re.IGNORECASE)
    if not match or len(match[2] + (match[3] or "")) < MIN_PREFIX_CHARACTERS:
        return None
    return Fragment(match[1], match[3] or "")
