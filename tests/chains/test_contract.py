"""What chains/ports.py promises, asked of every family in the same words."""

import aiohttp
import pytest
from msgspec.structs import replace

from tests.chains.rig import Rig
from tests.support.rpc_proxy import answering, result, rpc_proxy
from tests.support.signers.keys import SECRET_OF
from tests.support.signers.memory import PlainKey
from tollway.chains import families
from tollway.chains.cctp import Message
from tollway.chains.families import adapter_of, known_networks
from tollway.chains.network import OtherTreasury
from tollway.chains.ports import (
    Depth,
    Keys,
    Mined,
    Misconfigured,
    NeedsUpkeep,
    Refusal,
    StaleAttestation,
    Unavailable,
    Unseen,
)
from tollway.chains.rpc import JsonRpc
from tollway.devnet.attester import attest
from tollway.devnet.chains import ARBITRUM, BASE, SOLANA, STELLAR, family_of, local_chain
from tollway.devnet.ports import BUYER_USDC
from tollway.messages.calls import Burn, Mint, MintTarget, Pull, Transfer
from tollway.runtime.process import rpc_of
from tollway.runtime.sending import chain_of

BLOCK_SECONDS = {BASE: 0.1, SOLANA: 0.1, STELLAR: 0.25}
PEER = known_networks()[ARBITRUM]
PEER_WALLET = MintTarget(recipient=bytes(12) + b"\x5e" * 20)


@pytest.fixture(scope="module", params=(BASE, SOLANA, STELLAR), ids=family_of)
async def rig(request, tmp_path_factory):
    """With 100 USDC in the treasury."""
    folder, network = tmp_path_factory.mktemp("chain"), request.param
    async with local_chain(network, folder, block_seconds=BLOCK_SECONDS[network]) as running:
        rig = Rig(running)
        await rig.land(await rig.pull(rig.units(100_000_000)))
        yield rig


@pytest.fixture
async def proxied(rig):
    """A second process on the same chain, and the proxy through which it reaches the node."""
    async with rpc_proxy(rig.running.url) as proxy, aiohttp.ClientSession() as http:
        yield Rig(rig.running, rpc=JsonRpc(http, rig.network.id, [proxy.url], 30)), proxy


@pytest.fixture(scope="module")
async def inbound(rig):
    """A message as the peer would send it here: one of ours, turned around."""
    sent = Message.decode((await rig.land(burn(rig, 1000))).message)
    return replace(
        sent,
        source_domain=sent.destination_domain,
        destination_domain=sent.source_domain,
        sender=sent.recipient,
        recipient=sent.sender,
        burn_token=bytes(12) + bytes.fromhex(PEER["usdc"][2:]),
        message_sender=PEER_WALLET.recipient,
    )


def burn(rig, millionths):
    return Burn(amount=rig.units(millionths), destination_domain=PEER["domain"], target=PEER_WALLET)


def mint(rig, inbound, wallet, millionths, **attested):
    target = rig.verifier.mint_target(wallet)
    sent = replace(
        inbound,
        amount=millionths,
        max_fee=attested.get("fee", 0),
        mint_recipient=target.recipient,
        destination_caller=target.caller,
        hook=target.hook,
    )
    message, attestation = attest(sent.encode(), tx_hash=wallet, **attested)
    return Mint(message=message, attestation=attestation, wallet=wallet)


# Verifier


async def test_an_address_has_one_spelling(rig):
    wallet = await rig.running.new_wallet()

    assert rig.verifier.address(f" {wallet}\n") == rig.verifier.wallet(wallet) == wallet
    for text in ("", "nonsense", wallet[:-5], wallet + "AAAA", "ü" * len(wallet)):
        with pytest.raises(ValueError, match=r"\w"):
            rig.verifier.address(text)


async def test_our_own_accounts_and_the_token_are_no_wallets(rig):
    for account in (rig.network.treasury, *rig.network.gas_addresses, rig.network.usdc):
        with pytest.raises(ValueError, match=r"\w"):
            rig.verifier.wallet(account)


