"""Reads `database.url` as hosted services and other clients write it.

No message here quotes the URL: any part of one that is mistyped may be a part of its password.
"""

import re
import ssl
from collections.abc import Mapping
from typing import Final
from urllib.parse import quote, urlencode

from msgspec import Struct

from tollway.config.secrets import ConfigError
from tollway.config.server_urls import decoded

URL_SETTING: Final = "database.url"
MAX_PORT: Final = 65_535
_HOST: Final = r"(?:[\w.%-]*|\[[\w:.%]+\])(?::[0-9]*)?"
# The credentials are the shortest start that leaves a whole URL, so they may hold / ? # and @.
_URL: Final = re.compile(
    rf"""(?:jdbc:)?postgres(?:ql)?(?:\+\w+)?://
         (?:(?P<credentials>.*?)@)??
         (?P<hosts>{_HOST}(?:,{_HOST})*)
         (?:/(?P<database>[^/?]*))?
         (?:\?(?P<query>(?:[\w.-]+=[^&]*(?:&+|$))*))?""",
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)
_SSL_MODES: Final = ("disable", "allow", "prefer", "require", "verify-ca", "verify-full")
_SSL_SPELLINGS: Final = {
    **dict.fromkeys(("true", "1", "no-verify"), "require"),
    **dict.fromkeys(("false", "0"), "disable"),
}
# libpq's variables that bear on what is decided here. asyncpg reads the others itself.
_VARIABLES: Final = {
    "PGSSLROOTCERT": "sslrootcert",
    "PGCHANNELBINDING": "channel_binding",
    "PGGSSENCMODE": "gssencmode",
    "PGSSLCERTMODE": "sslcertmode",
    "PGREQUIREAUTH": "require_auth",
    "PGREQUIREPEER": "requirepeer",
    "PGSSLCRLDIR": "sslcrldir",
}
_JDBC_NAMES: Final = {"channelbinding": "channel_binding", "requireauth": "require_auth"}
# What asyncpg takes from a URL itself.
_DRIVERS: Final = (
    *("user", "password", "dbname", "database", "passfile", "service", "krbsrvname", "gsslib"),
    *("sslmode", "sslrootcert", "sslcrl", "sslcert", "sslkey", "sslpassword", "sslnegotiation"),
    *("ssl_min_protocol_version", "ssl_max_protocol_version"),
)
# Protections that asyncpg lacks, with the values that ask for none.
_UNSUPPORTED: Final = {
    "gssencmode": ("disable", "prefer"),
    "sslcertmode": ("allow",),
    "require_auth": (),
    "requirepeer": (),
    "sslcrldir": (),
    "sslidentity": (),
    "hostaddr": (),
}
# Other clients' tuning, and labels. Tollway has its own.
_IGNORED: Final = (
    *("application_name", "fallback_application_name", "client_encoding", "load_balance_hosts"),
    *("sslsni", "sslcompression", "gssdelegation", "uselibpqcompat", "supa", "workaround"),
    *("connection_limit", "pool_timeout", "socket_timeout", "statement_cache_size"),
    *("prepared_statement_cache_size", "preparethreshold", "targetservertype"),
)
_TCP: Final = ("keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count")
_NUMBERS: Final = ("connect_timeout", "tcp_user_timeout", *_TCP)


class DatabaseUrl(Struct, frozen=True):
    # One for each host, in the form that asyncpg reads.
    dsns: tuple[str, ...]
    # Parameters of the server, such as search_path.
    parameters: dict[str, str]
    # What is left of `options`. It is for a proxy, as Neon's endpoint=... is.
    options: str
    # connect_timeout, and the settings of TCP, by libpq's names.
    numbers: dict[str, int]
    is_pooled: bool
    ignored: tuple[str, ...]
    # Channel binding was required, and the server's certificate and name are verified instead.
    replaces_channel_binding: bool

    def __repr__(self) -> str:
        return "DatabaseUrl(...)"


def read_database_url(text: str, environment: Mapping[str, str] = {}) -> DatabaseUrl:
    if not (parts := _URL.fullmatch(text.strip())):
        raise mistake(
            "expected postgresql://user:password@host:port/database?name=value, without quotes"
        )
    query = {name: environment[key] for key, name in _VARIABLES.items() if environment.get(key)}
    query |= (written := _query(parts["query"] or ""))
    user, _, password = (parts["credentials"] or "").partition(":")
    named = {"user": user, "password": password, "dbname": parts["database"]}
    query |= {name: decoded(value) for name, value in named.items() if value}

    hosts = _hosts(parts["hosts"], query.pop("host", ""), query.pop("port", ""))
    sources = {name: key for key, name in _VARIABLES.items() if name not in written}
    _refuse_what_cannot_hold(query, sources)
    replaces_channel_binding = _settle_tls(query, hosts, environment)
    _check_tls_files(query)
    driver = {name: query.pop(name) for name in _DRIVERS if name in query}
    numbers: dict[str, int] = {
        name: _number(name, query.pop(name)) for name in _NUMBERS if name in query
    }
    ignored = tuple(name for name in _IGNORED if query.pop(name, None) is not None)
    is_pooled = query.pop("pgbouncer", "").lower() in ("true", "1")
    if (schema := query.pop("schema", "public")) != "public":
        query["search_path"] = '"{}"'.format(schema.replace('"', '""'))
    options, parameters = _split_options(query.pop("options", ""))
    return DatabaseUrl(
        tuple(
            f"postgresql://?{urlencode(driver | host, quote_via=quote, errors='replace')}"
            for host in hosts
        ),
        parameters | query,
        options,
        numbers,
        is_pooled,
        ignored,
        replaces_channel_binding,
    )


def mistake(what: str) -> ConfigError:
    return ConfigError(f"{URL_SETTING}: {what}")


