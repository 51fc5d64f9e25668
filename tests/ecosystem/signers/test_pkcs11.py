"""The PKCS#11 client, on SoftHSM."""

import asyncio
import threading
from contextlib import AsyncExitStack
from hashlib import sha256

import pkcs11
import pytest

from tests.support.world import holds
from tollway.chains.evm.keys import EvmRemoteSigner
from tollway.chains.ports import Misconfigured, Unavailable
from tollway.chains.remote_keys import Curve
from tollway.chains.solana.keys import SolanaRemoteSigner
from tollway.config.connections import Outbound
from tollway.devnet.cache import quiet
from tollway.devnet.softhsm import SoftHsm
from tollway.signers import pkcs11_device
from tollway.signers.pkcs11 import open_key
from tollway.signers.pkcs11_device import Device, device_of
from tollway.signers.pkcs11_uri import KeyUri

SIGNERS = {Curve.SECP256K1: EvmRemoteSigner, Curve.ED25519: SolanaRemoteSigner}
DIGESTS = [sha256(bytes([number])).digest() for number in range(100)]


@pytest.fixture
async def hsm(tmp_path):
    return await asyncio.to_thread(SoftHsm.within, tmp_path, quiet)


@pytest.fixture
async def signer_on(hsm):
    """Gives signers, which check each signature themselves."""
    async with AsyncExitStack() as exits:

        async def signer(curve):
            [key] = await hsm.new_keys(curve, [curve])
            opened = await exits.enter_async_context(open_key(hsm.uri(key), curve, Outbound()))
            return SIGNERS[curve]("n", opened), KeyUri.parse(hsm.uri(key))

        yield signer


@pytest.fixture
def logins(monkeypatch):
    tried, log_in = [], Device._log_in

    class Counting:
        def __init__(self, token):
            self.serial, self._token = token.serial, token

        def open(self, user_pin):
            tried.append(user_pin)
            return self._token.open(user_pin=user_pin)

    monkeypatch.setattr(Device, "_log_in", lambda d, uri, token: log_in(d, uri, Counting(token)))
    return tried


async def test_keys_on_both_curves_sign_at_once_under_one_login(signer_on, logins):
    first, _ = await signer_on(Curve.SECP256K1)
    before = len(logins)
    second, _ = await signer_on(Curve.ED25519)
    batches = await asyncio.gather(*(each.sign(DIGESTS) for each in (first, second) * 2))
    assert [len(set(batch)) for batch in batches] == [100] * 4
    assert (batches[0] == batches[2], batches[1] == batches[3]) == (False, True)
    assert len(logins) == before


async def test_a_lost_login_and_lost_sessions_cost_no_batch(signer_on, logins):
    signer, uri = await signer_on(Curve.SECP256K1)
    await signer.sign(DIGESTS[:1])
    before = len(logins)
    # The only session so far is the one that logged in, and closing it logs out.
    await device_of(uri.module).call(uri, lambda session: session.handle.close())
    assert len(await signer.sign(DIGESTS)) == 100
    assert len(logins) > before


async def test_a_token_that_is_taken_away_is_used_again_once_it_is_back(hsm, signer_on):
    signer, uri = await signer_on(Curve.ED25519)
    [token] = (hsm.folder / "tokens").iterdir()
    await device_of(uri.module).call(uri, lambda session: session.handle.close())
    away = token.rename(hsm.folder / "away")
    with pytest.raises(Unavailable, match="shows no token"):
        await signer.sign(DIGESTS)
    away.rename(token)
    assert len(await signer.sign(DIGESTS)) == 100


async def test_a_wrong_pin_is_tried_once_and_not_shown(hsm, logins):
    keys = await hsm.new_keys(Curve.ED25519, ["a", "b", "c"])
    hsm.pin.write_text("not-the-pin")
    for key in keys:
        with pytest.raises(Misconfigured, match="refuses the PIN") as error:
            await open_key(hsm.uri(key), Curve.ED25519, Outbound()).__aenter__()
        assert "not-the-pin" not in str(error.value)
    assert logins.count("not-the-pin") == 1


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("", "", "expected a key on secp256k1"),
        ("object=", "object=no", "no such private key"),
        ("token=", "token=no", "0 tokens match, among tollway"),
        ("module-path=", "module-path=/no", "expected a PKCS#11 library"),
        ("pin-source=file:", "pin-source=file:/no", "cannot read the secret"),
    ],
)
async def test_a_mistake_is_named(hsm, old, new, complaint):
    [key] = await hsm.new_keys(Curve.ED25519, ["key"])
    with pytest.raises(Misconfigured, match=complaint):
        await open_key(hsm.uri(key).replace(old, new), Curve.SECP256K1, Outbound()).__aenter__()


async def test_a_token_with_few_sessions_shares_them(signer_on, monkeypatch):
    signer, uri = await signer_on(Curve.SECP256K1)

    class Full:
        def open(self):
            raise pkcs11.SessionCount

    [login] = device_of(uri.module)._logins.values()
    monkeypatch.setattr(login, "token", Full())
    assert len(await signer.sign(DIGESTS)) == 100
    assert login.idle.qsize() == 1


async def test_a_login_that_hangs_can_be_given_up(hsm, monkeypatch):
    [key] = await hsm.new_keys(Curve.ED25519, ["key"])
    has_begun, may_end, log_in = threading.Event(), threading.Event(), Device._log_in

    def hanging(*arguments):
        has_begun.set()
        may_end.wait()
        return log_in(*arguments)

    monkeypatch.setattr(Device, "_log_in", hanging)
    opening = asyncio.create_task(open_key(hsm.uri(key), Curve.ED25519, Outbound()).__aenter__())
    try:
        with monkeypatch.context() as patch:
            patch.setattr(pkcs11_device, "LOG_OUT_SECONDS", 0.01)
            await holds(has_begun.is_set, "the login")
            opening.cancel()
            await holds(opening.done, "the opening to end")
    finally:
        may_end.set()
    device = device_of(str(hsm.library))
    async with device.held():
        await holds(lambda: not device._calls and device._logins, "the late login")


def test_a_pin_in_the_wrong_place_is_not_shown():
    with pytest.raises(Misconfigured, match="after its") as error:
        KeyUri.parse("pkcs11:object=key&module-path=/lib.so&pin-value=hunter2")
    assert "hunter2" not in str(error.value)
