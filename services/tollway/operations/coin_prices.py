"""What each coin costs: as the settings state it, or as a feed says while it can be believed."""

import asyncio
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Annotated, Final, NamedTuple

import aiohttp
import msgspec
from msgspec import Meta, Raw, Struct

from tollway.chains.network import Network
from tollway.clock import Clock
from tollway.config.fees import MILLIONTHS, Dollars, Prices
from tollway.config.secrets import reveal
from tollway.loops import Outage

FEED_TIMEOUT_SECONDS: Final = 10
MAX_REPLY_BYTES: Final = 64 * 1024
# How far the feed's clock may be ahead of ours.
MAX_LEAD: Final = timedelta(minutes=5)


class FeedAway(Outage):
    """The feed gave no usable answer."""


class CoinPrice(NamedTuple):
    # Millionths of a dollar for one whole coin.
    price: int
    # None for a stated price.
    expires_at: datetime | None = None


class _Entry(Struct):
    usd: Dollars
    last_updated_at: Annotated[int, Meta(ge=0, le=10**11)]


def believed(entry: Raw | None, stated: int, settings: Prices, now: datetime) -> CoinPrice:
    """Returns the price in the feed's entry for a coin. Raises `ValueError` with the cause."""
    if entry is None:
        raise ValueError("the feed does not know it")
    read = msgspec.json.decode(entry, type=_Entry)
    price, at = round(read.usd * MILLIONTHS), datetime.fromtimestamp(read.last_updated_at, UTC)
    lasts = timedelta(seconds=settings.feed_stale_seconds)
    if not now - lasts < at <= now + MAX_LEAD:
        raise ValueError(f"the feed's price is of {at.isoformat()}")
    if max(price / stated, stated / price) > settings.feed_tolerance:
        raise ValueError(
            f"the feed says ${read.usd:g}, and prices.dollars ${stated / MILLIONTHS:g}, "
            "which is beyond feedTolerance"
        )
    return CoinPrice(price, min(at, now) + lasts)


class CoinPrices:
    def __init__(
        self,
        settings: Prices,
        networks: Iterable[Network],
        http: aiohttp.ClientSession,
        clock: Clock,
    ) -> None:
        self._settings = settings
        self._http = http
        self._clock = clock
        coins = {network.coin for network in networks}
        self._stated = {coin: price for coin, price in settings.stated.items() if coin in coins}
        self._latest = {coin: CoinPrice(price) for coin, price in self._stated.items()}
        if settings.feed_url:
            self._latest = {}
        token = settings.feed_token
        self._headers = {settings.feed_header: reveal(token)} if token else {}

    def of(self, network: Network) -> CoinPrice | None:
        """Returns the price of the network's coin, unless it has none or a stale one."""
        latest = self._latest.get(network.coin or "")
        is_stale = latest and latest.expires_at and latest.expires_at <= self._clock()
        return None if is_stale else latest

    async def refresh(self) -> dict[str, str]:
        """Asks the feed, if there is one. Returns why, for each coin whose answer was not taken."""
        if not self._settings.feed_url:
            return {}
        entries, doubts = await self._ask(self._settings.feed_url), {}
        for coin, stated in self._stated.items():
            try:
                new = believed(entries.get(coin), stated, self._settings, self._clock())
            except (ValueError, msgspec.DecodeError) as error:
                doubts[coin] = str(error)
                continue
            # A cache may answer with an older price than the last.
            old = self._latest.get(coin)
            if not (old and old.expires_at and new.expires_at and new.expires_at < old.expires_at):
                self._latest[coin] = new
        return doubts

    async def _ask(self, root: str) -> dict[str, Raw]:
        query = {
            "ids": ",".join(sorted(self._stated)),
            "vs_currencies": "usd",
            "include_last_updated_at": "true",
        }
        url, body = f"{root.rstrip('/')}/simple/price", b""
        try:
            async with (
                asyncio.timeout(FEED_TIMEOUT_SECONDS),
                # A redirect would take the token to another host.
                self._http.get(
                    url, params=query, headers=self._headers, allow_redirects=False
                ) as reply,
            ):
                if reply.status != 200:
                    raise FeedAway(f"the price feed answered {reply.status}")
                async for chunk in reply.content.iter_any():
                    if len(body := body + chunk) > MAX_REPLY_BYTES:
                        raise FeedAway(f"the price feed's answer is over {MAX_REPLY_BYTES} bytes")
            return msgspec.json.decode(body, type=dict[str, Raw])
        except (aiohttp.ClientError, TimeoutError) as error:
            raise FeedAway(f"the price feed did not answer ({type(error).__name__})") from None
        except (msgspec.DecodeError, UnicodeError):
            raise FeedAway("the price feed's answer cannot be read; is feedUrl right?") from None
