import subprocess
import sys


def test_the_adapter_loads_no_heavy_sdk():
    code = "import sys, tollway.chains.evm.adapter; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout

    assert not {b"web3", b"eth_account", b"stellar_sdk", b"solders"} & set(loaded.split())
