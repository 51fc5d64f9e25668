import ssl

import aiohttp

from tollway.chains.rpc import JsonRpc
from tollway.devnet.chains import STELLAR, local_chain


async def test_the_chain_funds_its_buyers_serves_tls_and_survives_a_stop(tmp_path):
    async with local_chain(STELLAR, tmp_path, block_seconds=0.1) as chain:
        buyers = [chain.local.address_of(key) for key in chain.genesis.buyer_keys]
        assert [await chain.balance(buyer) for buyer in buyers] == [10_000 * 10**7] * 10
        wallet, height = await chain.new_wallet(), await chain.local.height(chain.rpc)
        events = (await chain.rpc.call("getEvents", {"startLedger": 1_000}))["events"]

    async with local_chain(STELLAR, tmp_path, block_seconds=0.1) as chain:
        details = chain.local.details(chain.site)
        trust = aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=details["caFile"]))
        async with aiohttp.ClientSession(connector=trust) as http:
            secure = JsonRpc(http, STELLAR, [details["rpcTls"]], 30)

            assert await chain.local.height(secure) > height
            assert (await secure.call("getEvents", {"startLedger": 1_000}))["events"] == events
            found = await secure.call("getTransaction", {"hash": events[0]["txHash"]})
            assert found["status"] == "SUCCESS"
            assert await chain.balance(buyers[0]) == 10_000 * 10**7
            assert await chain.balance(wallet) == 0
