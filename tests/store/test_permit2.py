"""What is on offer, the key that `upto` names, and the tables that keep replicas in step."""

import asyncio
from unittest.mock import AsyncMock

import pytest
from msgspec.structs import replace

from tests.store.rows import NOW, merchant, settlement
from tests.store.stores import SqlStore
from tests.store.test_addresses import SERVERS
from tests.support.locks import blocks_another
from tollway.chains.ports import Misconfigured, Offer, Refusal, Unavailable
from tollway.config.load import settings_from
from tollway.devnet.chains import BASE
from tollway.gateway.settle.allowances import Allowances
from tollway.gateway.settle.kinds import Kinds
from tollway.gateway.settle.named_addresses import check_named
from tollway.operations.addresses import Addresses
from tollway.operations.gas_keys import GasKeys, Overlap
from tollway.operations.networks import Chains
from tollway.saga.records import settlement_id
from tollway.saga.table import State
from tollway.store import allowance_holds, payers, zero_charges
from tollway.store.zero_charges import ZeroCharge

TREASURY, OLD, NEW, PROXY = (f"0x{str(n) * 40}" for n in range(1, 5))


@pytest.fixture
async def store(database):
    return await SqlStore.emptied(database)


def settings_with(**table):
    table |= {"rpcUrls": "env:NODE", "treasury": TREASURY, "gasAddresses": [OLD, NEW]}
    return settings_from(SERVERS | {"networks": {BASE: table}})


def permit2(number, **changes):
    row = settlement(number, **changes)
    payment = replace(row.payment, identity=f"permit2:{number}", payer=OLD)
    return replace(row, id=settlement_id(payment), payment=payment)


class Node:
    def __init__(self, answer):
        self.lacking_code = AsyncMock(side_effect=[answer] * 9)


async def test_a_kind_is_on_offer_only_if_turned_on_and_deployed_and_that_is_remembered(store):
    def gateway(answer, **table):
        return Kinds(settings_with(**table).networks, store.database, {BASE: Node(answer)})

    on = {"schemes": "Exact, permit2, UPTO"}
    assert await gateway(Unavailable(), **on).on_offer(BASE) == {"exact"}
    with pytest.raises(Unavailable):
        await gateway(Unavailable(), **on).require(BASE, "permit2")

    up = gateway({"exact": [], "permit2": [], "upto": [PROXY]}, **on)
    assert await up.on_offer(BASE) == {"exact", "permit2"}
    await up.require(BASE, "permit2")
    with pytest.raises(Refusal, match=f"unsupported_scheme.*schemes.*no code at {PROXY}"):
        await up.require(BASE, "upto")

    for trouble in (Unavailable(), Misconfigured()):
        assert await gateway(trouble, **on).on_offer(BASE) == {"exact", "permit2"}
    upgraded = gateway({"exact": []})
    assert await upgraded.on_offer(BASE) == {"exact"}
    with pytest.raises(Refusal, match=f'unsupported_payload_type.*networks."{BASE}".schemes'):
        await upgraded.require(BASE, "permit2")


async def test_a_retired_key_may_be_named_until_its_overlap_ends_or_it_is_abandoned(store):
    settings, database = settings_with(schemes=["exact", "upto"]), store.database
    network, chains = settings.networks[BASE], Chains(settings, lambda _: None, lambda: NOW)
    chains._treasuries[BASE] = AsyncMock()
    keys = GasKeys(settings, database, chains, lambda: NOW)

    async def naming(key):
        payment = replace(permit2(1).payment, network=BASE, pay_to=TREASURY)
        offer = Offer(payment, signature_checked=True, gas_address=key, kind="upto")
        return await check_named(Addresses(settings, database, chains), offer, merchant())

    view = await keys.retire(network, OLD, Overlap(), "cli:ann")
    assert "buyers may name it until" in view.needed_because
    assert (await naming(OLD)).gas == [NEW]

    await keys.abandon(network, OLD, "cli:ann")
    for key, why in ((OLD, "is retired"), (PROXY, "is no gas key")):
        with pytest.raises(Refusal, match=f"upto_facilitator_mismatch.*{why}.*must be {NEW}"):
            await naming(key)


@pytest.mark.parametrize("first", ["zero", "settlement"])
async def test_a_charge_waits_for_a_rival_that_has_not_committed(store, first):
    row, database = permit2(1, state=State.NEW), store.database
    inserts = {
        "zero": lambda target: zero_charges.insert(target, row.id, ZeroCharge("mer_1", "a")),
        "settlement": lambda target: payers.insert(target, [payers.NewSettlement(row, None)]),
    }

    async with database.transaction() as connection:
        assert await inserts.pop(first)(connection)
        [other] = inserts.values()
        second = asyncio.create_task(other(database))
        await blocks_another(database, connection)

    assert not await second


async def test_holds_keep_their_order_until_they_end(store):
    database, (a, b, c) = store.database, (permit2(n).payment for n in range(3))
    charged = replace(a, amount=1)

    async def ahead_of(payment, seconds=60):
        return await allowance_holds.hold(database, payment, seconds)

    assert [await ahead_of(a), await ahead_of(b), await ahead_of(charged, 600)] == [[], [a], []]
    assert await ahead_of(c) == [charged, b]
    await allowance_holds.release(
        database, a.network, a.payer, [a.identity, b.identity, c.identity]
    )
    assert await ahead_of(a, 0.001) == []
    await database.execute("SELECT pg_sleep(0.002)")
    assert await ahead_of(b) == []


async def test_a_pull_that_was_given_up_holds_no_allowance(store):
    failed, live, late = permit2(1, state=State.PULL_FAILED), permit2(2), permit2(3)

    async def check_allowance(_, earlier):
        if earlier:
            raise Refusal("permit2_allowance_in_use", "")
        return set()

    reader = AsyncMock(check_allowance=check_allowance)
    allowances = Allowances(store.database, {live.payment.network: reader})
    await payers.insert(store.database, [payers.NewSettlement(failed, None)])
    await allowances.hold(failed.payment, is_accepted=True)

    await allowances.hold(live.payment, is_accepted=False)
    with pytest.raises(Refusal):
        await allowances.hold(late.payment, is_accepted=False)
