"""Pauses and the deny list. They stop new payments. The deny list may also hold money."""

import asyncio
from contextlib import suppress
from typing import Annotated, Final

from msgspec import Meta

from tollway.cache import Recent
from tollway.chains.names import choices, id_of, names_of
from tollway.chains.ports import Refusal
from tollway.clock import Clock
from tollway.config.settings import Settings
from tollway.messages.calls import Payment
from tollway.operations import journal
from tollway.operations.as_shown import require_as_shown
from tollway.operations.errors import bad_request, not_found
from tollway.operations.hold_views import LateView, in_words, late_views
from tollway.operations.json_body import Json
from tollway.operations.lookups import find_merchant
from tollway.operations.networks import Chains
from tollway.saga.merchants import Merchant
from tollway.store import controls, holds, outgoing
from tollway.store.controls import Bar, Kind
from tollway.store.database import Connection, Database, Queryable
from tollway.store.held import HoldRules
from tollway.store.outgoing import Outgoing

# How old a replica's copy may be. A change waits this long, so it holds everywhere on return.
FRESH_SECONDS: Final = 0.25

_EVENTS: Final = {
    Kind.NETWORK: ("paused", "resumed"),
    Kind.MERCHANT: ("paused", "resumed"),
    Kind.ADDRESS: ("denied", "allowed"),
}


class Why(Json):
    # For operators only: sellers and buyers never see it.
    reason: Annotated[str, Meta(max_length=500, pattern=r"^[^\x00-\x1f\x7f]*$")] = ""


class Standing(Json):
    kind: Kind
    subject: str
    barred: bool
    # Whether a reason was replaced and, for a denied address, whether its money is held.
    message: str | None = None
    too_late: list[LateView] | None = None


def pause_kind(subject: str) -> Kind:
    """Returns whether the subject of a pause is a merchant or a network."""
    return Kind.MERCHANT if subject.startswith("mer_") else Kind.NETWORK


