"""When the local Iris takes a burn for final, which a standard attestation waits for."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Final

from yarl import URL

from tollway.chains.rpc import JsonRpc
from tollway.devnet.evm.genesis import FINAL_DEPTH
from tollway.devnet.listeners import LOOPBACK

# In the stack's folder. By network: the node whose `finalized` tag says what is final.
TAGGED_NODES_FILE: Final = "iris-finality.json"


def tagged_nodes(tables: Mapping[str, Any], own_urls: Mapping[str, str]) -> dict[str, str]:
    """Where Tollway waits for a tag, Iris does too, and reads it through the same local proxy."""
    nodes = {}
    for network, own in own_urls.items():
        table = tables.get(network, {})
        if network.startswith("eip155:") and not isinstance(table.get("finalDepth"), int):
            local = (url for url in table.get("rpcUrls", ()) if URL(url).host == LOOPBACK)
            nodes[network] = next(local, own)
    return nodes


def tagged_url(folder: Path, network: str) -> str | None:
    """Read each time, since the stack writes the file after Iris has started."""
    file = folder / TAGGED_NODES_FILE
    return json.loads(file.read_text()).get(network) if file.exists() else None


async def is_final(network: str, rpc: JsonRpc, tagged: JsonRpc | None, tx_hash: str) -> bool:
    # The other local chains show a burn only once it is final.
    if not network.startswith("eip155:"):
        return True
    if tagged:
        block = await tagged.call("eth_getBlockByNumber", ["finalized", False])
        final = int(block["number"], 16) if block else -1
    else:
        final = int(await rpc.call("eth_blockNumber"), 16) - FINAL_DEPTH + 1
    receipt = await rpc.call("eth_getTransactionReceipt", [tx_hash])
    return bool(receipt) and int(receipt["blockNumber"], 16) <= final
