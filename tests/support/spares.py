"""Further accounts for a running world. Its services learn of them at `world.stack.restart()`.

A world that needs a spare treasury from its start takes `spare_treasuries=1` instead.
"""

import secrets

from tollway.config.secrets import keys_in
from tollway.devnet import files


def table_of(world, network):
    return world.stack.config["networks"][network]


def change(world, network, **settings):
    world.stack.reconfigure({"networks": {network: settings}})


async def add_treasury(world, network):
    account = await world.chains[network].new_account(holds_usdc=True)
    listed = table_of(world, network).get("otherTreasuries", [])
    entry = files.treasury_entry(world.stack.dir, account)
    change(world, network, otherTreasuries=[*listed, entry])
    return account


def promote_treasury(world, network, address):
    """Makes one of `otherTreasuries` the only one, and keeps the rest from becoming wallets."""
    table = table_of(world, network)
    others = {entry["address"]: entry["key"] for entry in table["otherTreasuries"]}
    key = others.pop(address)
    own = [*table.get("ownAddresses", []), table["treasury"], *others]
    change(
        world, network, treasury=address, treasuryKey=key, otherTreasuries=None, ownAddresses=own
    )


async def add_gas_account(world, network):
    account = await world.chains[network].new_account(holds_usdc=False)
    _set_gas_keys(world, network, _gas_keys(world, network) | {account.address: account.key})
    return account


def drop_gas_account(world, network, address):
    keys = _gas_keys(world, network)
    del keys[address]
    own = table_of(world, network).get("ownAddresses", [])
    change(world, network, ownAddresses=[*own, address])
    _set_gas_keys(world, network, keys)


def _gas_keys(world, network):
    table = table_of(world, network)
    return dict(zip(table["gasAddresses"], keys_in(table["gasKeys"]), strict=True))


def _set_gas_keys(world, network, keys):
    # A new file, so that a process which starts just now finds keys that fit its addresses.
    name = f"gas-{secrets.token_hex(4)}"
    secret = files.secret(world.stack.dir, name, "\n".join(keys.values()))
    change(world, network, gasAddresses=list(keys), gasKeys=secret)
