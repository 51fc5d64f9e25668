import asyncio

import pytest
from msgspec.structs import replace
from stellar_sdk import Account, Keypair, SorobanServer, TimeBounds, TransactionBuilder, scval, xdr
from stellar_sdk.auth import authorize_entry
from stellar_sdk.soroban_rpc import EventFilter

from tests.support.paths import unhex
from tests.support.stellar_model import (
    BASE,
    BUYER,
    CCTP,
    NOTRUST,
    OTHER,
    TREASURY,
    running,
    settings,
)
from tests.support.stellar_payloads import INVALID, burn_of, named
from tollway.chains.rpc import RpcError
from tollway.chains.stellar import addresses, calls
from tollway.devnet.stellar.host import Credentials, Host
from tollway.messages.calls import Mint, MintTarget

MAINNET_PEERS = ("eip155:8453", "solana:5eykt4UsFv8P8NJdTREpY1vzqKqZKvdp")
# Recovered from attestations on the public network.
CIRCLES_ATTESTERS = (
    "0x52Ed4cBff8DcE6A19748043F3240ec03c834bCeF",
    "0x725b06F73ff761eF5390e39315e2BfbF60d33F96",
)
BURN = burn_of(CCTP["burns"][1]["args"])


def error_of(model, invocation):
    return model.simulate(invocation).get("error", "")


def approve(model, amount=10**12, ledgers=100):
    model.run(calls.approve(model.network, amount, model.latest + ledgers), TREASURY)


@pytest.mark.parametrize(
    ("changes", "code"),
    [
        (lambda w: {"signers": []}, "txBAD_AUTH"),
        (lambda w: {"signers": [BUYER]}, "txBAD_AUTH"),
        (lambda w: {"signers": [OTHER, BUYER]}, "txBAD_AUTH_EXTRA"),
        (lambda w: {"sequence": w.sequence(OTHER)}, "txBAD_SEQ"),
        (lambda w: {"sequence": w.sequence(OTHER) + 2}, "txBAD_SEQ"),
        (lambda w: {"bid": 99}, "txINSUFFICIENT_FEE"),
        (lambda w: {"bid": 10**9}, "txINSUFFICIENT_BALANCE"),
        (lambda w: {"bounds": TimeBounds(0, w.now - 1)}, "txTOO_LATE"),
        (lambda w: {"bounds": TimeBounds(w.now + 60, 0)}, "txTOO_EARLY"),
        (lambda w: {"resources": None}, "txMALFORMED"),
    ],
)
async def test_a_bad_envelope_is_refused(model, changes, code):
    envelope = model.envelope(model.transfer(OTHER, BUYER.public_key, 1), **changes(model))

    assert model.submit(envelope) == code


async def test_an_operations_own_source_must_sign(model):
    assert model.submit(model.envelope(calls.transfer(model.network, BUYER.public_key, 1))) == (
        "txBAD_AUTH"
    )


async def test_a_source_has_one_pending_transaction_which_only_a_tenfold_bid_replaces(model):
    first, second = (model.envelope(model.transfer(OTHER, BUYER.public_key, n)) for n in (1, 2))
    raw = first.to_xdr_object().to_xdr_bytes()
    low, high = (model.bump(raw, BUYER, b) for b in (999, 1000))

    statuses = [model.submit(each) for each in (first, first, second, low, high)]

    assert statuses == ["PENDING", "DUPLICATE", "TRY_AGAIN_LATER", "txINSUFFICIENT_FEE", "PENDING"]


async def test_a_queued_transaction_that_runs_out_of_time_is_dropped(model):
    landed = model.run(model.transfer(OTHER, BUYER.public_key, 1), bounds=TimeBounds(0, model.now))

    assert landed["status"] == "NOT_FOUND"


@pytest.mark.parametrize("fault", ["footprint", "fee"])
async def test_too_few_resources_spend_the_sequence_and_move_nothing(model, fault):
    transfer, sequence = model.transfer(OTHER, BUYER.public_key, 1), model.sequence(OTHER)
    resources = xdr.SorobanTransactionData.from_xdr(model.simulate(transfer)["transactionData"])
    before = await model.balance(BUYER)
    if fault == "fee":
        resources.resource_fee.int64 -= 1
    else:
        resources.resources.footprint.read_write.pop()

    assert model.run(transfer, resources=resources)["status"] == "FAILED"
    assert (model.sequence(OTHER), await model.balance(BUYER)) == (sequence + 1, before)