async def test_another_treasury_is_neither_wallet_nor_payer(rig):
    others = (OtherTreasury(address=rig.buyer),)
    listing = Rig(rig.running, network=replace(rig.network, other_treasuries=others))
    terms = rig.terms(rig.units(1000))

    with pytest.raises(ValueError, match="own"):
        listing.verifier.wallet(rig.buyer)
    with pytest.raises(Refusal):
        listing.verifier.parse(await rig.payload(terms), terms)


async def test_a_new_wallet_has_room(rig):
    assert await rig.verifier.room(await rig.running.new_wallet()) >= rig.units(10**9)


async def test_a_payment_is_known_by_what_the_buyer_signed(rig):
    terms = rig.terms(rig.units(1000))
    payload = await rig.payload(terms)

    offer = rig.verifier.parse(payload, terms)
    checked = await rig.verifier.check(offer, terms)

    assert offer.signature_checked
    for payment in (offer.payment, checked):
        assert (payment.network, payment.payer) == (rig.network.id, rig.buyer)
        assert (payment.pay_to, payment.amount) == (terms.pay_to, terms.amount)
    assert checked.anchor > 0
    assert checked.identity == offer.payment.identity
    assert rig.verifier.parse(payload | {"more": 1}, terms).payment.identity == checked.identity
    assert rig.verifier.parse(await rig.payload(terms), terms).payment.identity != checked.identity


async def test_a_payment_on_other_terms_is_refused_offline(rig):
    terms, stranger = rig.terms(rig.units(1000)), await rig.running.new_wallet()
    payload = await rig.payload(terms)

    for change in (
        {"amount": terms.amount + 1},
        {"amount": terms.amount - 1},
        {"pay_to": stranger},
        {"pay_to": "nonsense"},
        {"asset": stranger},
        {"asset": ""},
    ):
        with pytest.raises(Refusal):
            rig.verifier.parse(payload, replace(terms, **change))


async def test_a_mangled_payload_gets_a_refusal_and_nothing_else(rig):
    terms = rig.terms(rig.units(1000))
    payload = await rig.payload(terms)
    junk = (None, 7, [], {}, "not a payment", "\ud800", "A" * 100_000)

    for mangled in ({}, *(payload | {key: value} for key in payload for value in junk)):
        with pytest.raises(Refusal):
            rig.verifier.parse(mangled, terms)


async def test_a_buyer_without_the_money_is_refused(rig):
    with pytest.raises(Refusal):
        await rig.pull(rig.units(BUYER_USDC * 10**6 + 1))


# Chain


async def test_a_pull_lands_once_however_often_it_is_sent(rig):
    before = await rig.running.balance(rig.network.treasury)
    terms = rig.terms(rig.units(1234))
    payload = await rig.payload(terms)
    pull = Pull(await rig.verify(payload, terms))
    [attempt] = await rig.sign(pull)
    assert await rig.fate(attempt) == Unseen()
    assert await rig.chain.find(pull) is None

    await rig.chain.broadcast([attempt.signed])
    await rig.chain.broadcast([attempt.signed])
    mined = await rig.final(attempt)
    await rig.chain.broadcast([attempt.signed])

    assert (mined.failure, mined.proof.amount) == (None, terms.amount)
    assert mined.proof.tx_hash == attempt.signed.tx_hash
    assert mined.cost > 0
    assert await rig.running.balance(rig.network.treasury) == before + terms.amount

    rig.restart()
    assert await rig.fate(attempt) == mined
    assert (await rig.until(lambda: rig.chain.find(pull))).proof == mined.proof
    with pytest.raises(Refusal):
        await rig.verify(payload, terms)


async def test_a_direct_payment_goes_straight_to_the_wallet(rig):
    wallet = await rig.running.new_wallet()

    proof = await rig.land(await rig.pull(rig.units(500), wallet))

    assert await rig.running.balance(wallet) == proof.amount == rig.units(500)


async def test_equal_transfers_are_two_effects(rig):
    wallet = await rig.running.new_wallet()
    transfer = Transfer(recipient=wallet, amount=rig.units(700))

    first, second = [await rig.final(attempt) for attempt in await rig.send(transfer, transfer)]

    assert first.proof.event_id != second.proof.event_id
    assert await rig.running.balance(wallet) == 2 * transfer.amount
    assert await rig.chain.find(transfer) is None


