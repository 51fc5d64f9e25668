import asyncio

from solders.address_lookup_table_account import AddressLookupTable
from solders.keypair import Keypair

from tests.ecosystem.sdks.solana import stock
from tests.support.world import BASE, SOLANA, until
from tollway.chains.solana import lookup_table
from tollway.chains.solana.addresses import parse_address, token_account
from tollway.chains.solana.node import Node
from tollway.devnet.solana.local import fund


def new_wallet():
    """It has no token account."""
    return str(Keypair().pubkey())


async def test_the_stock_buyer_pays_a_stock_seller_on_another_chain(shared):
    chain, buyer, seller = shared.chains[SOLANA], Keypair(), await shared.seller(BASE)
    await fund(SOLANA, chain.rpc, buyer.pubkey(), sol=0, usdc=1_000_000)

    answer = await stock.buy(chain, str(buyer), seller, "$0.25")

    assert (answer["status"], answer["body"]) == (200, '{"weather":"sunny"}'), answer
    assert (answer["receipt"]["success"], answer["receipt"]["payer"]) == (True, str(buyer.pubkey()))
    assert await chain.balance(str(buyer.pubkey())) == 750_000
    quote = await shared.quote(SOLANA, BASE, 250_000)
    assert await until(seller.balance, "the payout") == int(quote["sellerReceives"])


async def test_equal_payouts_from_both_sides_all_reach_a_brand_new_wallet(shared):
    seller = await shared.seller(SOLANA, new_wallet())

    payments = await asyncio.gather(*(shared.pay(seller, n) for n in [SOLANA] * 3 + [BASE] * 2))
    for payment in payments:
        await payment.reaches("settled")

    assert await seller.balance() == sum([await payment.quote() for payment in payments])


async def test_verify_names_the_missing_token_account_of_a_direct_payment(shared):
    seller = await shared.seller(SOLANA, new_wallet())

    reply = await (await shared.sign(seller, SOLANA, pay_to=seller.wallet)).verify()

    assert (reply["isValid"], reply["invalidReason"]) == (False, "transaction_simulation_failed")
    assert "has no USDC token account" in reply["invalidMessage"]


async def test_a_token_account_is_refused_as_a_merchant_s_wallet(shared):
    chain = shared.chains[SOLANA]
    wallet, usdc = map(parse_address, (await chain.new_wallet(), chain.network.usdc))
    body = {"wallet": str(token_account(wallet, usdc)), "network": SOLANA}

    status, problem = await shared.admin("POST", "/merchants", body)

    assert 400 <= status < 500
    assert "not a wallet" in str(problem)


async def test_the_command_makes_a_frozen_lookup_table(shared):
    status, made = await shared.cli("solana", "lookup-table", "--json")

    table = parse_address(made["lookupTable"])
    [account] = await Node(shared.chains[SOLANA].rpc).accounts([table])
    assert status == 0
    assert (
        parse_address(shared.chains[SOLANA].network.usdc)
        in lookup_table.read(table, account).addresses
    )
    assert AddressLookupTable.deserialize(account.data).meta.authority is None
