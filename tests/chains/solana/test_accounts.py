"""Which accounts can be ours, which senders can take a deposit back, and what a thief can do."""

import pytest
from solders.account import Account
from solders.keypair import Keypair
from spl.token.instructions import close_account, set_authority, transfer
from spl.token.models import (
    AuthorityType,
    CloseAccountParams,
    SetAuthorityParams,
    TransferParams,
)

from tests.support.solana_cluster import BUYER, GAS, TREASURY, USDC, put_tokens
from tollway.chains.solana import lookup_table
from tollway.chains.solana.addresses import SYSTEM, TOKEN, token_account
from tollway.chains.solana.node import Node
from tollway.chains.solana.transactions import TransactionPlan
from tollway.devnet.solana.faucet import FAUCET, SOL, mint_to

MAKER, STRANGER = Keypair(), Keypair()
TOKENS = token_account(TREASURY.pubkey(), USDC)


def moving(owner, recipient, amount, authority=None):
    source, dest = (token_account(each.pubkey(), USDC) for each in (owner, recipient))
    signer = (authority or owner).pubkey()
    return transfer(
        TransferParams(program_id=TOKEN, source=source, dest=dest, owner=signer, amount=amount)
    )


async def send(cluster, signers, *instructions):
    plan = TransactionPlan(signers=[FAUCET, *signers], instructions=instructions)
    await lookup_table.land(plan, Node(cluster.rpc), price=0, poll_seconds=0.01)


@pytest.mark.parametrize(
    ("owner", "data", "words"),
    [(TOKEN, b"", f"belongs to the program {TOKEN}"), (SYSTEM, bytes(8), "holds data")],
)
async def test_an_account_that_cannot_pay_fees_is_named(cluster, owner, data, words):
    assert await cluster.treasury.account_flaw(str(GAS.pubkey())) is None
    assert "does not show" in await cluster.treasury.account_flaw(str(STRANGER.pubkey()))

    cluster.bank.put(GAS.pubkey(), Account(SOL, data, owner))

    assert await cluster.treasury.gas_balance(str(GAS.pubkey()))
    assert words in await cluster.treasury.account_flaw(str(GAS.pubkey()))


DEPOSITS = {
    "a transfer": ([BUYER], [moving(BUYER, TREASURY, 5)]),
    "part of a swap": ([BUYER, MAKER], [moving(MAKER, BUYER, 9), moving(BUYER, TREASURY, 5)]),
    "all of a swap": ([BUYER, MAKER], [moving(MAKER, BUYER, 5), moving(BUYER, TREASURY, 5)]),
    "two senders": ([BUYER, MAKER], [moving(MAKER, TREASURY, 2), moving(BUYER, TREASURY, 3)]),
    "a delegate": ([STRANGER], [moving(MAKER, TREASURY, 5, STRANGER)]),
    "a mint": ([], [mint_to(USDC, TREASURY.pubkey(), 5)]),
}


@pytest.mark.parametrize("kind", DEPOSITS)
async def test_only_a_signers_plain_transfer_is_from_a_wallet(cluster, kind):
    put_tokens(cluster.bank, MAKER.pubkey(), 100, delegate=STRANGER.pubkey())
    opening, (signers, instructions) = await cluster.treasury.opening(), DEPOSITS[kind]
    await send(cluster, signers, *instructions)

    [inflow] = (await cluster.treasury.history(opening.cursor)).movements

    assert inflow.amount == 5
    assert (await cluster.treasury.origin(inflow)).is_from_wallet == (kind == "a transfer")


async def test_a_pull_is_from_its_buyers_wallet(cluster):
    opening = await cluster.treasury.opening()
    await cluster.make("pull", await cluster.pull())

    [inflow] = (await cluster.treasury.history(opening.cursor)).movements

    assert (await cluster.treasury.origin(inflow)).is_from_wallet


@pytest.mark.parametrize("hands_it_over", [False, True])
async def test_a_theft_is_read_though_the_token_account_is_gone(cluster, hands_it_over):
    opening = await cluster.treasury.opening()
    owner = STRANGER if hands_it_over else TREASURY
    if hands_it_over:
        handing = SetAuthorityParams(
            program_id=TOKEN,
            account=TOKENS,
            authority=AuthorityType.ACCOUNT_OWNER,
            current_authority=TREASURY.pubkey(),
            new_authority=STRANGER.pubkey(),
        )
        await send(cluster, [TREASURY], set_authority(handing))
        await cluster.treasury.check()
        assert (await cluster.treasury.history(opening.cursor)).balance == opening.balance
    closing = CloseAccountParams(
        program_id=TOKEN, account=TOKENS, dest=BUYER.pubkey(), owner=owner.pubkey()
    )
    theft = moving(TREASURY, BUYER, opening.balance, owner)
    await send(cluster, [owner], theft, close_account(closing))

    await cluster.treasury.check()
    history = await cluster.treasury.history(opening.cursor)

    assert cluster.usdc(TREASURY.pubkey()) is None
    assert ([each.amount for each in history.movements], history.balance) == ([-opening.balance], 0)
    assert len((await cluster.treasury.signings(opening.cursor)).tx_hashes) == 1
    assert (await cluster.treasury.history(history.cursor)).balance == 0
