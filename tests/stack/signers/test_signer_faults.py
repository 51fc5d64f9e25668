"""Keys move to a stand-in for AWS KMS, which then fails."""

import asyncio
import re
from contextlib import contextmanager

import pytest

from tests.stack.health.pods import pod
from tests.stack.health.prometheus import scrape
from tests.support.books import HELD
from tests.support.channels import PRICE, is_paid, open_channel, quoted
from tests.support.signers.aws import ENVIRONMENT, aws_kms
from tests.support.spares import change
from tests.support.world import BASE, QUICK, SOLANA, open_world, until
from tollway.chains.remote_keys import Curve
from tollway.chains.solana.keys import parse_key
from tollway.cli.checks.channels import check_channels
from tollway.config.load import settings_from
from tollway.devnet import files

# Any attempt that a signer's fault spent would be the last.
ONE_ATTEMPT = {"attempts": 1, "attemptTimeoutSeconds": 20}


@pytest.fixture(scope="module")
async def kms():
    with pytest.MonkeyPatch.context() as patch:
        for name, value in ENVIRONMENT.items():
            patch.setenv(name, value)
        async with aws_kms() as kms:
            yield kms


@pytest.fixture(scope="module")
async def moved(tmp_path_factory, kms):
    """Base has its keys in the KMS. Solana has them in files, and no `eventSeed`."""

    def settings(config):
        base = config["networks"][BASE]
        for name in ("treasuryKey", "gasKeys", "authorizerKeys"):
            with open(base[name].removeprefix("file:")) as file:
                secrets = [bytes.fromhex(key[2:]) for key in file.read().split()]
            base[name] = ", ".join(kms.create(Curve.SECP256K1, each)[0] for each in secrets)
        del config["networks"][SOLANA]["eventSeed"]
        return files.merged(QUICK, {"retries": {"pull": ONE_ATTEMPT}})

    folder = tmp_path_factory.mktemp("moved")
    async with open_world(folder, networks=(BASE, SOLANA), settings=settings) as world:
        yield world


@contextmanager
def disabled(kms):
    for key in kms.keys.values():
        key.enabled = False
    try:
        yield
    finally:
        for key in kms.keys.values():
            key.enabled = True


async def failing(world, pods):
    found = await scrape(world.http, pods)
    return [series for series, value in found.items() if value and "signer_failing" in series]


async def paid_in_full(*payments):
    for payment in payments:
        await payment.reaches("settled")
        assert await payment.seller.balance() == await payment.quote()


async def test_a_signer_that_is_away_delays_a_pull_and_a_payout_and_loses_neither(moved, kms):
    due = await moved.pay(await moved.seller(BASE, **HELD), BASE)
    await due.accrues()
    fresh = await moved.sign(await moved.seller(BASE), BASE)

    with disabled(kms):
        await due.seller.pay_now()
        assert (await fresh.settle())["errorReason"] == "settlement_pending"

        async def both_say_why():
            sql = """SELECT attempt FROM settlements WHERE reason LIKE '%a signer%'
                     UNION ALL SELECT attempt FROM payouts WHERE reason LIKE '%a signer%'"""
            return [attempt for (attempt,) in await moved.sql(sql)] == [1, 1]

        await until(both_say_why, "both to wait for the signer")
        assert len(await failing(moved, moved.stack.ops)) >= 2
        assert await due.seller.balance() == 0
        assert "is disabled" in moved.stack.supervisor.log("burner-0").read_text()
        assert "arn:" not in str([await due.status(), await fresh.status()])

    await fresh.succeeds()
    await paid_in_full(due, fresh)

    async def all_clear():
        return not await failing(moved, moved.stack.ops)

    await until(all_clear, "the metric to clear")


async def test_an_authorizer_that_is_away_shows_and_delays_a_claim_alone(moved, kms):
    reference = moved.stack.config["networks"][BASE]["authorizerKeys"]
    [key] = (key for name, key in kms.keys.items() if name in reference)
    channel = await (await open_channel(seller := await moved.seller(BASE))).funded()

    key.enabled = False
    try:
        claiming = asyncio.create_task(channel.claims(PRICE))
        await until(lambda: failing(moved, moved.stack.ops), "the metric to show it")
        await (await moved.sign(await moved.seller(BASE), BASE)).succeeds()
        assert (await channel.state(channel.rpc)).total_claimed == 0
    finally:
        key.enabled = True

    await claiming
    assert not await failing(moved, moved.stack.ops)
    await is_paid(seller, await quoted(seller, PRICE))