async def test_signing_remembers_nothing(rig):
    wallet = await rig.running.new_wallet()
    draft = await rig.chain.prepare("never-committed", Transfer(recipient=wallet, amount=10))

    [first], [second] = [await rig.chain.sign([draft], rig.lanes()) for _ in range(2)]
    await rig.land(Transfer(recipient=wallet, amount=20))

    assert (first.signer, first.slot) == (second.signer, second.slot)
    assert await rig.running.balance(wallet) == 20


async def test_a_transfer_beyond_the_treasury_is_refused_unsent(rig):
    too_much = await rig.running.balance(rig.network.treasury) + 1
    transfer = Transfer(recipient=await rig.running.new_wallet(), amount=too_much)

    with pytest.raises(Refusal):
        await rig.chain.prepare("too-much", transfer)


async def test_a_burn_is_proven_by_the_message_that_the_chain_sent(rig):
    running, call = rig.running, burn(rig, 2500)
    before = await running.balance(rig.network.treasury)

    proof = await rig.land(call)

    sent = await running.local.burn_messages(rig.network.id, running.rpc, proof.tx_hash)
    assert [proof.message] == list(sent)
    assert Message.decode(proof.message).carries(call, rig.network.units_per_millionth)
    assert before - await running.balance(rig.network.treasury) == proof.amount == call.amount


async def test_a_mint_pays_the_wallet_once_and_anyone_can_find_it(rig, inbound):
    wallet = await rig.running.new_wallet()
    call = mint(rig, inbound, wallet, 9000, finality=1000, fee=13)
    assert await rig.chain.find(call) is None

    proof = await rig.land(call)

    assert await rig.running.balance(wallet) == proof.amount == rig.units(9000 - 13)
    rig.restart()
    assert (await rig.until(lambda: rig.chain.find(call))).proof == proof
    with pytest.raises(Refusal):
        await rig.chain.prepare("again", call)


async def test_a_retired_gas_key_gets_new_work_only_where_there_is_no_other(rig, inbound):
    sender, (*others, heir) = Rig(rig.running), rig.network.gas_addresses
    mints = [mint(rig, inbound, await rig.running.new_wallet(), 1000) for _ in range(4)]

    async def signers():
        drafts = [await sender.chain.prepare(f"mint-{n}", call) for n, call in enumerate(mints)]
        return {each.signer for each in await sender.chain.sign(drafts, sender.lanes()) if each}

    assert await signers() != {heir}
    sender.retired = set(others)
    assert await signers() <= {heir}
    assert await signers() == {heir}
    sender.retired.add(heir)
    assert await signers()


async def test_a_gas_key_whose_signer_fails_holds_up_no_other(rig, inbound):
    network, curve = rig.network, families.family_of(rig.network.id).curve
    secrets = map(SECRET_OF[network.id.partition(":")[0]], rig.keys.gas)
    keys = [PlainKey(curve, secret) for secret in secrets]
    *broken, sound = gas = tuple(adapter_of(network).signer(network, key) for key in keys)
    sender = Rig(rig.running, keys=Keys(gas=gas))
    mints = [mint(rig, inbound, await rig.running.new_wallet(), 1000) for _ in range(4)]

    async def away(_):
        raise Unavailable("away")

    async def signers(calls):
        drafts = [await sender.chain.prepare(f"call-{n}", call) for n, call in enumerate(calls)]
        return {each.signer for each in await sender.chain.sign(drafts, sender.lanes()) if each}

    for key, signer in zip(keys, broken, strict=False):
        key.sign = away
        with pytest.raises(Unavailable):
            await signer.probe()
    assert await signers([*mints, await rig.pull(1000), await rig.pull(1001)]) <= {sound.address}
    assert await signers(mints) == {sound.address}


@pytest.mark.parametrize("flaw", [{"generation": 1}, {"expiration_block": 1}], ids=str)
async def test_a_stale_attestation_is_told_apart(rig, inbound, flaw):
    call = mint(rig, inbound, await rig.running.new_wallet(), 9000, **flaw)

    with pytest.raises(StaleAttestation):
        await rig.land(call)


