"""The hostile provider's Solana backends answer as nodes that lag do."""

from contextlib import asynccontextmanager
from functools import partial

import aiohttp
import pytest

from tests.support.hostile.solana import Backends
from tests.support.rpc_proxy import rpc_proxy
from tests.support.solana_cluster import BUYER, USDC
from tollway.chains.ports import Unavailable
from tollway.chains.rpc import JsonRpc
from tollway.chains.solana.addresses import token_account
from tollway.chains.solana.node import Node
from tollway.chains.solana.tokens import TokenAccountInfo
from tollway.devnet.chains import SOLANA
from tollway.messages.calls import Transfer

REFUND = Transfer(recipient=str(BUYER.pubkey()), amount=700)


@asynccontextmanager
async def node_behind(cluster, blocks):
    async with rpc_proxy(cluster.url) as proxy, aiohttp.ClientSession() as http:
        proxy.rules.append(partial(Backends().behind, blocks))
        yield Node(JsonRpc(http, SOLANA, [proxy.url], 30))


async def test_a_backend_that_lags_knows_nothing_of_newer_blocks(cluster):
    cluster.ledger.skip(50, 0)
    account, attempt = token_account(BUYER.pubkey(), USDC), await cluster.signed("a", REFUND)
    tx_hash = (await cluster.send(attempt)).proof.tx_hash
    tip = await Node(cluster.rpc).tip()

    async with node_behind(cluster, 5) as node:
        slot, [held] = await node.final_accounts(account)
        assert (slot, TokenAccountInfo.of(held).amount) == (tip.absolute_slot - 5, 10_000_000)
        assert await node.statuses([tx_hash], search_history=True) == ({tx_hash: None}, slot + 1)
        assert await node.receipts([tx_hash]) == [None]
        assert [entry async for entry in node.listing(account)] == []
        simulation = await node.simulate(attempt.signed.raw, any_blockhash=False)
        assert simulation.err == "BlockhashNotFound"
        with pytest.raises(Unavailable, match="Minimum context slot"):
            await node.final_accounts(account, min_slot=tip.absolute_slot)

    assert cluster.usdc(BUYER.pubkey()) == 10_000_700
