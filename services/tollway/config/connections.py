"""How Tollway reaches its database, its bus and the outside."""

from typing import Annotated, Literal

from msgspec import Meta

from tollway.chains.network import Seconds, Section


class Database(Section, frozen=True, kw_only=True):
    # A postgresql:// URL, or a secret reference to one.
    url: str
    pool_size: Annotated[int, Meta(ge=2)] = 6
    timeout_seconds: Seconds = 30
    # Whether a connection keeps its session, or a pooler lends it one for each transaction.
    pooling: Literal["auto", "session", "transaction"] = "auto"


class Nats(Section, frozen=True, kw_only=True):
    # nats:// or tls:// URLs, or secret references to them.
    urls: Annotated[tuple[str, ...], Meta(min_length=1)]
    # A user's JWT and seed. A user and password, or a token, go in the URL instead.
    credentials_file: str | None = None
    # For a private authority, and for a server that asks for a client certificate.
    ca_file: str | None = None
    cert_file: str | None = None
    key_file: str | None = None
    replicas: Annotated[int, Meta(ge=1, le=5)] = 1
    # A message whose holder sends no heartbeat for this long goes to another replica.
    ack_wait_seconds: Annotated[float, Meta(ge=1)] = 10


class Outbound(Section, frozen=True, kw_only=True):
    """For nodes, Iris and webhooks."""

    # PEM certificates of authorities that are trusted beside the system's.
    ca_file: str | None = None
    # Off, HTTPS_PROXY and HTTP_PROXY are ignored.
    use_proxy: bool = True
