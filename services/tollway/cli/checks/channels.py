"""A network's authorizer keys: those that this host has, and those that pullers have published."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import suppress

import aiohttp
import asyncpg

from tollway.chains.channel_ports import ChannelContract
from tollway.chains.channels import authorizer_setting, contract_address, contract_of
from tollway.chains.findings import Finding, failed, not_checked, ok, warning
from tollway.chains.network import Network
from tollway.chains.ports import Misconfigured, Unavailable
from tollway.cli.checks.keys import first_absent
from tollway.clock import wall_clock
from tollway.config.connections import Outbound
from tollway.config.secrets import ConfigError
from tollway.config.settings import Settings
from tollway.loops import Outage
from tollway.runtime.process import rpc_of
from tollway.signers.authorizers import open_authorizers
from tollway.signers.opening import OpenKeys
from tollway.store import roles
from tollway.store.channels import authorizers
from tollway.store.channels.open_channels import count_by_authorizer
from tollway.store.database import open_database

# Public keys, the one for new channels first. None where this host cannot tell.
Held = Sequence[str] | None


async def check_channels(
    settings: Settings, network: Network, http: aiohttp.ClientSession
) -> AsyncIterator[Finding]:
    if not contract_address(network):
        return
    findings: list[Finding] = []
    # The checks of the network and of the database say why either cannot be read.
    with suppress(ConfigError, Misconfigured, Outage, asyncpg.PostgresError, ValueError):
        if not (setting := authorizer_setting(network)):
            findings += await _check_without_keys(settings, network)
        else:
            contract = contract_of(network, rpc_of(http, network), wall_clock)
            finding, held = await _check_keys(network, setting, contract, settings.outbound)
            findings.append(finding)
            findings.append(await _check_published(settings, network, contract, held))
    for finding in findings:
        yield finding


async def _check_keys(
    network: Network, setting: str, contract: ChannelContract, outbound: Outbound
) -> tuple[Finding, Held]:
    check = f"{network.id} authorizerKeys"
    if absent := first_absent(setting):
        return not_checked(check, f"{absent} is not here"), None
    async with OpenKeys(outbound) as remote:
        try:
            held = (await open_authorizers(network, contract, remote)).public_keys
        except (ConfigError, Misconfigured) as error:
            return failed(check, error, "give it a secp256k1 key that has no other use"), None
        except Unavailable as error:
            mend = "check the signer, and this host's way to it and rights in it"
            return failed(check, error, mend), None
        detail = f"{len(held)} can sign, and none is a treasury's or a gas key"
        return ok(check, f"{detail}; the signer has signed" if remote.signers else detail), held


async def _check_without_keys(settings: Settings, network: Network) -> list[Finding]:
    async with open_database(settings.database, "check") as database:
        count = sum((await count_by_authorizer(database, network.id)).values())
    if not count:
        return []
    detail = f"{count} are open, and without authorizerKeys none is watched, claimed or credited"
    return [warning(f"{network.id} channels", detail, "set authorizerKeys as it was")]


async def _check_published(
    settings: Settings, network: Network, contract: ChannelContract, held: Held
) -> Finding:
    check = f"{network.id} channels"
    async with open_database(settings.database, "check") as database:
        if not await roles.may_read(database, "authorizers", "channels"):
            return not_checked(check, "this role may not read the published keys")
        published = await authorizers.load(database, network.id)
        if held is None:
            dropped = await authorizers.dropped(database, network.id)
        else:
            dropped = [key for key in published if key not in held]
        counts = await count_by_authorizer(database, network.id) if dropped else {}
    return _judge(check, published, held, _signed_by(dropped, counts, contract))


def _signed_by(
    keys: Sequence[str], counts: Mapping[tuple[str, str], int], contract: ChannelContract
) -> int:
    return sum(
        count
        for (merchant_id, address), count in counts.items()
        if any(contract.authorizer(key, merchant_id) == address for key in keys)
    )


def _judge(check: str, published: Sequence[str], held: Held, stranded: int) -> Finding:
    if not published:
        # Only a warning, since this command is also run before the services start.
        detail = "no authorizer key is published, so /supported offers none"
        return warning(check, detail, "start this network's puller, and read its log")
    if stranded:
        detail = f"{stranded} are open under a key that is not in authorizerKeys"
        return warning(check, detail, "put it back after the others, or none can be claimed")
    if held and held[0] != published[0]:
        detail = "new ones get another key than the first in authorizerKeys"
        return warning(check, detail, "restart this network's pullers with this setting")
    return ok(check, "a puller has published an authorizer key")
