"""Gas as the EVM chains' own blocks show it."""


async def heights(world, networks):
    return {n: int(await world.chains[n].rpc.call("eth_blockNumber"), 16) for n in networks}


async def gas_since(world, earlier):
    """By network: the gas and the number of all transactions after those heights."""
    spent = {}
    for network, height in (await heights(world, earlier)).items():
        numbers = range(earlier[network] + 1, height + 1)
        blocks = await world.chains[network].rpc.batch(
            [("eth_getBlockByNumber", [hex(number), False]) for number in numbers]
        )
        gas = sum(int(block["gasUsed"], 16) for block in blocks)
        spent[network] = gas, sum(len(block["transactions"]) for block in blocks)
    return spent
