"""Checks URL settings. No message quotes one, since providers put keys in them."""

from contextlib import suppress
from urllib.parse import urlsplit

from tollway.chains.network import Network
from tollway.config.secrets import ConfigError, reveal


def http_url(url: str, setting: str) -> str:
    """Returns the URL. Raises `ConfigError` unless it has a host, and http or https as scheme."""
    if not url.lower().startswith(("http://", "https://")):
        raise ConfigError(f"{setting}: expected a URL with its scheme, https:// or http://")
    return _with_host(url, setting)


def socket_url(url: str, setting: str) -> str:
    """As `http_url`, for a WebSocket."""
    if not url.lower().startswith(("ws://", "wss://")):
        raise ConfigError(f"{setting}: expected a URL with its scheme, wss:// or ws://")
    return _with_host(url, setting)


def subscription_setting(network: Network) -> str | None:
    """The network's `subscriptionUrl`, in a family that has one."""
    setting: str | None = getattr(network, "subscription_url", None)
    return setting


def _with_host(url: str, setting: str) -> str:
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.hostname and parts.port != 0 and parts.netloc.split() == [parts.netloc]:
            return url
    raise ConfigError(f"{setting}: expected a host, and any port from 1 to 65535, after the scheme")


def reveal_url(value: str, setting: str) -> str:
    """As `http_url`, for a setting that may also be a reference to a secret."""
    return http_url(reveal(value), setting)
