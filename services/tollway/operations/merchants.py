"""Registers and changes merchants, for the admin API and the command line alike."""

import secrets
from datetime import datetime
from typing import Annotated, Any, Final

import msgspec
from msgspec import UNSET, Meta, UnsetType
from msgspec.structs import replace

from tollway.chains.ports import Refusal
from tollway.clock import Clock
from tollway.config.settings import Settings
from tollway.operations import journal
from tollway.operations.addresses import Addresses
from tollway.operations.api_keys import new_key
from tollway.operations.errors import ApiError, bad_request
from tollway.operations.hold_views import Held
from tollway.operations.json_body import Json
from tollway.operations.lookups import find_merchant, find_network
from tollway.operations.merchant_search import MerchantSearch
from tollway.operations.merchant_terms import Policy as Policy
from tollway.operations.merchant_terms import Prices, policy_of, policy_view, prices_of, prices_view
from tollway.operations.networks import Chains
from tollway.operations.paging import MAX_PAGE
from tollway.operations.parsing import changed_fields
from tollway.operations.settlements import Journaled
from tollway.operations.wallet_changes import Admin, PendingChange, WalletChanges, view_of
from tollway.saga.merchants import Merchant
from tollway.store import listings, merchants, pools, treasuries, wallet_changes
from tollway.store.database import Connection, Database

DESTINATION: Final = frozenset({"network", "wallet"})

Name = Annotated[str, Meta(max_length=200, pattern=r"^[^\x00-\x1f\x7f]*$")]


class MerchantChange(Json):
    wallet: str | UnsetType = UNSET
    network: str | UnsetType = UNSET
    # Null makes payouts immediate.
    payout: Policy | UnsetType | None = UNSET
    name: Name | UnsetType = UNSET
    pay_unclaimed: bool | UnsetType = UNSET
    keyless: bool | UnsetType = UNSET
    suspended: bool | UnsetType = UNSET
    discoverable: bool | UnsetType = UNSET
    # They replace all of its own prices. Null gives it those of the settings.
    prices: Prices | UnsetType | None = UNSET


class NewMerchant(Json):
    wallet: str
    network: str
    payout: Policy | None = None
    name: Name = ""
    pay_unclaimed: bool = False
    keyless: bool = False
    # Lists its resources in the public catalogue.
    discoverable: bool = False
    prices: Prices | None = None


class MerchantView(Json, kw_only=True):
    merchant_id: str
    name: str
    wallet: str
    network: str
    payout: Policy | None = None
    prices: Prices | None = None
    pay_unclaimed: bool
    keyless: bool
    suspended: bool
    discoverable: bool | None = None
    created_at: datetime
    facilitator_url: str
    # By network: what the seller puts in `payTo`.
    facilitator_addresses: dict[str, str]
    # Shown once, at registration.
    api_key: str | None = None
    pending_wallet_change: PendingChange | None = None
    # Only operators see it.
    held: Held | None = None


class MerchantPage(Json):
    items: list[MerchantView]
    next_cursor: str | None


def public_url(settings: Settings) -> str:
    return (settings.gateway.public_url or f"http://{settings.gateway.listen}").rstrip("/")


