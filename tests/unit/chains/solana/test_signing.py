"""Priority fees, and the keys that sign."""

import json

import pytest
from solders.hash import Hash
from solders.instruction import AccountMeta, Instruction
from solders.keypair import Keypair
from solders.transaction import VersionedTransaction

from tests.support.solana_cluster import BUYER, GAS, KEYS, NETWORK, TREASURY
from tests.support.solana_payloads import ACCEPTED, read
from tests.support.solana_signer import RemoteSigner
from tollway.chains.ports import Keys, Misconfigured
from tollway.chains.solana import adapter, lookup_table, tokens
from tollway.chains.solana.addresses import MEMO, Addresses
from tollway.chains.solana.keys import Signers, first_gas_signer
from tollway.chains.solana.transactions import TransactionPlan, sign_all, unit_price
from tollway.clock import wall_clock


def test_the_price_follows_the_market_between_floor_and_ceiling():
    prices = [unit_price(recent, NETWORK) for recent in ([], [0], [0, 10, 5000, 9000], [10**12])]
    assert prices == [1_000, 1_000, 9_000, 1_000_000]


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        (Keys(treasury=str(GAS)), "treasuryKey is the key of"),
        (Keys(gas=(str(GAS), str(BUYER))), "not in gasAddresses"),
        (Keys(gas=(str(GAS)[:-2],)), "64 bytes"),
        (Keys(treasury="[1, 2"), "64 bytes"),
        (Keys(treasury=json.dumps([7] * 64)), "64 bytes"),
    ],
)
def test_a_wrong_key_is_named_but_not_shown(keys, complaint):
    with pytest.raises(Misconfigured, match=complaint) as error:
        adapter.chain(NETWORK, None, wall_clock, keys)
    assert not any(key in str(error.value) for key in (*keys.gas, keys.treasury or "no key"))


# What the release derived for this treasury, network and effect.
EVENT_ACCOUNT = "AiyChDVkkGdXbg58DCL3NVwKLPL2iFoPiV1xgyx43gKN"


@pytest.mark.parametrize(
    ("keys", "is_kept"),
    [
        (KEYS, True),
        (Keys(treasury=RemoteSigner(TREASURY), event_seed=TREASURY.secret()), True),
        (Keys(treasury=str(TREASURY), event_seed=b"another seed"), False),
    ],
)
def test_a_burn_keeps_its_event_account_unless_the_seed_changes(keys, is_kept):
    event = Signers(keys, Addresses.of(NETWORK)).event(NETWORK.id, "burn:1")
    assert (event.address == EVENT_ACCOUNT) == is_kept


@pytest.mark.parametrize("seed", [None, b""])
def test_a_remote_treasury_needs_an_event_seed(seed):
    keys = Keys(treasury=RemoteSigner(TREASURY), event_seed=seed)
    with pytest.raises(Misconfigured, match="needs an event seed"):
        adapter.chain(NETWORK, None, wall_clock, keys)


def test_a_remote_signer_is_checked_against_the_settings():
    with pytest.raises(Misconfigured, match="not in gasAddresses"):
        adapter.chain(NETWORK, None, wall_clock, Keys(gas=(RemoteSigner(BUYER),)))


async def test_signatures_stand_where_solders_puts_them():
    keypairs = [TREASURY, BUYER, GAS]
    accounts = [AccountMeta(key.pubkey(), True, key is GAS) for key in keypairs]
    plan = TransactionPlan(signers=keypairs, instructions=[Instruction(MEMO, b"", accounts)])
    unsigned = plan.compile(Hash.default(), 150, 1)

    [signed] = await sign_all([unsigned])

    assert signed.raw == bytes(VersionedTransaction(unsigned.transaction.message, keypairs))


async def test_the_released_functions_still_take_and_give_keypairs():
    from tollway.chains.solana.keyring import Keyring

    from tollway.chains.solana.cctp import event_key
    from tollway.chains.solana.transactions import countersign

    keyring, case = Keyring(KEYS, Addresses.of(NETWORK)), ACCEPTED["python"]
    assert (keyring.treasury(), keyring.gas) == (TREASURY, {GAS.pubkey(): GAS})
    assert str(event_key(TREASURY, NETWORK.id, "burn:1").pubkey()) == EVENT_ACCOUNT
    payment = adapter.verifier(NETWORK, None, wall_clock).parse(*read(case)).payment
    assert countersign(payment, keyring.fee_payer(payment)).tx_hash == case["transactionId"]
    plan = TransactionPlan(signers=[keyring.treasury()], instructions=[])
    terms = (Hash.default(), 150, 1)
    assert [plan.sign(*terms)] == await sign_all([plan.compile(*terms)])


@pytest.mark.parametrize("signers", [[GAS], [GAS, Keypair()]])
async def test_a_plan_that_lacks_a_signer_gives_no_transaction(signers):
    spend = tokens.transfer(Addresses.of(NETWORK).usdc, TREASURY.pubkey(), GAS.pubkey(), 1)
    plan = TransactionPlan(signers=signers, instructions=[spend])
    with pytest.raises(ValueError, match=r"signers|shorter"):
        await sign_all([plan.compile(Hash.default(), 150, 1)])


def test_a_lookup_table_needs_a_solana_network_and_a_gas_key():
    with pytest.raises(Misconfigured, match="networks: expected a Solana network"):
        lookup_table.network_among([])
    with pytest.raises(Misconfigured, match="gasKeys: expected at least one key"):
        first_gas_signer(Keys(), NETWORK.id)


@pytest.mark.parametrize("key", ["not a key", str(Keypair())], ids=["malformed", "another's"])
@pytest.mark.parametrize("setting", ["treasuryKey", "gasKeys"])
def test_a_wrong_key_names_its_network_and_setting(setting, key):
    keys = Keys(gas=(key,)) if setting == "gasKeys" else Keys(treasury=key)
    with pytest.raises(Misconfigured, match=f"^{NETWORK.id}: {setting}"):
        adapter.chain(NETWORK, None, None, keys)
