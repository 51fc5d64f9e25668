import aiohttp
from msgspec.structs import replace

from tests.support.world import SOLANA
from tollway.cli.checks.networks import check_network
from tollway.devnet.chains import local_chain


async def test_check_wants_a_lookup_table_that_is_in_service(tmp_path, monkeypatch):
    async with local_chain(SOLANA, tmp_path) as chain, aiohttp.ClientSession() as http:
        monkeypatch.setenv("TREASURY", chain.keys.treasury)
        monkeypatch.setenv("GAS", ",".join(chain.keys.gas))
        keys = {"treasury_key": "env:TREASURY", "gas_keys": "env:GAS"}
        # On a busy machine the probe of the node's rate takes longer than the default allows.
        sound = replace(chain.network, rpc_timeout_seconds=60, **keys)

        async def complaints(**changes):
            findings = check_network(replace(sound, **changes), http)
            return [f"{f.detail} {f.mend}" async for f in findings if f.status != "ok"]

        assert await complaints() == []
        for table in (None, sound.treasury):
            assert "tollway solana lookup-table" in (await complaints(lookup_table=table))[0]
