"""Whether the admin tokens can stand for two people."""

from tollway.config.secrets import ConfigError, reveal
from tollway.config.settings import AdminToken, Gateway, Settings


def admins_in(gateway: Gateway) -> list[AdminToken]:
    admins = list(gateway.admin_tokens)
    if gateway.admin_token:
        admins.append(AdminToken(name="admin", token=gateway.admin_token))
    return admins


def check_approvers(settings: Settings) -> None:
    """Raises `ConfigError` if wallets need an approval that is impossible, or would be empty."""
    if not settings.changes.wallet_needs_approval:
        return
    admins, names = admins_in(settings.gateway), dict[str, str]()
    for admin in admins:
        if (other := names.setdefault(reveal(admin.token), admin.name)) != admin.name:
            raise ConfigError(f"gateway.adminTokens: {other} and {admin.name} have the same token")
    if len({admin.name.casefold() for admin in admins if not admin.read_only}) < 2:
        expected = "two admins in gateway.adminTokens who are not read-only"
        raise ConfigError(f"changes.walletNeedsApproval: expected {expected}")