class Merchants:
    """Registers, changes and shows merchants. Raises `ApiError`."""

    def __init__(
        self, settings: Settings, database: Database, chains: Chains, clock: Clock
    ) -> None:
        self._settings = settings
        self._database = database
        self._chains = chains
        self._addresses = Addresses(settings, database, chains)
        self._clock = clock
        self.wallet_changes = WalletChanges(settings, database, chains, clock)
        self.search = MerchantSearch(settings, database, chains)

    async def add(self, new: NewMerchant, sender: str) -> MerchantView:
        merchant = Merchant(
            id=f"mer_{secrets.token_hex(12)}",
            name=new.name.strip(),
            policy=policy_of(new.payout),
            prices=prices_of(new.prices),
            pay_unclaimed=new.pay_unclaimed,
            keyless=new.keyless,
            created_at=self._clock(),
            **await self._destination(new.network, new.wallet),
        )
        # Read first: once the merchant is stored, nothing may keep its key from being shown.
        api_key, pay_to = new_key(), await self._addresses.pay_to()
        async with self._database.transaction() as connection:
            await merchants.add(connection, merchant)
            await merchants.add_key(connection, merchant.id, api_key)
            if new.discoverable:
                await listings.set_discoverable(connection, merchant.id, True)
            after, now = _details(merchant, new.discoverable), self._clock()
            await journal.record(connection, merchant.id, "registered", sender, now, after=after)
        return replace(self.view(merchant, new.discoverable, pay_to), api_key=api_key)

    async def change(
        self, id: str, change: MerchantChange, sender: str, *, token: str | None = None
    ) -> MerchantView:
        """`token` is the sender's admin token, which counts as one of a wallet's approvals."""
        changes = changed_fields(change)
        current = await self.get(id)
        changes.pop("discoverable", None)
        if "name" in changes:
            changes["name"] = changes["name"].strip()
        if "payout" in changes:
            changes["policy"] = policy_of(changes.pop("payout"))
        if "prices" in changes:
            changes["prices"] = prices_of(changes["prices"])
        if named := changes.keys() & DESTINATION:
            network = changes.get("network", current.network)
            changes |= await self._destination(network, changes.get("wallet", current.wallet))

        # The lock keeps the coordinator from opening a payout to the old wallet meanwhile.
        async with self._database.transaction() as connection:
            old = await merchants.get(connection, current.id, lock=True) or current
            # The half that the change does not name was read before the lock.
            for field in DESTINATION - named if named else ():
                if getattr(old, field) != getattr(current, field):
                    message = f"the merchant's {field} changed meanwhile: look, and try again"
                    raise ApiError(409, "merchant_changed", message)
            new = replace(old, **changes)
            if (new.network, new.wallet) == (old.network, old.wallet):
                await merchants.save(connection, new)
            elif self._settings.changes.wallets_wait:
                admin = Admin(sender, token)
                await self.wallet_changes.request(connection, old, new.network, new.wallet, admin)
                new = replace(new, network=old.network, wallet=old.wallet, target=old.target)
                await merchants.save(connection, new)
            else:
                await self.wallet_changes.move(connection, new, sender)
            await self._finish(connection, old, new, change, sender)
        return await self.show(new.id)

    async def _finish(
        self,
        connection: Connection,
        old: Merchant,
        new: Merchant,
        change: MerchantChange,
        sender: str,
    ) -> None:
        """Sets whether the merchant is listed, and journals the whole change."""
        listed = was_listed = old.id in await listings.discoverable(connection, [old.id])
        if change.discoverable is not UNSET:
            await listings.set_discoverable(connection, old.id, listed := change.discoverable)
        before, after = _details(old, was_listed), _details(new, listed)
        detail, now = msgspec.json.encode(change).decode(), self._clock()
        await journal.record(
            connection, old.id, "changed", sender, now, detail, before=before, after=after
        )

    async def pay_now(self, id: str, sender: str) -> Journaled:
        merchant, now = await self.get(id), self._clock()
        async with self._database.transaction() as connection:
            await pools.pay_now(connection, merchant.id, now)
            before, after = {"payNowAt": merchant.pay_now_at}, {"payNowAt": now}
            await journal.record(
                connection,
                merchant.id,
                "pay_now_requested",
                sender,
                now,
                before=before,
                after=after,
            )
        return Journaled(id=id, signal="pay_now")

    async def get(self, id: str) -> Merchant:
        return await find_merchant(self._database, id)

    async def show(self, id: str) -> MerchantView:
        return (await self._views([await self.get(id)]))[0]

    async def page(self, cursor: str = "", matching: str = "") -> MerchantPage:
        """Returns all merchants in order of id, or those that match a search in order of name."""
        if matching.strip():
            matches, _, next_cursor = await self.search.find(matching, MAX_PAGE, cursor)
            return MerchantPage(items=await self._views(matches), next_cursor=next_cursor)
        found = await merchants.page(self._database, cursor, MAX_PAGE)
        next_cursor = found[-1].id if len(found) == MAX_PAGE else None
        return MerchantPage(items=await self._views(found), next_cursor=next_cursor)

    async def _views(self, found: list[Merchant]) -> list[MerchantView]:
        ids = [merchant.id for merchant in found]
        opted_in = await listings.discoverable(self._database, ids)
        pending = await wallet_changes.of_merchants(self._database, ids)
        pay_to = await self._addresses.pay_to()
        views = [self.view(merchant, merchant.id in opted_in, pay_to) for merchant in found]
        for view in views:
            if change := pending.get(view.merchant_id):
                view.pending_wallet_change = view_of(change)
        return views

    def view(
        self,
        merchant: Merchant,
        discoverable: bool | None = None,
        pay_to: dict[str, str] | None = None,
    ) -> MerchantView:
        base = public_url(self._settings)
        return MerchantView(
            merchant_id=merchant.id,
            name=merchant.name,
            wallet=merchant.wallet,
            network=merchant.network,
            payout=policy_view(merchant.policy),
            prices=prices_view(merchant.prices),
            pay_unclaimed=merchant.pay_unclaimed,
            keyless=merchant.keyless,
            suspended=merchant.suspended,
            discoverable=discoverable,
            created_at=merchant.created_at,
            facilitator_url=f"{base}/m/{merchant.id}",
            facilitator_addresses=self._chains.treasury_addresses if pay_to is None else pay_to,
        )

    async def _destination(self, network_name: str, text: str) -> dict[str, Any]:
        network = find_network("network", network_name, self._settings.networks)
        verifier = self._chains.verifiers[network.id]
        try:
            wallet = verifier.wallet(text.strip())
        except ValueError as error:
            raise bad_request(f"wallet: {error}") from None
        if (await treasuries.roster(self._database, network)).find(wallet):
            raise bad_request("wallet: this was one of Tollway's own treasuries")
        # What the merchant can mend later, such as a missing trustline, refuses payments instead.
        room = await self._chains.room((network.id, wallet))
        if isinstance(room, Refusal) and not room.can_heal:
            raise bad_request(f"wallet: {room.detail}")
        return {"network": network.id, "wallet": wallet, "target": verifier.mint_target(wallet)}


def _details(merchant: Merchant, discoverable: bool) -> MerchantChange:
    """Returns all that can be changed, for the journal."""
    return MerchantChange(
        wallet=merchant.wallet,
        network=merchant.network,
        payout=policy_view(merchant.policy),
        name=merchant.name,
        pay_unclaimed=merchant.pay_unclaimed,
        keyless=merchant.keyless,
        suspended=merchant.suspended,
        discoverable=discoverable,
        prices=prices_view(merchant.prices) or UNSET,
    )
