from base64 import b64decode

import pytest
from hypothesis import given
from hypothesis import strategies as st
from stellar_sdk import Address, StrKey, TimeBounds, xdr

from tests.support.paths import unhex
from tests.support.stellar_model import CCTP, CHANNELS, PAYLOADS, settings
from tests.support.stellar_payloads import NETWORK, STOCK, TERMS, burn_of, named
from tests.unit.chains.stellar.test_parsing import SEEDED
from tollway.chains.ports import Keys, Misconfigured
from tollway.chains.stellar import adapter, calls, cctp, transactions
from tollway.chains.stellar.schemes.exact import parse
from tollway.devnet.stellar.cctp import hook_recipient
from tollway.messages.calls import Mint, MintTarget

VERIFIER = adapter.verifier(NETWORK, None, None)


@named(CCTP["burns"])
def test_a_burn_equals_the_vector(case):
    network = settings(case["network"], treasury=case["args"]["caller"])

    invocation = calls.burn(network, burn_of(case["args"]))

    assert invocation.host_function.to_xdr() == case["hostFunctionXdr"]
    assert [entry.to_xdr() for entry in invocation.auth] == [case["sourceAccountAuthXdr"]]


def test_an_approval_equals_the_vector():
    arguments = CCTP["approve"]["args"]

    invocation = calls.approve(NETWORK, int(arguments["amount"]), arguments["live_until_ledger"])

    assert invocation.host_function.to_xdr() == CCTP["approve"]["hostFunctionXdr"]


@named(CCTP["mints"])
def test_a_mint_equals_the_vector(case):
    network = settings(case["network"])
    mint = Mint(
        message=unhex(case["message"]),
        attestation=unhex(case["attestation"]),
        wallet=case["forwardRecipient"],
    )

    question = calls.is_nonce_used(network, cctp.message_of(network, mint).nonce)

    assert calls.mint(network, mint).host_function.to_xdr() == case["hostFunctionXdr"]
    assert question.host_function.to_xdr() == case["isNonceUsedHostFunctionXdr"]


@named(CCTP["hookData"]["valid"])
def test_hook_data_equals_the_vector(case):
    forwarder = unhex(CCTP["networks"][NETWORK.id]["bytes32"]["cctpForwarder"])

    assert VERIFIER.mint_target(case["recipient"]) == MintTarget(
        recipient=forwarder, caller=forwarder, hook=unhex(case["hookData"])
    )


@SEEDED
@given(
    st.one_of(
        st.binary(min_size=32, max_size=32).map(StrKey.encode_ed25519_public_key),
        st.binary(min_size=32, max_size=32).map(StrKey.encode_contract),
        st.binary(min_size=40, max_size=40).map(StrKey.encode_med25519_public_key),
    ),
    st.sampled_from([str, str.lower, " {}\n".format]),
)
def test_the_forwarder_reads_back_any_wallet_however_it_was_typed(wallet, typed):
    target = VERIFIER.mint_target(typed(wallet))

    assert hook_recipient(target.hook) == wallet
    assert target.recipient == target.caller == Address(NETWORK.forwarder).key


def test_a_rebuilt_pull_and_its_fee_bump_equal_the_vector():
    vector, gas = PAYLOADS["rebuilt"], CHANNELS[0]

    envelope = transactions.build(
        calls.pull(parse(NETWORK, STOCK, TERMS).payment),
        NETWORK.passphrase,
        source=gas.public_key,
        sequence=4294967296001,
        resources=xdr.TransactionEnvelope.from_xdr(vector["envelope"]).v1.tx.ext.soroban_data,
        bounds=TimeBounds(0, 1798230000),
    )
    envelope.sign(gas)
    bumped = transactions.bump(b64decode(envelope.to_xdr()), NETWORK.passphrase, gas, 1000)

    assert (envelope.to_xdr(), bumped.to_xdr()) == (vector["envelope"], vector["feeBumpEnvelope"])
    for built, name in [(envelope, "hash"), (bumped, "feeBumpHash")]:
        assert transactions.hash_of(built.to_xdr_object(), NETWORK.passphrase).hex() == vector[name]


@pytest.mark.parametrize(
    ("changes", "keys", "named_setting"),
    [
        ({}, Keys(treasury=CHANNELS[0].secret), "treasury"),
        ({}, Keys(gas=("SECRET",)), "gasAddresses"),
        ({"gas_addresses": (NETWORK.usdc,)}, Keys(), "gasAddresses"),
        ({"forwarder": None}, Keys(), "forwarder"),
        ({"forwarder": NETWORK.treasury}, Keys(), "forwarder"),
    ],
)
def test_a_wrong_key_or_address_names_its_setting(changes, keys, named_setting):
    with pytest.raises(Misconfigured, match=named_setting):
        adapter.chain(settings(**changes), None, None, keys)
