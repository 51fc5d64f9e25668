"""The contracts that ways to pay need beside USDC. Each has one address on every chain."""

from collections.abc import Iterable, Mapping
from typing import Final

from tollway.chains.evm.node import At, Node

PERMIT2: Final = "0x000000000022D473030F116dDEE9F6B43aC78BA3"
EXACT_PROXY: Final = "0x402085c248EeA27D92E8b30b2C58ed07f9E20001"
UPTO_PROXY: Final = "0x4020A4f3b7b90ccA423B9fabCc0CE57C6C240002"
CHANNELS: Final = "0x4020074e9dF2ce1deE5A9C1b5c3f541D02a10003"
COLLECTOR: Final = "0x4020806089470a89826cB9fB1f4059150b550004"
MULTICALL3: Final = "0xcA11bde05977b3631167028862bE2a173976CA11"

# By the words of the setting `schemes`.
REQUIRED: Final[Mapping[str, tuple[str, ...]]] = {
    "exact": (),
    "permit2": (PERMIT2, EXACT_PROXY),
    "upto": (PERMIT2, UPTO_PROXY),
    "batch-settlement": (CHANNELS, COLLECTOR),
}


async def lacking(node: Node, kinds: Iterable[str], at: At) -> dict[str, list[str]]:
    """For each kind, those of its contracts that have no code."""
    needed = {kind: REQUIRED[kind] for kind in kinds}
    present = await node.with_code(sorted(set().union(*needed.values())), at)
    return {kind: [a for a in each if a not in present] for kind, each in needed.items()}
