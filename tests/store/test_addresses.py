"""Which treasuries and gas keys a gateway advertises and accepts, as the database changes."""

import asyncio
from datetime import timedelta
from unittest.mock import AsyncMock, Mock

import pytest
from msgspec.structs import replace
from stellar_sdk import Keypair

from tests.store.rows import NOW, merchant, settlement, signing
from tests.store.stores import SqlStore
from tests.support.locks import blocks_another
from tests.support.solana_payloads import ACCEPTED, read
from tollway.chains.ports import History, Offer, Refusal
from tollway.chains.solana.addresses import derived, parse_address
from tollway.config.load import settings_from
from tollway.devnet.chains import SOLANA, STELLAR
from tollway.devnet.stellar.client import Client
from tollway.gateway.protocols import mpp
from tollway.gateway.settle.charges import Charges, Price
from tollway.gateway.settle.named_addresses import check_named
from tollway.gateway.settle.payments import ParsedPayment, Payments
from tollway.loops import Outage
from tollway.operations import addresses, gas_keys
from tollway.operations.addresses import Addresses
from tollway.operations.errors import ApiError
from tollway.operations.gas_keys import GasKeys, Overlap, note_settings, views_of
from tollway.operations.networks import Chains
from tollway.saga.table import State
from tollway.store import standings
from tollway.store.rosters import Standing
from tollway.store.treasuries import SqlTreasuryBook

PAYLOAD, TERMS = read(ACCEPTED["python"])
GAS = TERMS.extra["feePayer"]
OLD, NEW, SPARE_GAS, WALLET = (str(derived(parse_address(GAS), bytes([n]))) for n in range(4))
SERVERS = {"database": {"url": "env:DATABASE"}, "nats": {"urls": "env:NATS"}}
HOUR = timedelta(hours=1)
SELLER = merchant(network=SOLANA, wallet=WALLET)


class Replica:
    """A gateway's and a command's view, with a node that shows gas on every account."""

    def __init__(self, database, **changes):
        table = {"rpcUrls": "env:NODE", "treasury": OLD, "otherTreasuries": [{"address": NEW}]}
        networks = {SOLANA: table | {"gasAddresses": [GAS, SPARE_GAS]} | changes}
        self.settings = settings_from(SERVERS | {"networks": networks})
        self.network, self.database = self.settings.networks[SOLANA], database
        self.chains = Chains(self.settings, lambda _: None, lambda: NOW)
        self.node = self.chains._treasuries[SOLANA] = AsyncMock()
        self.addresses = Addresses(self.settings, database, self.chains)
        self.keys = GasKeys(self.settings, database, self.chains, lambda: NOW)

    async def refusal(self, pay_to, gas=SPARE_GAS):
        offer = Offer(paying(pay_to).payment, signature_checked=True, gas_address=gas)
        try:
            await check_named(self.addresses, offer, SELLER)
        except Refusal as refused:
            return str(refused)
        return None

    async def fee_payer(self):
        standing = await self.addresses.fresh(SOLANA)
        return self.chains.verifier_of(standing.network).supported_extra()["feePayer"]

    async def retire(self, address, seconds):
        return await self.keys.retire(self.network, address, Overlap(seconds), "cli:ann")


def paying(pay_to, number=1):
    made = settlement(number, State.NEW, network=SOLANA)
    return replace(made, payment=replace(made.payment, network=SOLANA, pay_to=pay_to))


@pytest.fixture
async def store(database):
    store = await SqlStore.emptied(database)
    await store.save(SELLER)
    for tag in ("", NEW):
        await SqlTreasuryBook(database, Replica(database).network, tag).open(
            History(cursor="1", balance=0)
        )
    return store


@pytest.fixture
def replica(store, monkeypatch):
    """What it has read never grows old."""
    monkeypatch.setattr(addresses, "FRESH_SECONDS", 3600)
    return Replica(store.database)


async def hand_over(connection, replica, standing=Standing.RETIRING, overlap=HOUR, heir=NEW):
    roster = await standings.lock(connection, replica.network)
    await standings.put(connection, roster.find(OLD), standing, overlap)
    if heir:
        await standings.put(connection, roster.find(heir), Standing.CURRENT)


async def replace_treasury(replica, *how, **options):
    async with replica.database.transaction() as connection:
        await hand_over(connection, replica, *how, **options)


# Treasuries


