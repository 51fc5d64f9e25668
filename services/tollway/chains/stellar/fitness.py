"""Whether the configured accounts can do their work, by their entries in the ledger."""

from collections.abc import Iterator, Mapping, Sequence

from stellar_sdk import xdr

from tollway.chains.findings import Finding, failed, ok, warning
from tollway.chains.ports import Unavailable
from tollway.chains.stellar import entries
from tollway.chains.stellar.node import MAX_KEYS, Node
from tollway.chains.stellar.settings import StellarNetwork


def why_key_cannot_sign(account: xdr.AccountEntry) -> str | None:
    """A transaction's source must meet the low threshold, and an operation's the medium one."""
    weight, low, medium, _ = account.thresholds.thresholds
    if weight < (needed := max(1, low, medium)):
        return f"its key cannot sign alone: it has weight {weight}, and needs {needed}"
    return None


async def check_accounts(network: StellarNetwork, node: Node) -> list[Finding]:
    """For `tollway check`."""
    check, asset = f"{network.id} accounts", entries.usdc_asset(network)
    treasuries = network.treasury_addresses
    names = list(dict.fromkeys([*treasuries, *network.gas_addresses]))
    try:
        lines = await _read(node, [entries.trustline(name, asset) for name in treasuries])
        accounts = await _read(node, [entries.account(name) for name in names])
    except Unavailable as error:
        return [failed(check, error, "check the node, and try again")]
    untrusting = [name for name, line in zip(treasuries, lines, strict=True) if line is None]
    flaws = {
        name: flaw
        for name, data in zip(names, accounts, strict=True)
        if data and data.account and (flaw := why_key_cannot_sign(data.account))
    }
    found = list(_findings(check, network, untrusting, flaws))
    return found or [ok(check, "each treasury has a USDC trustline, and each key can sign alone")]


async def _read(node: Node, keys: Sequence[xdr.LedgerKey]) -> list[xdr.LedgerEntryData | None]:
    found = []
    for start in range(0, len(keys), MAX_KEYS - 1):
        some, _ = await node.snapshot(keys[start : start + MAX_KEYS - 1])
        found += [entry.data if entry else None for entry in some]
    return found


def _findings(
    check: str, network: StellarNetwork, untrusting: Sequence[str], flaws: Mapping[str, str]
) -> Iterator[Finding]:
    # One of `otherTreasuries` is mostly on standby or replaced, and then it stops no payment.
    for name in untrusting:
        yield (failed if name == network.treasury else warning)(
            f"{check} {name} trustline",
            "it has no USDC trustline",
            "give it one; if it has been replaced, close it and drop it from the settings",
        )
    for name, flaw in flaws.items():
        yield (failed if name in (network.treasury, *network.gas_addresses) else warning)(
            f"{check} {name} key", flaw, "raise its master weight, or use another account"
        )
