"""Every key of a stack is in Vault or one of the clouds' stand-ins, and sellers are paid."""

import asyncio
from itertools import cycle

import pytest

from tests.support.signers.aws import ENVIRONMENT, aws_kms
from tests.support.signers.gcp import google_kms
from tests.support.signers.keys import SECRET_OF
from tests.support.signers.vault import real_vault
from tests.support.spares import change
from tests.support.world import BASE, SOLANA, STELLAR, open_world
from tollway.chains.families import family_of


@pytest.fixture
async def signers(tmp_path, monkeypatch):
    for name, value in ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    async with aws_kms() as amazon, google_kms() as google, real_vault(tmp_path) as vault:
        yield amazon, google, vault


async def test_each_family_pays_with_keys_in_each_signer(signers, tmp_path_factory):
    amazon, google, vault = signers

    async def imported(signer, network, text):
        secret = SECRET_OF[network.partition(":")[0]](text)
        if signer is vault:
            return vault.reference(await vault.create(secret))
        return signer.create(family_of(network).curve, secret)[0]

    # The first has the treasury, and the gas keys go round the others.
    places = {
        BASE: (google, amazon),
        SOLANA: (vault, amazon, google),
        STELLAR: (amazon, vault, google),
    }
    async with open_world(tmp_path_factory.mktemp("remote"), networks=tuple(places)) as world:
        for network, (first, *others) in places.items():
            genesis = world.chains[network].genesis
            gas = [await imported(s, network, k) for s, k in zip(cycle(others), genesis.gas_keys)]
            treasury = await imported(first, network, genesis.treasury_key)
            change(world, network, treasuryKey=treasury, gasKeys=",".join(gas))
        await asyncio.gather(*map(world.stack.restart, ("puller", "burner", "minter")))
        served_at_start = amazon.conditions.served, google.conditions.served
        amazon.conditions.stumbles = google.conditions.stumbles = 2

        async def pay(source, destination):
            payment = await world.pay(await world.seller(destination), source)
            await payment.reaches("settled")
            assert await payment.seller.balance() == await payment.quote()

        await asyncio.gather(pay(BASE, SOLANA), pay(SOLANA, STELLAR), pay(STELLAR, BASE))
        assert amazon.conditions.served > served_at_start[0]
        assert google.conditions.served > served_at_start[1]
        status, printed = await world.cli("audit")
        assert status == 0, printed
