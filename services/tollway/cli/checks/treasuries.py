"""What the database says of a network's treasuries."""

from collections.abc import Iterator

from tollway.chains.findings import Finding, failed, ok, warning
from tollway.operations.treasury.replacement import why_not_ready
from tollway.store.rosters import Roster, Standing, TreasuryRow


def check_roster(roster: Roster) -> Iterator[Finding]:
    network = roster.network
    check = f"{network.id} books"
    if why := roster.why_settings_are_wrong():
        kept = ", ".join(row.address for row in roster.rows)
        yield failed(check, f"they are kept for {kept}", why)
        return
    if unknown := [*roster.halts, *(tx_hash for row in roster.listed for tx_hash in row.unknown)]:
        detail = f"halted: the journal does not know {unknown[0]}"
        yield failed(check, detail, "account for it with `tollway treasury account`")
    if roster.rows and roster.current is None:
        yield failed(check, "no treasury is current", "run `tollway treasury replace`")
    for address in network.treasury_addresses if roster.rows else ():
        if address != roster.advertised:
            yield _check_other(f"{network.id} treasury {address}", roster.find(address))


def _check_other(check: str, row: TreasuryRow | None) -> Finding:
    if row is None or row.standing is Standing.STANDBY:
        if why := why_not_ready(row):
            return warning(check, "it cannot take over yet", why)
        return ok(check, "on standby, and ready to take over")
    if row.is_closed:
        return ok(check, "closed: it may leave the settings")
    detail = f"{row.standing}: {row.remaining or 'it is not closed yet'}"
    if row.is_accepted:
        return ok(check, detail)
    return warning(check, detail, "keep it in the settings, with its key and gas, until it closes")
