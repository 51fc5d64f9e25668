"""A server's URL as operators write it: its password may be percent-encoded, or pasted as it is."""

import re
from contextlib import suppress
from typing import Final
from urllib.parse import unquote, urlsplit

from msgspec import Struct

from tollway.config.secrets import ConfigError

# The credentials end at the last @, so they may hold any character.
_SERVER: Final = re.compile(
    r"""(?:(?P<scheme>[a-z][a-z0-9]*)://)?
        (?:(?P<user>[^:]*)(?::(?P<password>.*))?@)?
        (?P<address>(?:[\w.-]+|\[[0-9a-f:.]+\])(?::[0-9]+)?(?:/[^@\s]*)?)""",
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)


class ServerUrl(Struct, frozen=True):
    # Without the credentials, so that no library can quote them.
    url: str
    # As they were written.
    user: str | None
    password: str | None


def server_url(text: str, setting: str, schemes: tuple[str, ...]) -> ServerUrl:
    """The first scheme is the default. An error never quotes the text, which may hold a secret."""
    if parts := _SERVER.fullmatch(text.strip()):
        scheme = (parts["scheme"] or schemes[0]).lower()
        url = f"{scheme}://{parts['address']}"
        with suppress(ValueError):  # For a port out of range, or a bad IPv6 address.
            if scheme in schemes and urlsplit(url).port != 0:
                return ServerUrl(url, parts["user"], parts["password"])
    raise ConfigError(
        f"{setting}: expected a URL such as {schemes[0]}://user:password@host:port, "
        f"whose scheme is one of {', '.join(schemes)}"
    )


def decoded(text: str) -> str:
    """Undoes percent-encoding. Text that no encoder can have made is taken as it is."""
    if re.search(r"%(?![0-9a-fA-F]{2})", text):
        return text
    try:
        return unquote(text, errors="strict")
    except UnicodeDecodeError:
        return text
