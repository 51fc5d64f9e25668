"""A treasury's address cannot change under its books, and none of ours is a wallet."""

import asyncio

import pytest
from solders.pubkey import Pubkey
from stellar_sdk import Keypair

from tests.stack.safeguards import acts
from tests.stack.safeguards.test_barred_wallets import accrued, refuses
from tests.support.books import Books, attempts, gives_reason
from tests.support.gateways import replicas
from tests.support.world import ARBITRUM, BASE, PATIENCE_SECONDS, SOLANA, STELLAR
from tollway.devnet.evm.genesis import address_of, new_key


def in_another_case(address):
    """On Solana that is another address."""
    for place in reversed(range(len(address))):
        changed = address[:place] + address[place].swapcase() + address[place + 1 :]
        if changed != address and not set(changed) & set("IOl"):
            return str(Pubkey.from_string(changed))
    raise AssertionError(address)


async def outcome(world, *arguments, **env):
    process = await acts.run(world, *arguments, **env)
    try:
        async with asyncio.timeout(PATIENCE_SECONDS):
            output, _ = await process.communicate()
    except TimeoutError:
        process.terminate()
        output, _ = await process.communicate()
    return process.returncode, output.decode()


@pytest.mark.parametrize(
    ("network", "command"),
    [
        (BASE, "run burner"),
        (SOLANA, "run gateway"),
        (STELLAR, "run puller"),
        (BASE, "run recorder"),
        (BASE, "merchants list"),
        (SOLANA, f"check --network {SOLANA}"),
    ],
)
async def test_a_changed_treasury_stops_the_start_with_the_cause(stack, network, command):
    kept = stack.chains[network].genesis.treasury
    changed = {
        BASE: lambda: address_of(new_key()),
        SOLANA: lambda: in_another_case(kept),
        STELLAR: lambda: Keypair.random().public_key,
    }[network]()

    code, output = await outcome(
        stack, *command.split(), **{acts.setting(network, "TREASURY"): changed}
    )

    assert code != 0, output
    assert (f'networks."{network}".treasury' in output, kept in output) == (True, True), output


async def test_an_evm_treasury_is_the_same_in_any_case(stack):
    lower = {acts.setting(BASE, "TREASURY"): stack.chains[BASE].genesis.treasury.lower()}
    code, output = await outcome(stack, "merchants", "list", **lower)
    assert code == 0, output


async def test_our_addresses_on_one_network_are_no_wallets_on_another(stack):
    ours, seller = stack.chains[ARBITRUM].genesis, await stack.seller(BASE)
    async with replicas(stack, {"discovery": {"selfRegistration": True}}) as [open_to_all]:
        for wallet in (ours.treasury, ours.gas_addresses[-1].lower()):
            body = {"wallet": wallet, "network": BASE}
            for status, reply in (
                await stack.admin("POST", "/merchants", body),
                await stack.admin("PATCH", f"/merchants/{seller.id}", {"wallet": wallet}),
                await stack.request("POST", f"{open_to_all.url}/register", body=body),
            ):
                assert (status, "own accounts" in reply.get("message", "")) == (400, True), reply

    for command in (
        ("merchants", "add", "--network", BASE, "--wallet", ours.treasury),
        ("treasury", "withdraw", "--network", BASE, "--amount", "1", "--to", ours.gas_addresses[0]),
    ):
        code, output = await stack.cli(*command)
        assert (code, "own accounts" in output) == (1, True), output


async def test_a_merchant_that_already_has_one_of_our_addresses_is_not_paid(stack):
    payment, ours = await accrued(stack, ARBITRUM), stack.chains[BASE].genesis.gas_addresses[0]
    await stack.sql(
        """UPDATE merchants SET wallet = $2,
               target = target || jsonb_build_object('recipient', encode($3::bytea, 'base64'))
           WHERE id = $1""",
        payment.seller.id,
        ours,
        bytes(12) + bytes.fromhex(ours[2:]),
    )
    await Books(stack).release(payment)
    await payment.reaches("BURN_PENDING", "settled")

    assert (await attempts(payment, "burn"), await stack.chains[ARBITRUM].balance(ours)) == ([], 0)
    await gives_reason(payment, "own accounts")
    await refuses(stack, payment.seller, "recipient_cannot_receive")
    assert (await payment.signal("refund"))[0] == 202
    await payment.reaches("refunded")