def renamed(error: Exception, setting: str) -> ConfigError:
    """The same mistake, in a URL that came from another setting."""
    return ConfigError(str(error).replace(URL_SETTING, setting))


def _query(text: str) -> dict[str, str]:
    pairs = (pair.partition("=") for pair in text.split("&") if pair)
    found = {name.lower(): decoded(value.replace("+", " ")) for name, _, value in pairs if value}
    return {_JDBC_NAMES.get(name, name): value for name, value in found.items()}


def _hosts(in_authority: str, in_query: str, in_port: str) -> list[dict[str, str]]:
    """Each host and port that is given. As in libpq, the query overrules the authority."""
    hosts = (in_query or in_authority).split(",")
    ports = in_port.split(",")
    if len(ports) not in (1, len(hosts)):
        raise mistake("expected one port, or one for each host")
    found = []
    for written, usual in zip(hosts, ports * len(hosts), strict=False):
        # A socket's folder may hold colons, as Cloud SQL's does.
        with_port = None if written.startswith("/") else re.fullmatch(r"(.*):([0-9]*)", written)
        host, port = (with_port[1], with_port[2] or usual) if with_port else (written, usual)
        if port and not 0 < _number("a port", port) <= MAX_PORT:
            raise mistake(f"expected a port from 1 to {MAX_PORT}")
        if not host and len(hosts) > 1:
            raise mistake("expected a host between commas")
        given = {"host": host if in_query else decoded(host), "port": port}
        found.append({name: value for name, value in given.items() if value})
    return found


def _refuse_what_cannot_hold(query: dict[str, str], variables: Mapping[str, str]) -> None:
    for name, harmless in _UNSUPPORTED.items():
        if name in query and query.pop(name).lower() not in harmless:
            what = f"the variable {variables[name]}" if name in variables else name
            raise mistake(f"{what} cannot be honoured: leave it out, and use sslmode=verify-full")
    if query.pop("target_session_attrs", "any") not in ("any", "read-write", "primary"):
        raise mistake("target_session_attrs: expected read-write, primary or any")


def _ssl_modes(query: dict[str, str], environment: Mapping[str, str]) -> list[str]:
    """Takes out every sslmode that is asked for, in whichever way."""
    mode, use_ssl, required = (query.pop(n, "").lower() for n in ("sslmode", "ssl", "requiressl"))
    if use_ssl == "true" and not mode:
        query["sslaccept"] = "strict"  # To JDBC and Node.js, this alone means verification.
    # A service's file overrules the environment, and asyncpg reads both in that order.
    if not mode and (use_ssl or required or "service" not in query):
        by_old_variable = "require" if environment.get("PGREQUIRESSL") == "1" else ""
        mode = environment.get("PGSSLMODE", "").lower() or by_old_variable
    written = (mode, use_ssl, "prefer" if required in ("0", "false") else required)
    modes = [_SSL_SPELLINGS.get(each, each.replace("_", "-")) for each in written if each]
    if not set(modes) <= set(_SSL_MODES):
        raise mistake(f"sslmode: expected one of {', '.join(_SSL_MODES)}")
    return modes


def _settle_tls(
    query: dict[str, str], hosts: list[dict[str, str]], environment: Mapping[str, str]
) -> bool:
    """Leaves the strictest sslmode that is asked for. Returns whether channel binding is."""
    modes = _ssl_modes(query, environment)
    binding = query.pop("channel_binding", "disable").lower()
    if binding not in ("disable", "prefer", "require"):
        raise mistake("channel_binding: expected disable, prefer or require")
    if binding == "require" and any(each.get("host", "").startswith("/") for each in hosts):
        raise mistake("channel_binding=require needs TLS, which a socket does not have")

    # Channel binding keeps out a server in the middle. asyncpg lacks it, so the certificate must.
    is_strict = query.pop("sslaccept", "").lower() == "strict"
    if binding == "require" or is_strict:
        modes.append("verify-full")
        query.setdefault("sslrootcert", "system")
    if query.get("sslrootcert") == "system":
        # Anyone can have a certificate from these, so only its name proves anything.
        modes.append("verify-full")
        query["sslrootcert"] = _system_authorities()
    if modes:
        query["sslmode"] = max(modes, key=_SSL_MODES.index)
    return binding == "require"


def _system_authorities() -> str:
    if (path := ssl.get_default_verify_paths().cafile) is None:
        raise mistake("this system has no file of authorities: name one in sslrootcert")
    return path


def _check_tls_files(query: dict[str, str]) -> None:
    """asyncpg reads them at each connection, where a missing one would look like an outage."""
    mode = _SSL_MODES.index(query.get("sslmode", "prefer"))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    for name in ("sslrootcert", "sslcrl", "sslcert"):
        try:
            if name == "sslcert" and name in query and mode > 0:
                password = query.get("sslpassword", "")
                context.load_cert_chain(query[name], query.get("sslkey"), password)
            elif name in query and mode >= _SSL_MODES.index("require"):
                context.load_verify_locations(query[name])
        except (OSError, ValueError) as error:
            raise mistake(f"{name}: expected a PEM file ({type(error).__name__})") from None


def _split_options(options: str) -> tuple[str, dict[str, str]]:
    """Takes the parameters out of `options`, where a pooler would refuse or drop them."""
    parameter = re.compile(r"(?:^|\s)(?:-c\s*|--)([\w.-]+)=((?:\\.|\S)*)")
    return parameter.sub("", options).strip(), {
        name.replace("-", "_").lower(): re.sub(r"\\(.)", r"\1", value)
        for name, value in parameter.findall(options)
    }


def _number(name: str, text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", text.strip()):
        raise mistake(f"expected a whole number for {name}")
    return int(text)
