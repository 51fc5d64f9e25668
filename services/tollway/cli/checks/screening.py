"""Reads the screening list and asks the hook, as a gateway or a burner would."""

from collections.abc import AsyncIterator
from pathlib import Path

import aiohttp

from tollway.chains.findings import Finding, failed, not_checked, ok, warning
from tollway.clock import wall_clock
from tollway.config.secrets import ConfigError, is_here, is_reference
from tollway.config.settings import Settings
from tollway.screening.hook import Hook, HookFailed, Party
from tollway.screening.list_file import ListFile


async def check_screening(
    settings: Settings, http: aiohttp.ClientSession
) -> AsyncIterator[Finding]:
    options = settings.screening
    if options.list_file:
        yield await _check_list(
            ListFile(Path(options.list_file), options.list_stale_seconds, wall_clock)
        )
    if options.hook_url:
        yield await _check_hook(options.hook_url, settings, http)


async def _check_list(listed: ListFile) -> Finding:
    check = "screening list"
    await listed.refresh()
    if listed.problem or listed.contents is None:
        mend = "give gateways and burners a whole list at screening.listFile"
        return failed(check, f"{listed.path}: {listed.problem}", mend)
    if why := listed.why_stale():
        return warning(check, f"{listed.path}: {why}", "mend the job that refreshes it")
    detail = f"{len(listed.accounts):,} addresses"
    if listed.contents.published:
        detail += f" in OFAC's edition of {listed.contents.published:%Y-%m-%d}"
    if listed.contents.skipped:
        detail += f"; {listed.contents.skipped:,} entries have no EVM, Solana or Stellar address"
    return ok(check, detail)


async def _check_hook(url: str, settings: Settings, http: aiohttp.ClientSession) -> Finding:
    check = "screening hook"
    for secret in (url, settings.screening.hook_token):
        if secret and is_reference(secret) and not is_here(secret):
            return not_checked(check, f"{secret} is not here; gateways and burners need it")
    network = next(iter(settings.networks.values()))
    try:
        answer = await Hook(url, settings.screening, http).ask(Party(network.id, network.treasury))
    except (ConfigError, HookFailed) as error:
        return failed(check, error, "check screening.hookUrl, its token, and the way out to it")
    if answer.hit:
        mend = "ask the vendor why, and see that the hook does not flag every address"
        return warning(check, f"the treasury of {network.id}: {answer.described}", mend)
    return ok(check, f"it clears the treasury of {network.id}")