async def test_a_replica_that_has_not_heard_of_a_replacement_accepts_both_treasuries(replica):
    assert await replica.refusal(OLD) is None
    assert f"not in use yet: payTo must be {OLD}" in await replica.refusal(NEW)

    await replace_treasury(replica)

    assert [await replica.refusal(pay_to) for pay_to in (NEW, OLD, WALLET)] == [None] * 3
    assert await replica.addresses.pay_to() == {SOLANA: NEW}
    assert (await replica.addresses.fresh(SOLANA)).network.treasury == NEW


async def test_settings_that_lack_the_new_treasury_go_on_with_the_old(replica):
    await replace_treasury(replica)
    behind = Replica(replica.database, otherTreasuries=[])

    assert await behind.refusal(OLD) is None
    assert await behind.addresses.pay_to() == {SOLANA: OLD}


@pytest.mark.parametrize("how", [(Standing.RETIRING, timedelta()), (Standing.LEAKED, HOUR)])
async def test_a_treasury_that_takes_no_more_is_refused_with_the_new_address(replica, store, how):
    await replace_treasury(replica, *how)

    assert await replica.refusal(OLD) == (
        f"invalid_payment_requirements: the treasury {OLD} has been replaced: payTo must be {NEW}"
    )
    assert not await store.accept(paying(OLD))
    assert await store.accept(paying(NEW))


async def test_a_leaked_treasury_without_a_successor_stops_all_but_direct_payments(replica):
    await replace_treasury(replica, Standing.LEAKED, heir=None)

    assert (await replica.refusal(OLD)).startswith("treasury_unavailable")
    assert await replica.refusal(WALLET) is None
    assert await replica.addresses.pay_to() == {}


async def test_a_payment_that_passed_its_checks_before_a_leak_is_not_stored_after(replica, store):
    late = paying(OLD)
    payments = Payments(
        replica.settings, store.database, AsyncMock(), replica.chains, Mock(), lambda: NOW, Mock()
    )
    payments._solvency = AsyncMock(**{"ceiling.return_value": None})
    payments._solvency.exact_ceiling.side_effect = AssertionError("it is tried again")
    offer = Offer(late.payment, signature_checked=True)
    parsed = ParsedPayment(offer=offer, terms=TERMS, merchant=SELLER, protocol="x402")
    await check_named(payments.addresses, offer, SELLER)

    async with store.database.transaction() as connection:
        await hand_over(connection, replica, Standing.LEAKED)
        storing = asyncio.create_task(payments._store(late, parsed))
        await blocks_another(store.database, connection)

    with pytest.raises(Refusal, match=f"payTo must be {NEW}"):
        await storing
    assert await store.get(late.id) is None


async def test_what_is_supported_is_known_without_the_database(replica, monkeypatch):
    await replica.retire(GAS, 60)
    await replica.addresses.fresh(SOLANA)
    monkeypatch.setattr(addresses.treasuries, "rosters", AsyncMock(side_effect=Outage("away")))

    assert (await replica.addresses.last_known())[SOLANA].gas == [SPARE_GAS]
    starting = Replica(replica.database).addresses
    assert (await starting.last_known())[SOLANA].gas == [GAS, SPARE_GAS]


# Gas keys


async def journal_of(store):
    rows = await store.database.fetch("SELECT event, sender, detail FROM journal ORDER BY id")
    return list(map(tuple, rows))


async def test_a_retired_fee_payer_is_accepted_for_its_overlap_and_never_offered(replica, store):
    assert await replica.fee_payer() == GAS

    await replica.retire(f" {GAS}\n", 3600)
    assert (await replica.fee_payer(), await replica.refusal(OLD, GAS)) == (SPARE_GAS, None)
    lanes = await store.journal(replica.network).lanes([GAS, SPARE_GAS])
    assert [lane.is_retired for lane in lanes.values()] == [True, False]

    await replica.retire(GAS, 0)
    await replica.addresses.fresh(SOLANA)
    assert f"extra.feePayer must be {SPARE_GAS}" in await Replica(store.database).refusal(OLD, GAS)

    for _ in range(2):
        await replica.keys.reinstate(replica.network, GAS, "cli:bob")
    assert (await replica.refusal(OLD, GAS), await replica.fee_payer()) == (None, GAS)
    assert await journal_of(store) == [
        *[("gas_key_retired", "cli:ann", GAS)] * 2,
        ("gas_key_reinstated", "cli:bob", GAS),
    ]


async def test_a_key_is_not_retired_unless_another_can_take_its_work(replica):
    penniless = Replica(replica.database)
    penniless.node.gas_balance.return_value = 0
    with pytest.raises(ApiError, match=f"{SPARE_GAS} would take its work"):
        await penniless.retire(GAS, 0)
    with pytest.raises(ApiError, match="not in the gasAddresses"):
        await replica.retire(WALLET, 0)

    both = (replica.retire(address, 0) for address in (GAS, SPARE_GAS))
    outcomes = await asyncio.gather(*both, return_exceptions=True)

    [refused] = [outcome for outcome in outcomes if isinstance(outcome, ApiError)]
    assert refused.problem.error == "last_gas_key"