HOST_ERRORS = {
    "expired": "Auth, InvalidInput",
    "unsigned": "Auth, InvalidAction",
    "signed-by-another-key": "Auth, InvalidAction",
    "signed-for-pubnet": "Auth, InvalidAction",
    "auth-for-another-call": "Auth, InvalidAction",
    "nonce-used": "Auth, ExistingValue",
    "amount-is-u64": "Value, UnexpectedType",
    "insufficient-balance": "Contract, #10",
    "payer-has-no-trustline": "Contract, #13",
    "memo": "memo",
}


@named([case for case in INVALID if case["name"] in HOST_ERRORS])
async def test_simulation_enforces_auth_entries_and_balances(model, case):
    reply = await model.rpc.call("simulateTransaction", {"transaction": case["transaction"]})

    assert HOST_ERRORS[case["name"]] in reply["error"]


@named(CCTP["burns"])
async def test_a_burn_emits_the_vectors_events(case):
    peers = (BASE,) if case["network"] == "stellar:testnet" else MAINNET_PEERS
    async with running(case["network"], peers) as model:
        caller = case["args"]["caller"]
        network, changes = settings(case["network"], treasury=caller), model.ledger.changes()
        changes.create_trustline(caller, model.client.usdc, 10**10)
        # No one has the key of the recorded burn, so these calls go past the envelope's checks.
        host = Host(
            changes, network.passphrase, caller, record=Credentials.SOROBAN_CREDENTIALS_ADDRESS
        )
        model.ledger.operations.invoke(host, calls.approve(network, 10**10, model.latest).call)
        model.ledger.operations.invoke(host, calls.burn(network, burn_of(case["args"])).call)

        assert [event.to_xdr() for event in host.events[1:]] == case["contractEventsXdr"]
        assert model.ledger.token.balance(host, caller) == 10**10 - int(case["debited"])


@pytest.mark.parametrize(
    ("changes", "number"),
    [
        ({"amount": 0}, 7102),
        ({"amount": 9}, 7118),
        ({"target": MintTarget(recipient=bytes(32))}, 7103),
        ({"amount": 19, "max_fee": 10}, 7104),
        ({"max_fee": -1}, 7124),
        ({"destination_domain": 99}, 7106),
        ({"amount": 10**14 + 10}, 6304),
        ({"amount": 10**12 + 10}, 9),
        ({"amount": 10**11}, 10),
    ],
)
async def test_a_bad_burn_gets_circles_error(model, changes, number):
    approve(model)

    assert f"#{number})" in error_of(model, calls.burn(model.network, replace(BURN, **changes)))


async def test_an_allowance_runs_out(model):
    approve(model, ledgers=2)
    model.close()
    assert not error_of(model, calls.burn(model.network, BURN))
    model.close()

    assert "#9)" in error_of(model, calls.burn(model.network, BURN))


@pytest.mark.parametrize(
    ("case", "peers", "attesters"),
    [
        (CCTP["mints"][1], MAINNET_PEERS, CIRCLES_ATTESTERS),
        (CCTP["mints"][2], (BASE,), CCTP["keys"]["sampleAttesters"]),
    ],
    ids=["attested by Circle", "to a muxed account"],
)
async def test_an_attested_message_mints_once(case, peers, attesters):
    wallet = case["forwardRecipient"]
    mint = Mint(
        message=unhex(case["message"]), attestation=unhex(case["attestation"]), wallet=wallet
    )
    async with running(case["network"], peers, attesters) as model:
        model.open(addresses.base(wallet), 0)

        [events] = model.run(calls.mint(model.network, mint))["events"]["contractEventsXdr"]

        assert await model.balance(wallet) == int(case["recipientReceives"])
        assert case["usedNonceLedgerKeyXdr"] in model.ledger.state.entries
        assert "finalTransferEventXdr" not in case or case["finalTransferEventXdr"] in events
        assert "#6908)" in error_of(model, calls.mint(model.network, mint))


@named(CCTP["hookData"]["unmintable"])
async def test_bad_hook_data_cannot_be_minted(model, case):
    mint = model.mint(OTHER.public_key, changes={"hook": unhex(case["hookData"])})
    number = case["error"].split()[0]

    expected = f"#{number})" if number.isdigit() else "Error(Value"
    assert expected in error_of(model, calls.mint(model.network, mint))