async def test_check_and_the_puller_name_a_wrong_authorizer_key(moved, kms):
    await (await open_channel(await moved.seller(BASE))).funded()
    base, (new, _) = moved.stack.config["networks"][BASE], kms.create(Curve.SECP256K1)
    gas = files.secret(moved.stack.dir, "reused", moved.chains[BASE].genesis.gas_keys[0])

    async def is_open():
        return await moved.sql("SELECT FROM channels WHERE is_open")

    async def checked(keys):
        changes = {"authorizerKeys": keys} | ({} if keys else {"schemes": ["exact"]})
        settings = settings_from(files.merged(moved.stack.config, {"networks": {BASE: changes}}))
        found = check_channels(settings, settings.networks[BASE], moved.http)
        return " ".join([f"{each.status}: {each.detail}" async for each in found])

    await until(is_open, "the deposit to be read")
    for keys, words in (
        (f"{base['authorizerKeys']}, {new}", "^ok: 2 can sign.* ok: a puller has published"),
        (f"{new}, {base['authorizerKeys']}", "warning: new ones get another key"),
        (new, "warning: . are open under a key that is not in"),
        (None, "^warning: . are open, and without authorizerKeys"),
        ("env:ELSEWHERE", "^not checked: .* ok: a puller has published"),
        (gas, "^failed: .* no other use"),
        (f"{new}, {base['treasuryKey']}", "^failed: .* no other use"),
    ):
        assert re.search(words, said := await checked(keys)), said
    async with pod(moved, "puller", {"networks": {BASE: {"authorizerKeys": gas}}}) as puller:
        status, said = await puller.end()
    assert (status, "authorizerKeys: expected a key with no other use" in said) == (2, True), said
    assert len(await moved.sql("SELECT FROM authorizers")) == 1

    await moved.sql("UPDATE authorizers SET is_held = false")
    said = await checked("env:ELSEWHERE")
    await moved.sql("UPDATE authorizers SET is_held = true")
    assert "are open under a key that is not in" in said


async def test_no_row_is_locked_while_a_signer_works(moved, kms):
    payment = await moved.pay(await moved.seller(BASE, **HELD), BASE)
    await payment.accrues()
    conditions = kms.conditions
    conditions.gather = 10**6
    await payment.seller.pay_now()

    async def is_asked():
        return conditions._arrived

    async def is_free():
        # Others pass by, but a lock for the call would last until its answer.
        sql = "SELECT FROM payouts WHERE state <> 'settled' FOR UPDATE SKIP LOCKED"
        return len(await moved.sql(sql)) == 1

    await until(is_asked, "the burner to ask")
    await until(is_free, "the payout's row to be free")
    conditions.gather = 1
    conditions._gathered.set()
    await paid_in_full(payment)


async def test_a_signer_that_is_away_at_the_start_holds_back_its_network_alone(moved, kms):
    all_remote = {"networks": {SOLANA: {"gasKeys": kms.create(Curve.ED25519)[0]}}}
    with disabled(kms):
        await moved.stack.restart("puller")
        series = await failing(moved, {"puller": moved.stack.ops["puller-0"]})
        assert [BASE in each for each in series] == [True, True]
        assert set(re.findall(r"\w+Keys", str(series))) == {"gasKeys", "authorizerKeys"}
        await paid_in_full(await moved.pay(await moved.seller(SOLANA), SOLANA))
        async with pod(moved, "minter", all_remote) as minter:

            async def is_unready():
                return "is disabled" in await minter.readiness()

            await until(is_unready, "a process with no keys at all to say why it waits")
    await paid_in_full(await moved.pay(await moved.seller(BASE), BASE))


async def test_a_remote_key_of_another_address_exits_2(moved, kms):
    stranger, _ = kms.create(Curve.SECP256K1)
    async with pod(moved, "burner", {"networks": {BASE: {"treasuryKey": stranger}}}) as burner:
        status, said = await burner.end()
    assert (status, "treasuryKey: a key is for 0x" in said) == (2, True), said


async def test_solanas_treasury_moves_to_a_signer_only_with_the_seed_of_its_burns(moved, kms):
    before = await moved.pay(await moved.seller(BASE), SOLANA)
    await paid_in_full(before)
    secret = parse_key(moved.chains[SOLANA].genesis.treasury_key).secret()
    remote, _ = kms.create(Curve.ED25519, secret)

    async def with_seed(name, *flags):
        _, printed = await moved.cli("solana", "event-seed", *flags)
        return {"treasuryKey": remote, "eventSeed": files.secret(moved.stack.dir, name, printed)}

    async with pod(moved, "burner", {"networks": {SOLANA: await with_seed("new", "--new")}}) as one:
        status, said = await one.end()
    assert (status, "under another seed" in said) == (2, True), said

    change(moved, SOLANA, **await with_seed("derived"))
    await moved.stack.restart("burner")
    await paid_in_full(await moved.pay(await moved.seller(BASE), SOLANA))
