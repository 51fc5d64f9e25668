"""Finds the limits of a node of any family, for `tollway check`: its batch size and its rate."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from typing import Final

from tollway.chains.findings import Finding, failed, ok, warning
from tollway.chains.network import Network
from tollway.chains.ports import Unavailable
from tollway.chains.rpc import JsonRpc, Request, RpcError
from tollway.chains.rpc.diagnosis import Trouble

# Tried in turn when a node refuses a batch and names no limit.
USUAL_BATCH_CAPS: Final = (2, 3, 5, 10, 20, 25, 50, 100, 200, 500)
# More than free plans allow in a second, and far less than they allow in a day.
BURST_CALLS: Final = 60
# Plans count calls by the second.
REST_SECONDS: Final = 1.05

_THROTTLES: Final = (Trouble.RATE, Trouble.QUOTA)


async def probe_limits(
    network: Network, nodes: Mapping[str, JsonRpc], cheap_call: Request
) -> list[Finding]:
    """Two findings for each node. Ask it all else first, since this may get it to throttle."""
    # One after another, since two URLs may share a plan.
    findings = []
    for name, node in nodes.items():
        findings.append(await _probe_batches(f"{name} batches", network, node, cheap_call))
        findings.append(await _probe_rate(f"{name} rate", network, node, cheap_call))
    return findings


async def _probe_batches(check: str, network: Network, node: JsonRpc, call: Request) -> Finding:
    # The services send no batch that is larger than a second's calls.
    size = int(min(network.rpc_batch_size, network.rpc_calls_per_second or network.rpc_batch_size))
    if size <= 1:
        return ok(check, "none are sent")
    refusal = await _batch_refusal(node, call, size)
    if refusal is None:
        return ok(check, f"takes {size} calls a batch")
    most = _named(refusal, Trouble.BATCH, below=size)
    if most is None:
        most = 1
        for cap in (cap for cap in USUAL_BATCH_CAPS if cap < size):
            if await _batch_refusal(node, call, cap):
                break
            most = cap
    limit = f"{most} calls a batch, not {size}" if most > 1 else "no batches"
    mend = f"the services learn this; rpcBatchSize = {most} spares them the refusals"
    return warning(check, f"takes {limit} ({refusal})", mend)


async def _batch_refusal(node: JsonRpc, call: Request, size: int) -> Unavailable | None:
    refusals = await _refusals(node, [call] * size)
    if len(refusals) == size and _is_throttle(refusals[0]):
        # Earlier calls may have used up this second.
        await _rest(node, call)
        refusals = await _refusals(node, [call] * size)
    if len(refusals) < size:
        # The node took the batch, and met its rate part of the way through.
        refusals = [each for each in refusals if not _is_throttle(each)]
    return refusals[0] if refusals else None


async def _probe_rate(check: str, network: Network, node: JsonRpc, call: Request) -> Finding:
    stated = network.rpc_calls_per_second
    count = max(1, int(min(BURST_CALLS, stated or BURST_CALLS)))
    await _rest(node, call)
    replies = await asyncio.gather(*(_refusals(node, [call]) for _ in range(count)))
    refusals = [each for reply in replies for each in reply]
    if not refusals:
        return ok(check, f"takes {count} calls at once")
    refusal, passed = next(filter(_is_throttle, refusals), refusals[0]), count - len(refusals)
    if isinstance(refusal, RpcError) and refusal.kind is Trouble.QUOTA:
        return failed(check, f"its plan is used up ({refusal})", "top it up, or use another node")
    await _rest(node, call)
    if named := _named(refusal, Trouble.RATE, below=count):
        plan = f"{named} a second"
    else:
        # A burst may draw on two seconds' allowance.
        plan = "the plan's rate" + (f", which seems to be {passed} or less" if passed else "")
    mend = (
        "the services slow down to fit; to spare them the refusals, set rpcCallsPerSecond to "
        f"each process's share of {plan}"
    )
    return warning(check, f"answered {passed} of {count} calls sent at once ({refusal})", mend)


async def _refusals(node: JsonRpc, calls: list[Request]) -> list[Unavailable]:
    """Why each call of one request got no result."""
    try:
        return [each for each in await node.once(calls) if isinstance(each, RpcError)]
    except Unavailable as error:
        return [error] * len(calls)


async def _rest(node: JsonRpc, call: Request) -> None:
    """Waits until the node answers, which honours any wait that it has named, and a second more."""
    with suppress(Unavailable):
        await node.call(*call)
    await asyncio.sleep(REST_SECONDS)


def _is_throttle(refusal: Unavailable) -> bool:
    return isinstance(refusal, RpcError) and refusal.kind in _THROTTLES


def _named(refusal: Unavailable, kind: Trouble, *, below: int) -> int | None:
    """The limit that a refusal names, if it is one that was passed."""
    limit = refusal.limit if isinstance(refusal, RpcError) and refusal.kind is kind else None
    return limit if limit and limit < below else None