async def test_what_expires_by_itself_is_not_abandoned(replica):
    await replica.retire(GAS, 0)
    with pytest.raises(ApiError, match="expire by themselves"):
        await replica.keys.abandon(replica.network, GAS, "cli:ann")


async def test_a_key_is_safe_to_drop_only_once_nothing_can_need_it(replica, store, monkeypatch):
    async def why():
        return (await replica.keys.show(replica.network, GAS)).needed_because

    waiting = replace(paying(OLD), created_at=NOW.replace(year=2020))
    await store.put(waiting)
    _, attempt = signing(signer=GAS, slot=None)
    await store.journal(replica.network).insert(store.database, [attempt], replacement=False)
    assert await why() == "it is in use"
    assert "buyers may name it until" in (await replica.retire(GAS, 60)).needed_because
    await replica.retire(GAS, 0)
    assert await why() == "1 of its transactions can still land"

    dropped_early = Replica(store.database, gasAddresses=[SPARE_GAS]).network
    views = await views_of(store.database, dropped_early)
    assert [(v.address, v.standing) for v in views] == [(SPARE_GAS, "in_use"), (GAS, "dropped")]

    await store.database.execute("UPDATE attempts SET ending = 'void'")
    assert await why() == "1 payments that may name it are still to be pulled"
    await store.database.execute("UPDATE settlements SET state = 'pull_failed'")
    assert "may show for another" in await why()
    monkeypatch.setattr(gas_keys, "LATE_WORK_SECONDS", 0)
    assert await why() is None


async def test_a_change_of_the_settings_is_journaled_once(store):
    for listed in (["b", "C"], ["C", "b"], ["b", "a"], ["a", "b"]):
        await note_settings(store.database, SOLANA, listed, "settings", NOW)

    assert await journal_of(store) == [("gas_keys_changed", "settings", "added a, dropped C")]


async def test_a_former_fee_payer_is_good_for_a_repeat_and_for_no_new_payment(store):
    former = Replica(store.database, gasAddresses=[SPARE_GAS], ownAddresses=[GAS])
    verifier = former.chains.verifiers[SOLANA]

    offer = verifier.parse(PAYLOAD, TERMS)

    assert offer.gas_address == GAS
    with pytest.raises(Refusal, match="fee_payer_not_managed"):
        await verifier.check(offer, TERMS)


# Hosted charges


async def test_a_challenge_from_before_a_replacement_is_answered_as_it_was_made(store):
    old, new, gas, buyer = (Keypair.random() for _ in range(4))
    table = {"rpcUrls": "env:NODE", "treasury": old.public_key, "gasAddresses": [gas.public_key]}
    table["otherTreasuries"] = [{"address": new.public_key}]
    settings = settings_from(SERVERS | {"networks": {STELLAR: table}})
    network, database = settings.networks[STELLAR], store.database
    await database.execute("INSERT INTO challenge_secret (secret) VALUES ('secret')")
    for tag in ("", new.public_key):
        await SqlTreasuryBook(database, network, tag).open(History(cursor="1", balance=0))

    async def asking(amount):
        chains = Chains(settings, lambda _: None, lambda: NOW)
        charges = Charges(settings, database, chains, lambda: NOW)
        return charges, await charges.open(SELLER, Price(amount=amount))

    def answer(challenge, pay_to):
        signed = Client(STELLAR, None).payment(buyer, network.usdc, pay_to, 10**7, 100)
        credential = mpp.Credential(challenge, {"type": "transaction", **signed})
        return f"Payment {mpp.encode(credential)}"

    _, first = await asking("1")
    async with database.transaction() as connection:
        before, after = (await standings.lock(connection, network)).rows
        await standings.put(connection, before, Standing.RETIRING, HOUR)
        await standings.put(connection, after, Standing.CURRENT)
    charges, second = await asking("1")

    assert mpp.recipient_of(second.challenge) == new.public_key
    parsed = charges.parse(second, answer(first.challenge, old.public_key))
    assert parsed.offer.payment.pay_to == old.public_key
    forged = mpp.with_recipient(first.challenge, gas.public_key)
    with pytest.raises(Refusal, match="it was changed"):
        charges.parse(second, answer(forged, gas.public_key))
    with pytest.raises(Refusal, match="another charge"):
        charges.parse((await asking("2"))[1], answer(first.challenge, old.public_key))