async def test_once_the_chores_are_done_a_burn_needs_none(rig):
    for chore in await rig.chain.due_upkeep([]):
        await rig.land(chore)

    assert not await rig.chain.due_upkeep([])
    try:
        await rig.chain.prepare("burn", burn(rig, 100))
    except NeedsUpkeep as need:
        pytest.fail(f"the burn still needs {need.upkeep.name}")


@pytest.mark.parametrize("fault", ["down", "rate_limited"])
async def test_a_node_that_gives_no_answer_proves_nothing(rig, proxied, fault):
    other, proxy = proxied
    pull = await rig.pull(rig.units(100))
    [attempt] = await rig.send(pull)
    await rig.final(attempt)

    setattr(proxy, fault, True)
    for question in (other.fate(attempt), other.chain.find(pull), other.treasury.opening()):
        with pytest.raises(Unavailable):
            await question

    proxy.reset()
    assert isinstance(await other.fate(attempt), Mined)


async def test_under_agreement_a_pull_is_final_only_once_the_second_provider_shows_it(rig):
    network = replace(rig.network, require_agreement=True)
    pull = await rig.pull(rig.units(100))
    [attempt] = await rig.send(pull)
    final = await rig.final(attempt)

    async with rpc_proxy(rig.running.url) as second, aiohttp.ClientSession() as http:
        rpc = JsonRpc(http, network.id, [rig.running.url, second.url], 30)
        chain = chain_of(network, rpc, rig.clock, Keys())

        async def fates():
            return [
                (await chain.observe([attempt]))[attempt.signed.tx_hash],
                await chain.find(pull),
            ]

        async def are_final():
            return all(fate.depth is Depth.FINAL for fate in await fates())

        second.down = True
        assert [(fate.depth, fate.proof) for fate in await fates()] == [
            (Depth.ANSWER, final.proof)
        ] * 2
        second.down = False
        await rig.until(are_final)


async def test_a_key_for_another_account_is_refused_and_not_shown(rig):
    adapter, stranger = adapter_of(rig.network), rig.buyer_key
    arguments = (rig.network, rig.rpc, rig.clock)

    for keys in (Keys(treasury=stranger), Keys(gas=(stranger,)), Keys(treasury=stranger[:-3])):
        with pytest.raises(Misconfigured) as refusal:
            adapter.chain(*arguments, keys)
        assert stranger[:-3] not in str(refusal.value)
    adapter.chain(*arguments, Keys())


# Treasury


async def test_the_settings_are_checked_against_the_node(rig):
    await rig.treasury.check()

    mainnets = (id for id, table in known_networks().items() if not table["testnet"])
    mainnet = next(id for id in mainnets if family_of(id) == rig.network.family)
    wrong = replace(rig.network, usdc=known_networks()[mainnet]["usdc"])
    with pytest.raises(Misconfigured):
        await adapter_of(wrong).treasury(wrong, rig.rpc, rig.clock).check()


async def test_a_spare_node_that_is_down_fails_no_check(rig):
    async with rpc_proxy(rig.running.url) as spare, aiohttp.ClientSession() as http:
        spare.down = True

        async def check(*urls):
            rpc = JsonRpc(http, rig.network.id, urls, timeout_seconds=30)
            await adapter_of(rig.network).treasury(rig.network, rpc, rig.clock).check()

        await check(rig.running.url, spare.url)
        with pytest.raises(Unavailable):
            await check(spare.url)


async def test_a_spare_node_of_another_chain_is_never_believed(rig):
    another_chain = (
        answering("eth_chainId", result("0x1")),
        answering("getGenesisHash", result("5" * 44)),
        answering("getNetwork", result({"passphrase": "Another network"})),
    )
    url, payer = rig.running.url, rig.network.gas_addresses[0]
    async with rpc_proxy(url) as first, rpc_proxy(url) as spare, aiohttp.ClientSession() as http:
        network = replace(rig.network, rpc_urls=(first.url, spare.url))
        rpc = rpc_of(http, network)
        treasury = adapter_of(network).treasury(network, rpc, rig.clock)
        first.down = True

        with spare.using(*another_chain):
            with pytest.raises(Unavailable, match="does not fit the settings"):
                await treasury.gas_balance(payer)
            rpc.move_on()
            with pytest.raises(Unavailable, match="does not fit the settings"):
                await rpc.pinned().call("getHealth")

        assert await treasury.gas_balance(payer) > 0


