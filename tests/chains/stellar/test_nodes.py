"""The adapter on each stellar-rpc that operators run, and when that node itself fails."""

import asyncio

import pytest
from msgspec.structs import replace
from stellar_sdk import MuxedAccount, scval, xdr

from tests.chains.stellar.test_evidence import lagging, on, use_the_channel
from tests.chains.stellar.test_sending import BURN, PAYOUT, WALLETS, allow
from tests.support.rpc_proxy import answering, error, result
from tests.support.stellar_model import BUYER, CHANNELS, NOTRUST, OTHER, TREASURY
from tollway.chains.ports import Mined, Refusal, Unavailable, Void
from tollway.chains.stellar import calls, dry_runs, entries
from tollway.chains.stellar.replies import StateChange
from tollway.devnet.stellar.host import MIN_TEMPORARY_TTL
from tollway.messages.calls import Pull

CONTRACT = WALLETS[2]


@pytest.mark.parametrize("debug", [True, False], ids=["debug", "no debug"])
@pytest.mark.parametrize("version", ["27.0.0", "27.1.1", "28.0.0"])
async def test_every_kind_of_work_is_done_on_each_allowed_node(model, version, debug):
    model.act_as(version=version, preflightEnableDebug=debug)
    assert ("latestLedgerCloseTime" in model.methods.call("getHealth", None)) == (version > "27.1")
    assert ("events" in model.simulate(model.transfer(OTHER, BUYER.public_key, 1))) == debug
    await model.treasury.check()
    opening, mint = await model.treasury.opening(), model.mint(OTHER.public_key)

    await allow(model)
    assert all([await model.land(call) for call in (await model.pull(), PAYOUT, BURN, mint)])
    lost = await model.sign(PAYOUT)
    model.close(7)

    assert isinstance(await model.status(lost), Void)
    assert isinstance(await model.chain.find(mint), Mined)
    with pytest.raises(Refusal, match="already_minted"):
        await model.sign(mint)
    assert await model.verifier.burn_terms()
    assert await model.treasury.head_time() == model.now
    assert len((await model.treasury.signings(opening.cursor)).tx_hashes) == 3
    assert (await model.treasury.history(opening.cursor)).balance == await model.balance(TREASURY)


async def test_27_0_takes_no_time_from_a_backend_older_than_the_healthy_one(model, proxy):
    model.act_as(version="27.0.0")
    model.close(6)

    with proxy.using(on("getTransaction", lagging(6), times=2)):
        assert await model.treasury.head_time() == model.now


@pytest.mark.parametrize("pay_to", [*WALLETS, BUYER.public_key], ids=[*"GMC", "itself"])
async def test_without_events_any_kind_of_wallet_is_paid(model, pay_to):
    model.act_as(preflightEnableDebug=False)

    assert (await model.land(await model.pull(7, pay_to))).amount == 7


def one_more(change):
    entry = xdr.LedgerEntry.from_xdr(change["after"])
    entry.data.trust_line.balance.int64 += 1
    return change | {"after": entry.to_xdr()}


def stored_by(contract):
    return {"key": entries.contract_data(contract, scval.to_symbol("spent")).to_xdr()}


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        (lambda nonce, paid, got, other: [nonce], "no_transfer_events"),
        (lambda nonce, paid, got, other: [nonce, other, got], "event_wrong_from"),
        (lambda nonce, paid, got, other: [nonce, paid, other], "event_wrong_to"),
        (lambda nonce, paid, got, other: [nonce, one_more(paid), got], "event_wrong_amount"),
        (lambda nonce, paid, got, other: [nonce, paid, one_more(got)], "event_wrong_amount"),
        (lambda nonce, paid, got, other: [nonce, paid, got, other], "multiple_transfers"),
        (lambda nonce, paid, got, _: [nonce, paid, got, stored_by(CONTRACT)], "multiple_transfers"),
    ],
)
async def test_without_events_only_the_two_balances_may_change(model, proxy, changes, reason):
    model.act_as(preflightEnableDebug=False)
    other = model.simulate(model.transfer(OTHER, BUYER.public_key, 1))["stateChanges"][0]

    async def tampered(call, forward):
        reply = (await forward(call))["result"]
        return result(reply | {"stateChanges": changes(*reply["stateChanges"], other)})

    with proxy.using(on("simulateTransaction", tampered)), pytest.raises(Refusal, match=reason):
        await model.pull()


async def test_without_events_a_smart_wallet_may_write_its_own_storage(model):
    model.act_as(preflightEnableDebug=False)
    payment = (await model.pull(7, CONTRACT)).payment
    simulation = await model.client.node.simulate(calls.pull(payment))
    _, *balances = simulation.state_changes
    backwards = [replace(each, before=each.after, after=each.before) for each in balances]
    own = replace(balances[0], before=None, after=None, **stored_by(CONTRACT))

    dry_runs.check_pull(
        model.network,
        replace(simulation, state_changes=[*backwards, own]),
        replace(payment, payer=CONTRACT, pay_to=BUYER.public_key),
    )


