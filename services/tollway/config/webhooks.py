"""The `[webhooks]` section, and which addresses it lets a webhook reach."""

from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import Annotated, Final

from msgspec import Meta

from tollway.chains.network import Seconds, SecretRef, Section
from tollway.config.secrets import is_reference

_HOUR: Final = 3600
_NAT64: Final = ip_network("64:ff9b::/96")
_GLOBAL_UNICAST: Final = ip_network("2000::/3")
# Python counts these as global: protocol assignments, and Azure's agent on every host.
_INTERNAL: Final = (ip_network("192.0.0.0/24"), ip_network("168.63.129.16/32"))


class Webhooks(Section, frozen=True, kw_only=True):
    # Address ranges that endpoints may be in although they are not public, such as "10.0.0.0/8".
    allow: tuple[str, ...] = ()
    timeout_seconds: Annotated[float, Meta(gt=0, le=60)] = 15
    # The pauses between attempts. These add up to three days.
    retry_seconds: tuple[Seconds, ...] = (
        *(5, 30, 300, 1800),
        *(2 * _HOUR, 5 * _HOUR, 10 * _HOUR, 14 * _HOUR, 20 * _HOUR, 24 * _HOUR),
    )
    # How long a delivery can be listed and replayed.
    keep_days: Annotated[int, Meta(ge=1, le=3660)] = 30
    # The first encrypts endpoints' secrets in the database, and any decrypts them.
    encryption_keys: tuple[SecretRef, ...] = ()

    def __post_init__(self) -> None:
        if not all(map(is_reference, self.encryption_keys)):
            raise ValueError("encryptionKeys: expected env:NAME or file:PATH, not a key itself")
        for text in self.allow:
            try:
                ip_network(text.strip())
            except ValueError:
                raise ValueError(
                    f"allow: expected a range such as 10.0.0.0/8, got {text!r}"
                ) from None

    def may_reach(self, text: str) -> bool:
        """Whether a webhook may go to this IP address. A spelling such as 2130706433 is refused."""
        try:
            address = _carried(ip_address(text))
        except ValueError:
            return False
        return _is_public(address) or any(address in ip_network(r.strip()) for r in self.allow)


def _carried(address: IPv4Address | IPv6Address) -> IPv4Address | IPv6Address:
    """The IPv4 address that an IPv6 one leads to, if it is such a one."""
    if isinstance(address, IPv4Address):
        return address
    if address in _NAT64:
        return IPv4Address(address.packed[-4:])
    return address.ipv4_mapped or address.sixtofour or address


def _is_public(address: IPv4Address | IPv6Address) -> bool:
    if isinstance(address, IPv6Address):
        return address.is_global and address in _GLOBAL_UNICAST
    internal = any(address in network for network in _INTERNAL)
    return address.is_global and not address.is_multicast and not internal