@pytest.mark.parametrize(
    ("changes", "number"),
    [
        ({"mint_recipient": OTHER.raw_public_key()}, 7301),
        ({"destination_caller": b"\1" * 32}, 6906),
        ({"destination_domain": 3}, 6905),
        ({"recipient": b"\1" * 32}, 7302),
        ({"sender": b"\1" * 32}, 6403),
        ({"burn_token": b"\1" * 32}, 7312),
        ({"max_fee": 0}, 7114),
    ],
)
async def test_a_misaddressed_message_gets_circles_error(model, changes, number):
    mint = model.mint(OTHER.public_key, changes=changes, fee=1)

    assert f"#{number})" in error_of(model, calls.mint(model.network, mint))


@pytest.mark.parametrize(
    ("damage", "number"),
    [(lambda a: a[:65], 6000), (lambda a: a[65:] + a[:65], 6001), (lambda a: a[:65] * 2, 6001)],
)
async def test_a_bad_attestation_gets_circles_error(model, damage, number):
    mint = model.mint(OTHER.public_key)
    damaged = replace(mint, attestation=damage(mint.attestation))

    assert f"#{number})" in error_of(model, calls.mint(model.network, damaged))


async def test_a_classic_transaction_fails_as_a_whole(model):
    account, new = Account(BUYER.public_key, model.sequence(BUYER)), Keypair.random().public_key
    builder = TransactionBuilder(account, model.network.passphrase).add_time_bounds(0, 0)
    builder.append_create_account_op(new, "2")
    envelope = builder.append_payment_op(NOTRUST.public_key, model.client.usdc, "1").build()
    envelope.sign(BUYER)
    model.submit(envelope)
    model.close()

    reply = await model.rpc.call("getTransaction", {"hash": envelope.hash_hex()})

    results = xdr.TransactionResult.from_xdr(reply["resultXdr"]).result.results
    assert results[1].tr.payment_result.code.name == "PAYMENT_NO_TRUST"
    assert await model.treasury.gas_balance(new) == 0


@pytest.mark.parametrize(
    ("method", "params", "code"),
    [
        ("getTransaction", {"hash": "0x12"}, -32602),
        ("sendTransaction", {"transaction": "bm90IHhkcg=="}, -32602),
        ("getEvents", {"startLedger": 5}, -32600),
        ("mintForMe", None, -32601),
    ],
)
async def test_a_bad_request_gets_an_error(model, method, params, code):
    with pytest.raises(RpcError) as refused:
        await model.rpc.call(method, params)

    assert refused.value.code == code


async def test_the_stock_python_client_pays_and_reads_the_chain(model):
    usdc, passphrase = model.network.usdc, model.network.passphrase

    def building(server, function, *arguments):
        builder = TransactionBuilder(server.load_account(OTHER.public_key), passphrase)
        builder.append_invoke_contract_function_op(usdc, function, arguments)
        return builder.add_time_bounds(0, 0).build()

    def pay():
        with SorobanServer(model.url) as server:
            parties = [scval.to_address(each.public_key) for each in (BUYER, TREASURY)]
            envelope = building(server, "transfer", *parties, scval.to_int128(5))
            [entry] = server.simulate_transaction(envelope).results[0].auth
            until = server.get_latest_ledger().sequence + 5
            signed = authorize_entry(entry, BUYER, until, passphrase)
            envelope.transaction.operations[0].auth = [signed]
            envelope = server.prepare_transaction(envelope)
            envelope.sign(OTHER)
            return server.send_transaction(envelope).hash

    def read(tx_hash):
        with SorobanServer(model.url) as server:
            assert server.get_health().status == "healthy"
            assert server.get_network().passphrase == passphrase
            assert server.get_fee_stats().soroban_inclusion_fee.p90 == 100
            assert server.get_version_info().protocol_version
            assert server.get_transaction(tx_hash).status.value == "SUCCESS"
            wanted = EventFilter(contract_ids=[usdc], topics=[["*", "**"]])
            [event] = server.get_events(start_ledger=model.latest, filters=[wanted]).events
            asking = building(server, "balance", scval.to_address(TREASURY.public_key))
            balance = server.simulate_transaction(asking).results[0].xdr
            return event.transaction_hash, scval.from_int128(balance)

    before, tx_hash = await model.balance(TREASURY), await asyncio.to_thread(pay)
    model.close()

    assert await asyncio.to_thread(read, tx_hash) == (tx_hash, before + 5)
