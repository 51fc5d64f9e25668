"""Keys in a real Vault, under the policy that the docs give."""

import json
from base64 import urlsafe_b64encode

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server

from tests.ecosystem.signers.checks import messages, signs
from tests.support.signers.vault import real_vault
from tollway.chains.ports import Misconfigured, Unavailable
from tollway.chains.remote_keys import Curve
from tollway.config.connections import Outbound
from tollway.signers.vault import open_key

ED25519 = Curve.ED25519


@pytest.fixture(scope="module")
async def vault(tmp_path_factory):
    async with real_vault(tmp_path_factory.mktemp("vault")) as vault:
        yield vault


def opened(reference, curve=ED25519):
    return open_key(reference, curve, Outbound())


async def test_a_batch_is_signed_in_order_and_repeatably(vault):
    async with opened(vault.reference(await vault.create())) as key:
        await signs(key, ED25519, 500)
        batch = messages(ED25519, 2)
        assert await key.sign(batch) == await key.sign(batch)


async def test_vaults_own_variables_are_enough(vault, monkeypatch):
    monkeypatch.setenv("VAULT_ADDR", vault.url + "/")
    monkeypatch.setenv("VAULT_TOKEN", await vault.new_token())
    async with opened(f"vault:transit/{await vault.create()}") as key:
        await signs(key, ED25519)


async def test_a_rotation_changes_no_address(vault):
    name = await vault.create()
    async with opened(vault.reference(name)) as key:
        await vault.call("POST", f"transit/keys/{name}/rotate")
        await signs(key, ED25519)
        async with opened(vault.reference(name)) as again:
            assert again.public_key == key.public_key
        async with opened(vault.reference(name, version=2)) as newer:
            assert newer.public_key != key.public_key
            await signs(newer, ED25519)
        await vault.call("POST", f"transit/keys/{name}/config", {"min_encryption_version": 2})
        with pytest.raises(Unavailable, match="version"):
            await key.sign(messages(ED25519, 2))


async def test_a_sealed_vault_only_delays(vault):
    reference = vault.reference(await vault.create())
    async with opened(reference) as key:
        await vault.call("PUT", "sys/seal")
        try:
            with pytest.raises(Unavailable, match="sealed"):
                await key.sign(messages(ED25519, 1))
            with pytest.raises(Unavailable, match="sealed"):
                await opened(reference).__aenter__()
        finally:
            await vault.unseal()
        await signs(key, ED25519)


async def test_a_token_that_an_agent_replaces_is_read_again(vault, tmp_path):
    (file := tmp_path / "token").write_text(first := await vault.new_token())
    async with opened(vault.reference(await vault.create(), token=f"file:{file}")) as key:
        await vault.call("POST", "auth/token/revoke", {"token": first})
        with pytest.raises(Unavailable, match="permission denied") as raised:
            await key.sign(messages(ED25519, 1))
        assert first not in str(raised.value)
        file.write_text(await vault.new_token())
        await signs(key, ED25519)


async def test_a_pod_logs_in_with_its_service_account_and_again_when_that_ends(vault, tmp_path):
    """The API server's one call, the review of a token, is a stand-in."""
    account = {"namespace": "pay", "serviceaccount": {"name": "burner", "uid": "1"}}
    claims = {"sub": "system:serviceaccount:pay:burner", "kubernetes.io": account}
    claims |= {"iat": 1, "nbf": 1, "exp": 2**32}
    parts = [json.dumps(part).encode() for part in ({"alg": "RS256"}, claims)] + [bytes(256)]
    jwt = b".".join(urlsafe_b64encode(part).rstrip(b"=") for part in parts).decode()
    (tmp_path / "jwt").write_text(jwt)

    async def review(request):
        is_ours = (await request.json())["spec"]["token"] == jwt
        user = {"username": claims["sub"], "uid": "1"}
        return web.json_response({"status": {"authenticated": is_ours, "user": user}}, status=201)

    app = web.Application()
    app.router.add_post("/apis/authentication.k8s.io/v1/tokenreviews", review)
    async with Server(app) as cluster:
        await vault.call("POST", "sys/auth/cluster", {"type": "kubernetes"})
        config = {"kubernetes_host": str(cluster.make_url("")), "disable_local_ca_jwt": True}
        await vault.call("POST", "auth/cluster/config", config)
        role = {
            "bound_service_account_names": "burner",
            "bound_service_account_namespaces": "pay",
            "token_policies": "tollway",
        }
        await vault.call("POST", "auth/cluster/role/burner", role)
        login = {"role": "burner", "auth": "cluster", "token": f"file:{tmp_path / 'jwt'}"}
        name = await vault.create()
        async with opened(vault.reference(name, **login)) as key:
            await vault.call("PUT", "sys/leases/revoke-prefix/auth/cluster")
            await signs(key, ED25519)
        with pytest.raises(Misconfigured, match="role"):
            await opened(vault.reference(name, **login | {"role": "other"})).__aenter__()


async def test_each_mistake_is_named(vault):
    name = await vault.create()
    for reference, words in [
        (vault.reference("tollway-none"), "no such key"),
        (vault.reference("someone-elses"), "permission denied"),
        (vault.reference(await vault.create(type="ecdsa-p256")), "expected an ed25519 key"),
        (vault.reference(await vault.create(derived=True)), "not derived"),
        (vault.reference(name, version=7), "no version 7"),
        (vault.reference(name, version="latest"), "a number"),
        (vault.reference(name, token="hvs.hunter2"), "env:NAME or file:PATH"),
        (vault.reference(name, token="env:NO_SUCH_TOKEN"), "not set"),
        (vault.reference(name).replace("transit/", ""), "MOUNT/NAME"),
    ]:
        with pytest.raises(Misconfigured, match=words) as raised:
            await opened(reference).__aenter__()
        assert "hunter2" not in str(raised.value)
    with pytest.raises(Misconfigured, match="no secp256k1"):
        await opened(vault.reference(name), Curve.SECP256K1).__aenter__()


async def test_a_vault_that_is_away_is_no_mistake_of_the_operators(vault):
    with pytest.raises(Unavailable, match="no answer"):
        await opened(vault.reference("tollway-a", address="http://127.0.0.1:1")).__aenter__()
