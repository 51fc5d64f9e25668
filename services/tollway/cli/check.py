"""`tollway check`: is everything in place, before any money moves?"""

import asyncio
from collections.abc import AsyncIterator, Sequence

from tollway.chains.families import adapter_of
from tollway.chains.findings import Finding, Verdict, failed, ok
from tollway.chains.network import Network
from tollway.cli import common
from tollway.cli.common import Arguments, Commands, add_command, add_networks
from tollway.cli.output import plain, print_json
from tollway.config.secrets import ConfigError
from tollway.config.settings import Settings


def register(commands: Commands) -> None:
    summary = "test the configuration, the servers, the chains, the keys, gas, fees and the clock"
    add_networks(add_command(commands, "check", run, summary), "a network to check")


async def run(arguments: Arguments) -> int:
    from tollway.cli.checks.servers import check_addresses

    try:
        settings = common.settings_of(arguments)
        networks = common.networks_of(settings, arguments.network)
        check_addresses(settings)
    except ConfigError as error:
        mend = "correct it; `tollway init` writes a file to start from"
        _report([failed("configuration", error, mend)], as_json=arguments.json)
        return 2
    findings = [ok("configuration", ", ".join(network.name for network in networks))]
    findings += await examine(settings, networks)
    return 0 if _report(findings, as_json=arguments.json) else 1


async def examine(settings: Settings, networks: Sequence[Network]) -> list[Finding]:
    from tollway.cli.checks import servers
    from tollway.cli.checks.advances import check_advances
    from tollway.cli.checks.channels import check_channels
    from tollway.cli.checks.clock import check_clock
    from tollway.cli.checks.holds import check_holds
    from tollway.cli.checks.networks import check_network
    from tollway.cli.checks.payouts import check_payouts
    from tollway.cli.checks.prices import check_prices
    from tollway.cli.checks.screening import check_screening
    from tollway.runtime.outbound import http_client

    async def collect(check: AsyncIterator[Finding]) -> list[Finding]:
        return [finding async for finding in check]

    # On a pod with little CPU, loading a family's libraries would use up the probes' timeouts.
    for network in networks:
        await asyncio.to_thread(adapter_of, network)
    async with http_client(settings.outbound) as http:
        # First, since a provider may answer the probes of its limits with a long pause.
        fees, clock = await asyncio.gather(
            collect(check_prices(settings, networks, http)),
            collect(check_clock(settings, networks, http)),
        )
        checks = (
            servers.check_database(settings),
            servers.check_streams(settings),
            servers.check_admin_tokens(settings),
            servers.check_outbound(settings),
            *(
                check_network(network, http, settings.networks.values(), settings.outbound)
                for network in networks
            ),
            *(check_channels(settings, network, http) for network in networks),
            check_payouts(settings, networks),
            check_advances(settings, networks),
            check_holds(settings),
            servers.check_iris(settings, http),
            check_screening(settings, http),
        )
        others = await asyncio.gather(*map(collect, checks))
    return [each for found in (*others, fees, clock) for each in found]


def _report(findings: Sequence[Finding], *, as_json: bool) -> bool:
    """Prints the findings. Returns True if no check failed."""
    failures = sum(finding.status is Verdict.FAILED for finding in findings)
    if as_json:
        print_json({"ok": not failures, "checks": findings})
        return not failures
    for finding in findings:
        status = finding.status.upper() if finding.mend else finding.status
        print(plain(f"{status:12}{finding.check}: {finding.detail}"))
        if finding.mend:
            print(plain(f"{'':12}To mend it: {finding.mend}"))
    print(f"\n{failures} failed" if failures else "\nNothing failed")
    return not failures
