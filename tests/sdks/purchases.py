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

    Gives the settlements.
    """
    world, seen = seller.world, {}
    quote = await world.quote(network, seller.network, PRICE)
    share = PRICE if direct else int(quote["sellerReceives"])
    chain = world.chains[network]

    async def balanced():
        _, page = await world.admin("GET", f"/settlements?merchantId={seller.id}")
        seen["statuses"] = [item["status"] for item in page["items"]]
        seen["spent"] = FUNDS - await chain.balance(chain.local.address_of(key))
        seen["received"] = await seller.balance()
        paid = len(page["items"])
        wanted = {"statuses": ["settled"] * paid, "spent": paid * PRICE, "received": paid * share}
        return seen == wanted and page["items"]

    settlements = await until(balanced, lambda: f"{share} of each {PRICE}; it is {seen}")
    assert len(settlements) <= tries
    return settlements