class Controls:
    """Sets and lifts bars: pauses and denied addresses. Repeats are safe. Raises `ApiError`."""

    def __init__(
        self, settings: Settings, database: Database, chains: Chains, clock: Clock
    ) -> None:
        self._settings = settings
        self._database = database
        self._chains = chains
        self._clock = clock
        self._rules = HoldRules.of(settings)
        self._recent = Recent(self._read, FRESH_SECONDS)
        self._copy: tuple[str, frozenset[tuple[Kind, str]]] = ("", frozenset())

    async def bar(
        self, kind: Kind, name: str, sender: str, reason: str = "", *, shown: str | None = None
    ) -> Standing:
        """A repeat with another reason replaces the reason, and nothing else."""
        subject, now, reason = await self.subject(kind, name), self._clock(), reason.strip()
        standing = Standing(kind=kind, subject=subject, barred=True)
        async with self._database.transaction() as connection:
            bar = Bar(kind=kind, subject=subject, reason=reason, sender=sender, since=now)
            is_new, event = await controls.put(connection, bar), _EVENTS[kind][0]
            old = None if is_new else await controls.get(connection, kind, subject, lock=True)
            require_as_shown(old, shown)
            if is_new:
                await journal.record(connection, subject, event, sender, now, reason, after=bar)
            elif old and reason not in ("", old.reason):
                await controls.set_reason(connection, bar)
                await journal.record_new_reason(connection, old, bar)
                standing.message = f"It was {event} already. {journal.REASON_REPLACED}"
            if kind is Kind.ADDRESS:
                outcome, standing.too_late = await self._hold_money(connection, subject)
                standing.message = f"{outcome} {standing.message or ''}".strip()
        await asyncio.sleep(FRESH_SECONDS)
        return standing

    async def lift(
        self, kind: Kind, name: str, sender: str, *, shown: str | None = None
    ) -> Standing:
        subject, now = await self.subject(kind, name), self._clock()
        async with self._database.transaction() as connection:
            if bar := await controls.get(connection, kind, subject, lock=True):
                require_as_shown(bar, shown)
                await controls.lift(connection, kind, subject)
                await journal.record(connection, subject, _EVENTS[kind][1], sender, now, before=bar)
        await asyncio.sleep(FRESH_SECONDS)
        return Standing(kind=kind, subject=subject, barred=False)

    async def bars(self) -> list[Bar]:
        return await controls.load(self._database)

    async def pauses(self) -> list[Bar]:
        return await controls.pauses(self._database)

    async def denied(self) -> list[Bar]:
        return [bar for bar in await self.bars() if bar.kind is Kind.ADDRESS]

    async def check(self, payment: Payment, merchant: Merchant) -> None:
        """Raises `Refusal` if the merchant, a network or an address of the payment is barred."""
        if not (barred := await self._recent(None)):
            return
        if (Kind.MERCHANT, merchant.id) in barred:
            raise Refusal("merchant_paused", "the operator has paused this merchant")
        for network in (payment.network, merchant.network):
            if (Kind.NETWORK, network) in barred:
                raise Refusal("network_paused", f"the operator has paused {network}")
        for whose, network, address in (
            ("payer", payment.network, payment.payer),
            ("merchant", merchant.network, merchant.wallet),
        ):
            # Where an alias would hold the money, it is not taken in the first place.
            names = self._rules.aliases(network, address) if self._rules.deny_list else {address}
            if any((Kind.ADDRESS, name) in barred for name in names):
                raise Refusal("address_denied", f"the operator does not serve the {whose}'s wallet")

    async def covering(self, address: str) -> list[str]:
        """Returns the other denied addresses that cover this one, such as its Stellar account."""
        spellings = self._spellings(address) if self._rules.deny_list else {}
        aliases = {name for each in spellings.items() for name in self._rules.aliases(*each)}
        return sorted(await holds.denials(self._database, aliases - set(spellings.values())))

    async def late_for(self, source: Queryable, address: str) -> list[Outgoing]:
        """Returns what is signed for an address and not yet delivered, which no denial stops."""
        return [
            each
            for each in await outgoing.under_way(source)
            if address in self._rules.aliases(each.destination, each.recipient)
        ]

    async def _hold_money(
        self, connection: Connection, address: str
    ) -> tuple[str, list[LateView] | None]:
        """Orders a denial against signing, and says what it came too late for."""
        if not self._rules.deny_list:
            return "What it is owed is still paid, since holds.denyList is off.", None
        await holds.lock_against_signing(connection)
        late = await self.late_for(connection, address)
        return in_words(late), late_views(late)

    async def _read(self, _: None) -> frozenset[tuple[Kind, str]]:
        fingerprint, copy = await controls.fingerprint(self._database), self._copy
        if fingerprint != copy[0]:
            found = frozenset((bar.kind, bar.subject) for bar in await self.bars())
            copy = self._copy = (fingerprint, found)
        return copy[1]

    async def subject(self, kind: Kind, name: str) -> str:
        """Returns the stored spelling of a network's, a merchant's or an address's name."""
        if kind is Kind.MERCHANT:
            return (await find_merchant(self._database, name)).id
        names = names_of(self._settings.networks)
        spellings = self._spellings(name).values() if kind is Kind.ADDRESS else [id_of(name, names)]
        if subject := next(iter(spellings), None):
            return subject
        # A bar can outlast its network's settings.
        if name.isprintable() and await controls.get(self._database, kind, name):
            return name
        if kind is Kind.NETWORK:
            raise not_found(f"network; expected one of {choices(names)}")
        raise bad_request("expected an address on one of the networks that are served")

    def _spellings(self, address: str) -> dict[str, str]:
        """Returns an address in its stored spelling, by the networks on which it is valid."""
        found = {}
        for network, verifier in self._chains.verifiers.items():
            with suppress(ValueError):
                found[network] = verifier.address(address.strip())
        return found
