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
from tollway.operations.api_keys import new_key
from tollway.operations.errors import ApiError, bad_request
from tollway.operations.json_body import Json
from tollway.operations.lookups import find_merchant, find_network
from tollway.operations.networks import Chains
from tollway.operations.paging import MAX_PAGE
from tollway.operations.parsing import atomic_units, changed_fields
from tollway.operations.settlements import Journaled
from tollway.saga.merchants import Merchant, PayoutPolicy
from tollway.saga.signals import SignalKind
from tollway.store import listings, merchants, pools, signals
from tollway.store.database import Database

_DESTINATION: Final = frozenset({"network", "wallet"})

Name = Annotated[str, Meta(max_length=200, pattern=r"^[^\x00-\x1f\x7f]*$")]


class Policy(Json):
    # In millionths of a USDC.
    threshold: str | int
    max_age_seconds: Annotated[int, Meta(ge=1, le=366 * 86400)]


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


class NewMerchant(Json):
    wallet: str
    network: str
    payout: Policy | None = None
    name: Name = ""
    pay_unclaimed: bool = False
    keyless: bool = False
    # Lists its resources in the public catalogue.
    discoverable: bool = False


class MerchantView(Json, kw_only=True):
    merchant_id: str
    name: str
    wallet: str
    network: str
    payout: Policy | None = None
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
        self._clock = clock

    async def add(self, new: NewMerchant, sender: str) -> MerchantView:
        merchant = Merchant(
            id=f"mer_{secrets.token_hex(12)}",
            name=new.name,
            policy=_policy(new.payout),
            pay_unclaimed=new.pay_unclaimed,
            keyless=new.keyless,
            created_at=self._clock(),
            **await self._destination(new.network, new.wallet),
        )
        api_key = new_key()
        async with self._database.transaction() as connection:
            await merchants.save(connection, merchant)
            await merchants.add_key(connection, merchant.id, api_key)
            await listings.set_discoverable(connection, merchant.id, new.discoverable)
            await journal.record(connection, merchant.id, "registered", sender, self._clock())
        return replace(self.view(merchant, new.discoverable), api_key=api_key)

    async def change(self, id: str, change: MerchantChange, sender: str) -> MerchantView:
        changes = changed_fields(change)
        current = await self.get(id)
        changes.pop("discoverable", None)
        if "payout" in changes:
            changes["policy"] = _policy(changes.pop("payout"))
        if named := changes.keys() & _DESTINATION:
            network = changes.get("network", current.network)
            changes |= await self._destination(network, changes.get("wallet", current.wallet))

        # The lock keeps the coordinator from opening a payout to the old wallet meanwhile.
        async with self._database.transaction() as connection:
            old = await merchants.get(connection, current.id, lock=True) or current
            # The half that the change does not name was read before the lock.
            for field in _DESTINATION - named if named else ():
                if getattr(old, field) != getattr(current, field):
                    message = f"the merchant's {field} changed meanwhile: look, and try again"
                    raise ApiError(409, "merchant_changed", message)
            await merchants.save(connection, new := replace(old, **changes))
            if (new.network, new.wallet) != (old.network, old.wallet):
                payouts = await merchants.lock_voidable_payouts(connection, new.id)
                await signals.put(connection, payouts, SignalKind.VOID, sender, self._clock())
            if change.discoverable is not UNSET:
                await listings.set_discoverable(connection, new.id, change.discoverable)
            detail = msgspec.json.encode(change).decode()
            await journal.record(connection, new.id, "changed", sender, self._clock(), detail)
        return await self.show(new.id)

    async def pay_now(self, id: str, sender: str) -> Journaled:
        merchant, now = await self.get(id), self._clock()
        async with self._database.transaction() as connection:
            await pools.pay_now(connection, merchant.id, now)
            await journal.record(connection, merchant.id, "pay_now_requested", sender, now)
        return Journaled(id=id, signal="pay_now")

    async def get(self, id: str) -> Merchant:
        return await find_merchant(self._database, id)

    async def show(self, id: str) -> MerchantView:
        return (await self._views([await self.get(id)]))[0]

    async def page(self, cursor: str = "") -> MerchantPage:
        found = await merchants.page(self._database, cursor, MAX_PAGE)
        next_cursor = found[-1].id if len(found) == MAX_PAGE else None
        return MerchantPage(items=await self._views(found), next_cursor=next_cursor)

    async def _views(self, found: list[Merchant]) -> list[MerchantView]:
        opted_in = await listings.discoverable(self._database, [m.id for m in found])
        return [self.view(merchant, merchant.id in opted_in) for merchant in found]

    def view(self, merchant: Merchant, discoverable: bool | None = None) -> MerchantView:
        base, policy = public_url(self._settings), merchant.policy
        return MerchantView(
            merchant_id=merchant.id,
            name=merchant.name,
            wallet=merchant.wallet,
            network=merchant.network,
            payout=Policy(threshold=str(policy.threshold), max_age_seconds=policy.max_age_seconds)
            if policy
            else None,
            pay_unclaimed=merchant.pay_unclaimed,
            keyless=merchant.keyless,
            suspended=merchant.suspended,
            discoverable=discoverable,
            created_at=merchant.created_at,
            facilitator_url=f"{base}/m/{merchant.id}",
            facilitator_addresses=self._chains.treasury_addresses,
        )

    async def _destination(self, network_name: str, text: str) -> dict[str, Any]:
        network = find_network("network", network_name, self._settings.networks)
        verifier = self._chains.verifiers[network.id]
        try:
            wallet = verifier.wallet(text.strip())
        except ValueError as error:
            raise bad_request(f"wallet: {error}") from None
        # What the merchant can mend later, such as a missing trustline, refuses payments instead.
        room = await self._chains.room((network.id, wallet))
        if isinstance(room, Refusal) and not room.can_heal:
            raise bad_request(f"wallet: {room.detail}")
        return {"network": network.id, "wallet": wallet, "target": verifier.mint_target(wallet)}


def _policy(policy: Policy | None) -> PayoutPolicy | None:
    if policy is None:
        return None
    try:
        threshold = atomic_units(policy.threshold)
    except ValueError as error:
        raise bad_request(f"payout.threshold: {error}") from None
    return PayoutPolicy(threshold=threshold, max_age_seconds=policy.max_age_seconds)
