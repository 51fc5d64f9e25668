"""Judges what stock buyers did by the chains' balances."""

import warnings

from tests.support.world import until
from tollway.devnet.evm.calls import call, transact
from tollway.devnet.evm.genesis import address_of, new_key

PRICE = 100_000
MAX_TRIES = 10
FUNDS = MAX_TRIES * PRICE


class OutOfPatience(Exception):
    """One of the SDK's own timeouts ran out. The payment may settle all the same."""


async def new_buyers(world, network, count=1):
    """The keys of EVM wallets that hold `FUNDS` and no gas."""
    chain, keys = world.chains[network], [new_key() for _ in range(count)]
    mints = (call(chain.network.usdc, "mint(address,uint256)", address_of(k), FUNDS) for k in keys)
    await transact(chain.rpc, *mints)
    return keys


async def until_served(buy):
    """Gives what `buy` gave, and the number of tries.

    The Python SDKs wait five seconds, which a busy machine can exceed. Their timeouts stay as they
    are: the buyer tries again, and `judge` accounts for each payment that it left behind.
    """
    for tries in range(1, MAX_TRIES + 1):
        try:
            return await buy(), tries
        except OutOfPatience as error:
            warnings.warn(f"try {tries} ran out of time: {error}", stacklevel=2)
    raise AssertionError(f"none of {MAX_TRIES} tries was served in time")


async def judge(seller, network, key, tries, *, direct=False):
    """The buyer paid once, or at most once a try, and the seller has the quote for each payment.

    A payment whose seller hung up is held for the buyer. Gives the settlements of the others.
    """
    world, chain, seen = seller.world, seller.world.chains[network], {}
    quote = await world.quote(network, seller.network, PRICE)
    share = PRICE if direct else int(quote["sellerReceives"])

    async def balanced():
        pulled = await settlements_of(seller)
        sold = [each for each in pulled if each["claimed"] or direct]
        assert len(pulled) <= tries, f"{len(pulled)} payments in {tries} tries"
        seen["statuses"] = {each["status"] for each in sold}
        seen["spent"] = FUNDS - await chain.balance(chain.local.address_of(key))
        seen["received"] = await seller.balance()
        wanted = {"spent": len(pulled) * PRICE, "received": len(sold) * share}
        return seen == wanted | {"statuses": {"settled"}} and sold

    return await until(balanced, lambda: f"{share} of each {PRICE}; it is {seen}")


async def settlements_of(seller):
    return (await seller.world.admin("GET", f"/settlements?merchantId={seller.id}"))[1]["items"]
