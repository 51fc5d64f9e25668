"""Networks, times and URLs, as people and their programs write them."""

import asyncio

from tests.support.world import BASE, STELLAR


async def test_a_network_goes_by_its_name_in_every_command_and_route(edge):
    wallet = await edge.chains[BASE].new_wallet()
    name = ("--network", "Base Sepolia", "--json")

    (_, merchant), (_, resumed), (_, report) = await asyncio.gather(
        edge.cli("merchants", "add", "--wallet", wallet, *name),
        edge.cli("pauses", "resume", "Base Sepolia", "--json"),
        edge.cli("check", *name),
    )

    assert (merchant["network"], resumed["subject"]) == (BASE, BASE)
    assert (BASE in str(report), f"{STELLAR} rpcUrls" in str(report)) == (True, False)
    by_name = await edge.quote("Base Sepolia", "stellar_testnet", 10**6)
    assert by_name == await edge.quote(BASE, STELLAR, 10**6)
    for path in ("/settlements?buyerNetwork=", "/payouts?network="):
        assert [(await edge.admin("GET", path + n))[0] for n in ("Base Sepolia", "x")] == [200, 400]
