"""Opens each of a network's keys that this host has, and has the remote ones sign."""

from msgspec.structs import replace

from tollway.chains.families import adapter_of
from tollway.chains.findings import Finding, failed, not_checked, ok
from tollway.chains.network import Network
from tollway.chains.ports import Misconfigured, Unavailable
from tollway.chains.rpc import JsonRpc
from tollway.clock import wall_clock
from tollway.config.connections import Outbound
from tollway.config.secrets import ConfigError, is_here, is_reference, references_in
from tollway.signers.opening import OpenKeys
from tollway.signers.pkcs11_uri import pin_sources


async def check_keys(network: Network, rpc: JsonRpc, outbound: Outbound) -> list[Finding]:
    # Each setting is checked alone.
    alone = replace(network, gas_keys=None)
    settings = {"treasuryKey": alone, "gasKeys": network}
    for number, other in enumerate(network.other_treasuries):
        settings[f"otherTreasuries[{number}].key"] = alone.with_treasury(other.address)
    async with OpenKeys(outbound) as remote:
        return [await _check(each, rpc, remote, setting) for setting, each in settings.items()]


def first_absent(setting: str, seed: str | None = None) -> str | None:
    """A secret that the keys in a setting need, and that this host lacks."""
    needed = (*references_in(setting), *pin_sources(setting), seed or "")
    return next((each for each in needed if is_reference(each) and not is_here(each)), None)


async def _check(network: Network, rpc: JsonRpc, remote: OpenKeys, setting: str) -> Finding:
    check, is_treasurys = f"{network.id} {setting}", setting != "gasKeys"
    reference = network.treasury_key if is_treasurys else network.gas_keys
    if reference is None:
        return not_checked(check, "it is not set here")
    if absent := first_absent(reference, network.seed if is_treasurys else None):
        return not_checked(check, f"{absent} is not here")
    try:
        keys = await remote.of(network, treasury=is_treasurys)
        adapter_of(network).chain(network, rpc, wall_clock, keys)
        if is_treasurys and (check_seed := getattr(adapter_of(network), "check_event_seed", None)):
            check_seed(network, keys, (), wall_clock())
    except (ConfigError, Misconfigured) as error:
        place = reference if is_reference(reference) else setting
        return failed(check, error, f"put the right key in {place}, or correct the address")
    except Unavailable as error:
        return failed(check, error, "check the signer, and this host's way to it and rights in it")
    fits = "fits treasury" if is_treasurys else f"{len(keys.gas)} fit gasAddresses"
    return ok(check, f"{fits}; the signer has signed" if keys.are_remote else fits)
