"""What each family makes of a remote key's answers."""

import asyncio
from hashlib import sha256

import pytest
from prometheus_client import REGISTRY
from solders.keypair import Keypair as SolanaKeypair
from stellar_sdk import Keypair as StellarKeypair

from tests.support.signers.keys import ORDER
from tests.support.signers.memory import HedgedKey, PlainKey
from tollway.chains.evm import addresses
from tollway.chains.evm.keys import EvmRemoteSigner, MemorySigner
from tollway.chains.ports import Misconfigured, SignerUnavailable
from tollway.chains.remote_keys import Curve
from tollway.chains.solana.keys import SolanaRemoteSigner
from tollway.chains.stellar.keys import StellarRemoteSigner

SECRET = bytes(range(1, 33))
DIGESTS = [sha256(bytes([number])).digest() for number in range(64)]
CURVES = {
    EvmRemoteSigner: Curve.SECP256K1,
    SolanaRemoteSigner: Curve.ED25519,
    StellarRemoteSigner: Curve.ED25519,
}


def test_a_key_has_the_same_address_in_a_signer_as_in_memory():
    assert [kind("n", PlainKey(curve, SECRET)).address for kind, curve in CURVES.items()] == [
        MemorySigner(SECRET.hex()).address,
        str(SolanaKeypair.from_seed(SECRET).pubkey()),
        StellarKeypair.from_raw_ed25519_seed(SECRET).public_key,
    ]


async def test_evm_gets_a_low_s_and_its_recovery_id_from_either_half():
    signer = EvmRemoteSigner("n", PlainKey(Curve.SECP256K1, SECRET))
    signatures = await signer.sign(DIGESTS)
    assert set(map(addresses.recover, DIGESTS, signatures)) == {signer.address}
    assert max(int.from_bytes(each[32:64]) for each in signatures) <= ORDER // 2
    assert {each[64] for each in signatures} == {0, 1}


WRONG = {
    "of another message": lambda good: good[::-1],
    "one too few": lambda good: good[:1],
    "cut short": lambda good: [good[0], good[1][:63]],
    "zeros": lambda good: [good[0], bytes(64)],
    "out of range": lambda good: [good[0], b"\xff" * 64],
}


@pytest.mark.parametrize("spoil", WRONG.values(), ids=WRONG)
@pytest.mark.parametrize("kind", CURVES)
async def test_a_wrong_answer_is_a_failure_until_the_key_signs_again(kind, spoil):
    key = PlainKey(CURVES[kind])
    signer, honest = kind("n", key), key.sign
    labels = {"network": "n", "address": signer.address}

    async def spoiled(messages):
        return spoil(await honest(messages))

    key.sign = spoiled
    with pytest.raises(SignerUnavailable, match=signer.address):
        await signer.sign(DIGESTS[:2])
    assert REGISTRY.get_sample_value("tollway_signer_failing", labels) == 1
    key.sign = honest
    await signer.probe()
    assert REGISTRY.get_sample_value("tollway_signer_failing", labels) == 0


async def test_a_key_that_never_answers_is_named(monkeypatch):
    monkeypatch.setattr("tollway.chains.remote_signer.CALL_SECONDS", 0.01)
    key = PlainKey(Curve.ED25519)
    key.sign = lambda _: asyncio.Event().wait()
    signer = StellarRemoteSigner("n", key)
    with pytest.raises(SignerUnavailable, match=f"{signer.address} failed: no answer"):
        await signer.sign(DIGESTS)


@pytest.mark.parametrize("kind", CURVES)
def test_a_key_on_the_other_curve_is_refused(kind):
    [other] = set(Curve) - {CURVES[kind]}
    with pytest.raises(Misconfigured, match=CURVES[kind]):
        kind("n", PlainKey(other))


async def test_the_probe_shows_whether_signatures_repeat():
    keys = (PlainKey(Curve.ED25519, SECRET), HedgedKey(SECRET))
    signers = [SolanaRemoteSigner("n", key) for key in keys]
    for signer in signers:
        await signer.probe()
    assert [signer.is_repeatable for signer in signers] == [True, False]


async def test_a_signer_that_has_once_differed_is_never_taken_to_repeat():
    signer = SolanaRemoteSigner("n", key := HedgedKey(SECRET))
    await signer.probe()
    key.sign = PlainKey(Curve.ED25519, SECRET).sign
    await signer.probe()
    assert not signer.is_repeatable


async def test_whatever_a_client_raises_is_a_failure_and_is_not_quoted():
    async def broken(_):
        raise RuntimeError("hunter2")

    signer = SolanaRemoteSigner("n", key := PlainKey(Curve.ED25519))
    key.sign = broken
    with pytest.raises(SignerUnavailable, match=r"RuntimeError$"):
        await signer.sign(DIGESTS)
    assert signer.is_failing