def restoring(simulation, *keys):
    """The simulation as the host gives it when these entries are archived: as if they were new."""
    data, changes = simulation.resources, {each.key: each for each in simulation.state_changes}
    for key in keys:
        changes[key] = StateChange(key, after=changes[key].after if key in changes else None)
    data.resources.footprint.read_write = list(map(xdr.LedgerKey.from_xdr, changes))
    places = [xdr.Uint32(list(changes).index(key)) for key in keys]
    data.ext = xdr.SorobanTransactionDataExt(1, xdr.SorobanResourcesExtV0(places))
    return replace(simulation, transaction_data=data.to_xdr(), state_changes=[*changes.values()])


async def test_without_events_archived_entries_are_restored_and_the_rest_is_checked(model):
    model.act_as(preflightEnableDebug=False)
    await model.land(await model.pull(500, CONTRACT))
    payment = (await model.pull(100, CONTRACT)).payment
    simulation = await model.client.node.simulate(calls.pull(payment))
    _, paid, got = (each.key for each in simulation.state_changes)
    other = stored_by(model.network.token_messenger)["key"]

    for archived in ([got], [paid], [paid, got], [other]):
        dry_runs.check_pull(model.network, restoring(simulation, *archived), payment)

    for archived in (got, paid, other):
        with pytest.raises(Refusal, match="event_wrong_amount"):
            dry_runs.check_pull(
                model.network, restoring(simulation, archived), replace(payment, amount=99)
            )
    writes_more = replace(simulation, state_changes=[*simulation.state_changes, StateChange(other)])
    with pytest.raises(Refusal, match="multiple_transfers"):
        dry_runs.check_pull(model.network, restoring(writes_more, got), payment)


@pytest.mark.parametrize("debug", [True, False], ids=["debug", "no debug"])
async def test_paying_the_issuer_is_no_transfer(model, debug):
    model.act_as(preflightEnableDebug=debug)

    with pytest.raises(Refusal, match="event_not_transfer"):
        await model.pull(pay_to=MuxedAccount(model.network.usdc_issuer, 1).account_muxed)


async def test_a_simulation_that_shows_nothing_passes_no_payment(model, proxy):
    async def stripped(call, forward):
        return result((await forward(call))["result"] | {"events": None, "stateChanges": None})

    with proxy.using(stripped), pytest.raises(Unavailable, match="neither events nor"):
        await model.pull()


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (result({"error": "preflight queue full", "latestLedger": 0}), "preflight queue full"),
        (result({"error": "HostError: Error(Storage, InternalError)", "latestLedger": 0}), "Inter"),
        (error("request failed to process due to internal issue", -32003), "internal issue"),
        (error("monthly capacity limit exceeded", 429), "monthly capacity"),
    ],
)
async def test_a_nodes_own_failure_refuses_nothing_and_keeps_its_words(model, proxy, reply, words):
    pull = await model.pull()
    asks = (model.pull, model.verifier.burn_terms, model.treasury.check, lambda: model.sign(pull))

    for ask in asks:
        with (
            proxy.using(answering("simulateTransaction", reply)),
            pytest.raises(Unavailable, match=words),
        ):
            await ask()


async def test_an_entry_that_a_simulation_failed_to_read_refuses_nothing(model, proxy):
    """stellar-rpc tells the host that an entry is absent when it cannot reach its core."""

    def failing(reply, times):
        async def fault(call, forward):
            return result((await forward(call))["result"] | reply)

        return proxy.using(on("simulateTransaction", fault, times))

    with failing({"error": "HostError: Error(Auth, InvalidAction)"}, times=1):
        assert await model.pull()
    with failing({"results": [{"xdr": scval.to_void().to_xdr()}]}, times=1):
        assert await model.verifier.burns_to(BURN.destination_domain)
    with (
        failing({"error": "HostError: Error(Storage, MissingValue)"}, times=None),
        pytest.raises(Unavailable),
    ):
        await model.pull()
    with pytest.raises(Refusal, match="trustline"):
        await model.pull(pay_to=NOTRUST.public_key)


async def test_a_fresh_chain_without_keys_reaches_every_verdict(model):
    channel = CHANNELS[0]
    model.open(channel.public_key, usdc=0)
    pulls = [await model.pull(nonce=nonce) for nonce in (1, 2, 3)]
    rival = await model.pull(7, OTHER.public_key, nonce=2)
    attempts = [await model.sign(PAYOUT, model.only(each)) for each in CHANNELS]
    await model.chain.broadcast([attempts[1].signed])
    use_the_channel(model)
    for made in (pulls[0], rival):
        model.run(calls.pull(made.payment))
    model.close(12)

    async def verdicts():
        found = await asyncio.gather(*map(model.chain.find, pulls))
        return [*found, *(await model.chain.observe(attempts)).values()]

    first = await verdicts()
    model.chain = model.fresh_chain()

    assert [type(each) for each in first] == [Mined, Void, Void, Void, Mined, Void]
    assert await verdicts() == first


@pytest.mark.parametrize("is_used", [False, True])
async def test_a_fresh_chain_judges_a_forgotten_nonce_by_the_payers_balance(model, is_used):
    model.close()
    payment = model.offer(model.terms(), ledgers=MIN_TEMPORARY_TTL + 10).payment
    pull = Pull(replace(payment, anchor=model.latest))
    if is_used:
        model.run(calls.pull(payment))
    model.close(MIN_TEMPORARY_TTL + 20)

    assert isinstance(await model.fresh_chain().find(pull), Mined if is_used else Void)
