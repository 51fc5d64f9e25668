from tests.stack.chaos.run import chaos, parse
from tests.support.world import BASE, SOLANA, STELLAR


async def test_each_family_replaces_its_treasury_and_a_gas_key_under_load_and_kills(tmp_path):
    networks = [f"--network={network}" for network in (BASE, SOLANA, STELLAR)]
    load = ["--payments=96", "--kills=16", "--honest"]
    assert await chaos(tmp_path, parse(["--rotate", "--keep-old", *networks, *load])) == []
