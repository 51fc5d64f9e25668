"""`tollway deposits`, judged by the chains. tests/store/test_deposits.py has the races."""

from solders.pubkey import Pubkey

from tests.stack.audit.operating import closed_books
from tests.stack.custody.words import deposit, done, journaled, listed, on_each_family, refusal
from tests.stack.faults.families.chains import NEXT
from tests.stack.safeguards.acts import as_owner, blacklisted, new_buyer
from tests.support.wallets import evm_call
from tests.support.world import BASE, SOLANA, until
from tollway.chains.solana.addresses import token_account
from tollway.devnet.evm.genesis import new_key


async def holds(chain, wallet, amount):
    async def arrived():
        return await chain.balance(wallet) >= amount

    await until(arrived, f"{amount} in {wallet}")
    assert await chain.balance(wallet) == amount


async def return_assign_and_keep(world, network):
    chain, seller = world.chains[network], await world.seller(NEXT[network])
    units, their_units = (
        world.chains[n].network.units_per_millionth for n in (network, NEXT[network])
    )
    key, other = await new_buyer(world, network, 100_000 * units), await chain.new_wallet()
    sender = chain.local.address_of(key)
    back, onward, owed, own = [
        await deposit(world, network, key, amount * units)
        for amount in (10_000, 20_000, 30_000, 40_000)
    ]
    assert (back["sender"], back["amount"]) == (sender, str(10_000 * units))

    assert "--to" in await refusal(
        world, "deposits", "return", back["depositId"], "--to", seller.pay_to[network]
    )
    if network == SOLANA:
        tokens = str(token_account(*map(Pubkey.from_string, (sender, chain.network.usdc))))
        assert "token account" in await refusal(
            world, "deposits", "return", back["depositId"], "--to", tokens
        )
    await journaled(world, "deposits return", back["txHash"])
    await done(world, "deposits", "return", onward["depositId"], "--to", other)
    assigned = await done(world, "deposits", "assign", owed["depositId"], "--merchant", seller.id)
    await journaled(world, "deposits assign", own["depositId"], "--operator")
    for each in (back, onward, owed, own):
        assert "already" in await refusal(world, "deposits", "return", each["depositId"])

    await holds(chain, sender, 10_000 * units)
    await holds(chain, other, 20_000 * units)
    fee = 2000
    await holds(world.chains[seller.network], seller.wallet, (30_000 - fee) * their_units)
    await listed(world, network, back["txHash"], "returned")

    async def lines():
        return (await seller.api("GET", "/statement"))[1]["lines"]

    [first, *_] = sorted(await until(lines), key=lambda line: -int(line["amount"]))
    assert (first["reference"], first["amount"], first["txHash"]) == (
        assigned["settlementId"],
        owed["amount"],
        owed["txHash"],
    )


async def test_deposits_are_returned_assigned_and_kept_on_each_family(custody):
    await on_each_family(custody, return_assign_and_keep)

    await closed_books(custody)
    assert (await done(custody, "deposits", "list"))["items"] == []
    for network, books in (await done(custody, "ledger"))["networks"].items():
        assert books["accounts"].get("unattributed", "0") == "0", network
    assert await custody.sql("SELECT FROM halts") == []


async def test_a_mint_and_a_barred_sender_get_nothing_back_by_default(custody):
    chain, wallet = custody.chains[BASE], await custody.chains[BASE].new_wallet()
    key = await new_buyer(custody, BASE, 700)
    sent = await deposit(custody, BASE, key, 700)
    await as_owner(chain, chain.network.usdc, "mint(address,uint256)", chain.network.treasury, 300)

    async def mints():
        items = (await done(custody, "deposits", "list"))["items"]
        return [each for each in items if each["amount"] == "300"]

    [minted] = await until(mints)
    assert "a mint" in await refusal(custody, "deposits", "return", minted["depositId"])
    async with blacklisted(custody, BASE, sent["sender"]):
        assert "cannot take" in await refusal(custody, "deposits", "return", sent["depositId"])
    for each in (minted, sent):
        await done(custody, "deposits", "return", each["depositId"], "--to", wallet)
    await holds(chain, wallet, 1000)


async def test_a_strangers_pull_stays_for_the_payment_that_owns_it(custody):
    chain, seller = custody.chains[BASE], await custody.seller(BASE)
    payment = await custody.sign(seller, BASE)
    payload = payment.body["paymentPayload"]["payload"]
    payer, to, *numbers, nonce = payload["authorization"].values()
    tx_hash = await evm_call(
        chain,
        new_key(),
        chain.network.usdc,
        "transferWithAuthorization(address,address,uint256,uint256,uint256,bytes32,bytes)",
        *(payer, to, *map(int, numbers)),
        *(bytes.fromhex(text[2:]) for text in (nonce, payload["signature"])),
    )
    await listed(custody, BASE, tx_hash)
    assert "may yet present" in await refusal(custody, "deposits", "return", tx_hash, "--force")

    await (await payment.succeeds()).reaches("settled")
    assert f"attributed: see {payment.id}" in await refusal(custody, "deposits", "return", tx_hash)
    assert await seller.balance() == await payment.quote()
    await closed_books(custody)
