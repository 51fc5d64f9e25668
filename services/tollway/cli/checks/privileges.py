"""What the database gives away: each role's privileges, and the webhook secrets."""

from collections.abc import AsyncIterator
from typing import Final

from tollway.chains.findings import Finding, failed, not_checked, ok, warning
from tollway.config.keyring import Keyring
from tollway.config.roles import Role
from tollway.config.secrets import ConfigError, is_here
from tollway.config.settings import Settings
from tollway.store import roles
from tollway.store.database import Database
from tollway.store.logins import login_of
from tollway.store.webhook_secrets import count_needing_other_keys, count_to_rewrite

MIGRATE: Final = "run `tollway migrate`"


async def check_roles(settings: Settings, database: Database) -> AsyncIterator[Finding]:
    check, configured = "database roles", settings.roles
    if not configured.enabled:
        detail = "every service can write every table"
        yield warning(check, detail, "set roles.enabled: see docs/roles.md")
        return
    if not await roles.may_read(database, "holds", "bars", "treasury_progress", "gas_keys"):
        yield not_checked("holds and payouts", "this role cannot see all that stops money")
    names = await roles.role_names(database, settings)
    faults = [await _fault_of(settings, database, role, name) for role, name in names.items()]
    if fault := next(filter(None, faults), None):
        yield failed(check, *fault)
        return
    yield ok(check, "each has the privileges that it needs, and no more")
    if shared := [
        role for role in Role if role is not Role.OPERATOR and not configured.url_of(role)
    ]:
        detail = f"these log in by database.url, so hold the owner's login: {', '.join(shared)}"
        yield warning("database logins", detail, f"set {shared[0].setting}, and so on")


async def _fault_of(
    settings: Settings, database: Database, role: Role, name: str
) -> tuple[str, str] | None:
    """Returns what is wrong with a role or its login, and how to mend it."""
    users = [name]
    if (url := settings.roles.url_of(role)) and is_here(url):
        users.append(login_of(url, role.setting)[0])
    for user in dict.fromkeys(users):
        if not await database.fetchval("SELECT true FROM pg_roles WHERE rolname = $1", user):
            return f"{user} does not exist", MIGRATE
        if excess := await roles.excess_grants(database, role, settings, user):
            mend = f"{MIGRATE}, and see that {user} owns nothing and is in no other role"
            return f"{user} has {excess[0]}, which the {role} does not need", mend
    if missing := await roles.missing_grants(database, role, settings, name):
        return f"{name} lacks {missing[0]}", MIGRATE
    return None


async def check_webhook_secrets(settings: Settings, database: Database) -> Finding:
    check, references = "webhook secrets", settings.webhooks.encryption_keys
    if absent := [reference for reference in references if not is_here(reference)]:
        return not_checked(check, f"{absent[0]} is not here")
    if not await roles.may_read(database, "webhook_endpoints", "webhook_deliveries"):
        return not_checked(check, "this role may not read them")
    try:
        keys = Keyring(references)
    except ConfigError as error:
        return failed(check, error, "put a long random key there")
    if unreadable := await count_needing_other_keys(database, keys.readable_ids):
        detail = f"no key opens those of {unreadable} endpoints, so their deliveries wait"
        return failed(check, detail, "put their key back in webhooks.encryptionKeys")
    if not references:
        return warning(check, "they are stored unencrypted", "set webhooks.encryptionKeys")
    if behind := await count_to_rewrite(database, keys.current_id, keys.readable_ids):
        detail = f"those of {behind} endpoints are not under the first key"
        return warning(check, detail, "run `tollway webhooks encrypt`")
    return ok(check, "all are encrypted under the first key")
