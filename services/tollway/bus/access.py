"""Turns the `[nats]` section into the client's options, and names what a server refuses."""

import re
import ssl
from pathlib import Path
from typing import Any, Final

from nats.errors import SecureConnWantedError

from tollway.config.connections import Nats
from tollway.config.secrets import ConfigError, reveal
from tollway.config.server_urls import ServerUrl, decoded, server_url

SCHEMES: Final = ("nats", "tls", "ws", "wss")
_CREDENTIALS_FILE: Final = (rb"BEGIN NATS USER JWT-*\n\S+\n", rb"USER NKEY SEED-*\nS[A-Z2-7]{57}\n")


def connect_options(settings: Nats) -> list[dict[str, Any]]:
    """Returns the options to try in turn, for as long as the servers refuse them."""
    texts = [reveal(url) for url in settings.urls]
    servers = [server_url(text, f"nats.urls[{n}]", SCHEMES) for n, text in enumerate(texts)]
    if len({server.url.startswith("ws") for server in servers}) > 1:
        raise ConfigError("nats.urls: expected WebSocket URLs alone, or none")
    options = {
        "servers": [server.url for server in servers],
        "tls": _tls(settings),
        "user_credentials": _checked_credentials_file(settings),
    }
    logins = {(server.user, server.password) for server in servers if server.user is not None}
    if len(logins) > 1:
        # The client can take these only from the URLs, and reads them without decoding.
        if any(map(_needs_encoding, servers)):
            raise ConfigError("nats.urls: expected the same user and password in each")
        return [options | {"servers": texts}]
    for user, password in logins:
        # A password that only looks encoded, such as 50%25off, works as it is written too.
        readings = dict.fromkeys([(decoded(user), password and decoded(password)), *logins])
        return [options | _login(*reading) for reading in readings]
    return [options]


def refusal_in(error: Exception) -> str | None:
    """What an operator must mend, if this error of a try to connect shows it."""
    if "authorization violation" in str(error).lower():
        return "nats.urls: the server refuses the user and password, token or credentialsFile"
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"nats.caFile: the server's certificate is not trusted: {error.verify_message}"
    if isinstance(error, SecureConnWantedError):
        return "nats.urls: TLS is asked for, and the server has none"
    return None


def _login(user: str, password: str | None) -> dict[str, str]:
    return {"token": user} if password is None else {"user": user, "password": password}


def _needs_encoding(server: ServerUrl) -> bool:
    return bool(re.search(r"[/?#\[\]]|[^ -~]", f"{server.user}{server.password}"))


def _checked_credentials_file(settings: Nats) -> str | None:
    """The client would search a file without a JWT for ever."""
    if not settings.credentials_file:
        return None
    try:
        content = Path(settings.credentials_file).read_bytes()
    except (OSError, ValueError) as error:
        raise ConfigError(f"nats.credentialsFile: cannot read it: {type(error).__name__}") from None
    if not all(re.search(part, content) for part in _CREDENTIALS_FILE):
        raise ConfigError("nats.credentialsFile: expected a JWT and a seed, with Unix line ends")
    return settings.credentials_file


def _tls(settings: Nats) -> ssl.SSLContext | None:
    if not (settings.ca_file or settings.cert_file):
        return None
    try:
        context = ssl.create_default_context(cafile=settings.ca_file)
        if settings.cert_file:
            context.load_cert_chain(settings.cert_file, settings.key_file)
    except (OSError, ValueError) as error:
        raise ConfigError(f"nats: cannot load caFile, certFile and keyFile: {error}") from None
    return context
