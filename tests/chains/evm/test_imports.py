import subprocess
import sys


def test_the_adapter_loads_no_heavy_sdk():
    code = "import sys, tollway.chains.evm.adapter; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout

    assert not {b"web3", b"eth_account", b"stellar_sdk", b"solders"} & set(loaded.split())


def test_the_local_chain_loads_web3_only_once_it_encodes_or_signs():
    code = "import sys, tollway.cli.main, tollway.devnet.evm.local; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout

    assert not {b"web3", b"eth_account"} & set(loaded.split())
