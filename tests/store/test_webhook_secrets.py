"""Webhook secrets under a key: at rest, through a change of key, and when the key is missing."""

import binascii
from datetime import timedelta

import pytest
from cryptography.exceptions import InvalidTag

from tests.store.rows import NOW, merchant
from tests.store.stores import SqlStore
from tollway.cli.checks.privileges import check_webhook_secrets
from tollway.config.keyring import Keyring
from tollway.config.load import settings_from
from tollway.config.secrets import ConfigError
from tollway.operations import webhook_secrets
from tollway.operations.webhooks import Endpoints, NewEndpoint
from tollway.recorder.webhooks.client import signed_headers
from tollway.store import deliveries, former_endpoints

OLD, NEW = "env:OLD_KEY", "env:NEW_KEY"


@pytest.fixture
async def database(database, monkeypatch):
    monkeypatch.setenv("OLD_KEY", "o" * 32)
    monkeypatch.setenv("NEW_KEY", " " + "n" * 64 + "\r\n")
    monkeypatch.setattr(webhook_secrets, "ENDPOINTS_PER_TRANSACTION", 2)
    await (await SqlStore.emptied(database)).save(merchant())
    return database


def settings_with(*keys):
    node = {"rpcUrls": "env:NODE", "treasury": "t", "gasAddresses": "g", "eip712Name": "USDC"}
    servers = {"database": {"url": "env:DATABASE"}, "nats": {"urls": "env:NATS"}}
    keyed = {"webhooks": {"encryptionKeys": list(keys)}, "networks": {"eip155:1": node}}
    return settings_from(servers | keyed)


async def subscribe(database, *keys):
    """An endpoint with a delivery and two secrets that sign. Gives its id and those."""
    api = Endpoints(settings_with(*keys).webhooks, database, lambda: NOW, merchant(), "mer_1")
    made = await api.add(NewEndpoint(url="https://shop.example/hook"))
    rotated = await api.rotate_secret(made.endpoint_id)
    async with database.transaction() as connection:
        await deliveries.add(connection, [(made.endpoint_id, "evt_1", "{}")], NOW)
    return made.endpoint_id, [rotated.secret, made.secret]


async def signing_secrets(database, *keys):
    """What a recorder with these keys takes up, by endpoint."""
    ring = Keyring(keys)
    due = await deliveries.take_due(
        database, NOW, NOW, {}, per_endpoint=9, limit=9, key_ids=ring.readable_ids
    )
    return {
        each.endpoint.id: [ring.decrypt(s, "mer_1") for s in each.endpoint.secrets(NOW)]
        for each in due
    }


async def rewrite(database, *keys, target=None):
    ring = Keyring(keys)
    return await webhook_secrets.rewrite(database, ring, target or ring, "cli:test", NOW)


async def stored(database):
    return await database.fetchval("SELECT string_agg(e::text, '') FROM webhook_endpoints e")


async def status(database, *keys):
    return (await check_webhook_secrets(settings_with(*keys), database)).status


async def test_secrets_survive_encryption_a_new_key_and_the_way_back(database):
    secrets = dict([await subscribe(database) for _ in range(3)])
    secrets |= [await subscribe(database, OLD)]
    assert (await stored(database)).count("whsec_") == 6
    assert await signing_secrets(database, OLD) == secrets
    assert await status(database, OLD) == "warning"

    assert (await rewrite(database, OLD)).endpoints == 3
    assert "whsec_" not in await stored(database)
    assert [(await rewrite(database, NEW, OLD)).endpoints for _ in range(2)] == [4, 0]
    assert await signing_secrets(database, NEW) == secrets
    assert await status(database, NEW) == "ok"

    await rewrite(database, NEW, target=Keyring())
    assert await signing_secrets(database) == secrets


@pytest.mark.parametrize("keys", [(), (NEW,)], ids=["missing", "wrong"])
async def test_without_its_key_a_delivery_waits_unspent_and_shows(database, keys):
    sealed, secrets = await subscribe(database, OLD)
    plain, _ = await subscribe(database)

    assert (await signing_secrets(database, *keys)).keys() == {plain}
    assert await status(database, *keys) == "failed"
    assert (await rewrite(database, *keys)).unreadable == [sealed]

    spent = "SELECT attempts FROM webhook_deliveries WHERE endpoint_id = $1"
    assert await database.fetchval(spent, sealed) == 0
    assert (await signing_secrets(database, OLD))[sealed] == secrets


async def test_a_lost_key_of_a_secret_that_signs_no_more_holds_nothing_up(database):
    id, _ = await subscribe(database, OLD)
    api = Endpoints(settings_with(NEW).webhooks, database, lambda: NOW, merchant(), "mer_1")
    secret = (await api.rotate_secret(id)).secret
    assert await signing_secrets(database, NEW) == {}

    ended = "UPDATE webhook_endpoints SET old_secret_until = now() - $1::interval"
    await database.execute(ended, timedelta(seconds=1))
    assert await signing_secrets(database, NEW) == {id: [secret]}


async def test_a_former_endpoint_under_a_lost_key_counts_only_while_a_notice_waits(database):
    id, _ = await subscribe(database, OLD)
    settings = settings_with(NEW).webhooks
    api = Endpoints(settings, database, lambda: NOW, merchant(), "mer_1", keeps_former=True)
    for _ in range(2):
        await api.rotate_secret(id)
    assert await status(database, NEW) == "ok"

    async with database.transaction() as connection:
        told = await former_endpoints.with_current(connection, "mer_1", NOW)
        await deliveries.add(connection, [(each, "evt_2", "{}") for each in told], NOW)
    assert await status(database, NEW) == "failed"


async def test_a_former_endpoint_is_encrypted_too(database):
    id, _ = await subscribe(database)
    settings = settings_with(NEW).webhooks
    api = Endpoints(settings, database, lambda: NOW, merchant(), "mer_1", keeps_former=True)
    await api.remove(id)
    assert await status(database, NEW) == "warning"

    await rewrite(database, NEW)
    assert "whsec_" not in await stored(database)
    assert await status(database, NEW) == "ok"


def test_what_is_stored_signs_nothing_for_another_merchant_or_in_a_released_recorder(database):
    ring = Keyring([OLD])
    for length in range(40, 60):
        sealed = ring.encrypt("whsec_" + "A" * length, "mer_1")
        with pytest.raises(InvalidTag):
            ring.decrypt(sealed, "mer_2")
        with pytest.raises(binascii.Error):
            signed_headers("evt_1", b"{}", [sealed], NOW)


def test_a_short_key_or_one_in_the_file_is_refused_and_not_quoted(monkeypatch):
    monkeypatch.setenv("SHORT", "hunter2")
    for keys in (["env:SHORT"], ["hunter2" * 8]):
        with pytest.raises(ConfigError, match="encryptionKeys") as refused:
            Keyring(settings_with(*keys).webhooks.encryption_keys)
        assert "hunter2" not in str(refused.value)