async def test_the_treasurys_past_matches_the_proofs(rig):
    wallet = await rig.running.new_wallet()
    await rig.land(burn(rig, 10))  # Any chore is done before the opening.
    opening = await rig.treasury.opening()
    assert opening.balance == await rig.running.balance(rig.network.treasury)

    transfer, burning = Transfer(recipient=wallet, amount=rig.units(300)), burn(rig, 200)
    pulled = await rig.land(await rig.pull(rig.units(1000)))
    await rig.land(await rig.pull(rig.units(1000), wallet))
    paid, burned = await rig.land(transfer), await rig.land(burning)

    history = await rig.history_since(opening.cursor)
    assert [(m.event_id, m.tx_hash, m.amount) for m in history.movements] == [
        (pulled.event_id, pulled.tx_hash, rig.units(1000)),
        (paid.event_id, paid.tx_hash, -transfer.amount),
        (burned.event_id, burned.tx_hash, -burning.amount),
    ]
    assert history.balance == opening.balance + rig.units(500)
    assert not history.unconfirmed
    assert not (await rig.history_since(history.cursor)).movements

    signings = await rig.signings_since(opening.cursor)
    assert signings.tx_hashes == [paid.tx_hash, burned.tx_hash]
    assert not (await rig.signings_since(signings.cursor)).tx_hashes


async def test_a_pull_into_another_treasury_shows_in_that_ones_past_alone(rig):
    spare = (await rig.running.new_account(holds_usdc=True)).address
    network = replace(rig.network, other_treasuries=(OtherTreasury(address=spare),))
    puller = Rig(rig.running, network=network)
    other = Rig(rig.running, network=network.with_treasury(spare), keys=Keys())
    openings = [await each.treasury.opening() for each in (puller, other)]

    proof = await puller.land(await puller.pull(rig.units(1000), spare))

    async def moved():
        return (await other.history_since(openings[1].cursor)).movements

    [movement] = await rig.until(moved)
    assert (movement.event_id, movement.amount) == (proof.event_id, proof.amount)
    assert not (await puller.history_since(openings[0].cursor)).movements


async def test_an_operator_can_account_for_a_transaction(rig):
    transfer = Transfer(recipient=await rig.running.new_wallet(), amount=rig.units(300))
    paid, burned = await rig.land(transfer), await rig.land(burn(rig, 200))
    slot = rig.attempts[-1].signed.slot

    assert await rig.treasury.prove(paid.tx_hash, transfer) == paid
    assert await rig.treasury.prove(burned.tx_hash, burn(rig, 200)) == burned
    assert await rig.treasury.prove(paid.tx_hash, replace(transfer, amount=rig.units(301))) is None
    assert await rig.treasury.prove(paid.tx_hash, replace(transfer, recipient=rig.buyer)) is None
    assert await rig.treasury.prove(burned.tx_hash, burn(rig, 201)) is None

    assert (await rig.treasury.outflow(paid.tx_hash)).amount == transfer.amount
    outflow = await rig.treasury.outflow(burned.tx_hash)
    assert (outflow.amount, outflow.recipient) == (rig.units(200), PEER_WALLET.recipient.hex())
    assert outflow.slot in (slot, None)


async def test_a_transaction_that_was_never_sent_is_not_final(rig):
    transfer = Transfer(recipient=await rig.running.new_wallet(), amount=10)
    [signed] = await rig.chain.sign([await rig.chain.prepare("unsent", transfer)], rig.lanes())

    assert await rig.treasury.outflow(signed.tx_hash) is None
    assert await rig.treasury.prove(signed.tx_hash, transfer) is None


async def test_gas_keys_have_gas(rig):
    for address in rig.network.gas_addresses:
        assert await rig.treasury.gas_balance(address) > 0
