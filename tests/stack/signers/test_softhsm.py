"""`tollway dev --signer pkcs11`."""

import asyncio
import json
from itertools import product

import pytest
from pkcs11 import Attribute, AttributeSensitive, ObjectClass

from tests.support.channels import DEPOSIT, FUNDS, PRICE, is_paid, open_channel, quoted
from tests.support.world import BASE, SOLANA, STELLAR, open_world
from tollway.config.secrets import references_in
from tollway.devnet.errors import DevnetError
from tollway.devnet.stack import Options, Stack
from tollway.signers.pkcs11_device import device_of
from tollway.signers.pkcs11_uri import KeyUri

FAMILIES = (BASE, SOLANA, STELLAR)


async def sell(world, source, destination):
    seller = await world.seller(destination)
    payment = await world.pay(seller, source, 1_234_567)
    await payment.reaches("settled")
    assert await seller.balance() == await payment.quote() > 0, (source, destination)


async def sell_by_channel(world):
    """The contract takes the claim only if the token's signature became the merchant's own."""
    seller = await world.seller(SOLANA)
    channel = await (await open_channel(seller)).funded()
    await channel.claims(3 * PRICE)
    assert (await channel.state(channel.rpc)).total_claimed == 3 * PRICE
    assert await channel.payers_balance() == FUNDS - DEPOSIT
    await is_paid(seller, await quoted(seller, 3 * PRICE))


def labels_of_unreadable_keys(session):
    keys = list(session.handle.get_objects({Attribute.CLASS: ObjectClass.PRIVATE_KEY}))
    for key in keys:
        history = (Attribute.LOCAL, Attribute.NEVER_EXTRACTABLE, Attribute.ALWAYS_SENSITIVE)
        assert all(key[attribute] for attribute in history), key.label
        with pytest.raises(AttributeSensitive):
            key[Attribute.VALUE]
    return {key.label for key in keys}


async def test_all_nine_routes_are_paid_with_keys_that_cannot_be_read(tmp_path, monkeypatch):
    async with open_world(tmp_path, networks=FAMILIES, signer="pkcs11") as world:
        sales = (sell(world, *route) for route in product(FAMILIES, FAMILIES))
        await asyncio.gather(*sales, sell_by_channel(world))
        tables = world.stack.config["networks"]
        monkeypatch.delenv("SOFTHSM2_CONF")  # An operator's shell has none.
        _, findings = await world.cli("check", "--json")
        assert json.dumps(findings).count("the signer has signed") == 7, findings

    settings = [table[name] for table in tables.values() for name in ("treasuryKey", "gasKeys")]
    settings.append(tables[BASE]["authorizerKeys"])
    uris = [KeyUri.parse(key) for setting in settings for key in references_in(setting)]
    async with (device := device_of(uris[0].module)).held():
        assert await device.call(uris[0], labels_of_unreadable_keys) == {u.label for u in uris}
    kept = {file.name.rpartition("-")[2] for file in (tmp_path / "secrets").iterdir()}
    assert not kept & {"treasury", "gas", "authorizer"}
    for file in (tmp_path / "chains").glob("*.json"):
        genesis = json.loads(file.read_text())
        assert all(k.startswith("pkcs11:") for k in (genesis["treasury_key"], *genesis["gas_keys"]))

    async with open_world(tmp_path, networks=FAMILIES, signer="pkcs11") as world:
        assert world.stack.config["networks"][BASE]["authorizerKeys"] == settings[-1]
        await asyncio.gather(*map(sell, [world] * 3, FAMILIES, (SOLANA, STELLAR, BASE)))


async def test_a_folder_with_its_keys_in_files_is_refused(tmp_path):
    (tmp_path / "chains").mkdir()
    (tmp_path / "chains" / "eip155-84532.json").write_text("{}")
    with pytest.raises(DevnetError, match="--signer needs a new folder"):
        await Stack(Options(tmp_path, signer="pkcs11")).__aenter__()
