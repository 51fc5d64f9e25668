"""Which proxy a request goes through, by HTTPS_PROXY, HTTP_PROXY and NO_PROXY."""

import re
from base64 import b64encode
from collections.abc import Mapping
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from msgspec import Struct
from yarl import URL

from tollway.config.secrets import ConfigError
from tollway.config.server_urls import decoded, server_url


class Proxy(Struct, frozen=True):
    # The environment variable that names it.
    variable: str
    url: URL
    # Its credentials, if it has any.
    headers: dict[str, str]


class Proxies(Struct, frozen=True):
    by_scheme: dict[str, Proxy] = {}
    exemptions: tuple[str, ...] = ()

    def for_url(self, url: URL) -> Proxy | None:
        proxy = self.by_scheme.get(url.scheme)
        host = (url.raw_host or "").rstrip(".")
        # A proxy's loopback is another machine's.
        if proxy is None or is_loopback(host):
            return None
        return None if any(_covers(entry, host, url.port) for entry in self.exemptions) else proxy


def proxies_from(environment: Mapping[str, str]) -> Proxies:
    def read(name: str) -> tuple[str, str]:
        name = name if environment.get(name, "").strip() else name.upper()
        return name, environment.get(name, "").strip()

    given = {scheme: read(f"{scheme}_proxy") for scheme in ("https", "http")}
    return Proxies(
        {scheme: _proxy(variable, text) for scheme, (variable, text) in given.items() if text},
        tuple(re.findall(r"[^\s,]+", read("no_proxy")[1].lower())),
    )


def is_loopback(host: str) -> bool:
    if address := _address(host):
        return address.is_loopback or address.is_unspecified
    return f".{host}".endswith(".localhost")


def _proxy(variable: str, text: str) -> Proxy:
    server = server_url(text, variable, ("http", "https"))
    try:
        url = URL(server.url).origin()
    except ValueError:
        raise ConfigError(f"{variable}: expected a host's name or address") from None
    if server.user is None:
        return Proxy(variable, url, {})
    credentials = f"{decoded(server.user)}:{decoded(server.password or '')}"
    basic = b64encode(credentials.encode(errors="surrogateescape")).decode()
    return Proxy(variable, url, {"Proxy-Authorization": f"Basic {basic}"})


def _covers(entry: str, host: str, port: int | None) -> bool:
    """Whether an entry of NO_PROXY names this host: by range, address or domain, on any port."""
    if with_port := re.fullmatch(r"(\[.*\]|[^:]*):([0-9]+)", entry):
        return int(with_port[2]) == port and _covers(with_port[1], host, port)
    if entry == "*":
        return True
    if address := _address(host):
        with suppress(ValueError):
            return address in ip_network(entry.strip("[]"), strict=False)
        return False
    return f".{host}".endswith("." + entry.removeprefix("*").strip("."))


def _address(host: str) -> IPv4Address | IPv6Address | None:
    try:
        address = ip_address(host)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address
