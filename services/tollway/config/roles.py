"""The `[roles]` section: who each service is to PostgreSQL."""

from enum import StrEnum, auto
from typing import Annotated, Final

from msgspec import Meta

from tollway.chains.network import SecretRef, Section
from tollway.config.secrets import ConfigError, is_reference

# PostgreSQL would cut a longer name short, and two roles could become one.
MAX_NAME_BYTES: Final = 63


class Role(StrEnum):
    # The gateway's two listeners.
    SELLER = auto()
    ADMIN = auto()
    COORDINATOR = auto()
    PULLER = auto()
    BURNER = auto()
    POLLER = auto()
    MINTER = auto()
    RECORDER = auto()
    # For commands, where they run without the owner's login.
    OPERATOR = auto()

    @property
    def setting(self) -> str:
        return f"roles.{self}Url"


class DatabaseRoles(Section, frozen=True, kw_only=True):
    # Off, every service acts as the user in `database.url`.
    enabled: bool = False
    # A role is named PREFIX_seller and so on. By default the prefix is the database's name.
    prefix: Annotated[str, Meta(pattern=r"^[a-z][a-z0-9_]*$")] | None = None
    # How each logs in. One without a URL logs in by `database.url`, and then takes its role.
    seller_url: SecretRef | None = None
    admin_url: SecretRef | None = None
    coordinator_url: SecretRef | None = None
    puller_url: SecretRef | None = None
    burner_url: SecretRef | None = None
    poller_url: SecretRef | None = None
    minter_url: SecretRef | None = None
    recorder_url: SecretRef | None = None
    operator_url: SecretRef | None = None

    def __post_init__(self) -> None:
        for role in Role:
            if (url := self.url_of(role)) is not None and not is_reference(url):
                raise ValueError(f"{role}Url: expected env:NAME or file:PATH, not the URL itself")

    def url_of(self, role: Role) -> str | None:
        url: str | None = getattr(self, f"{role}_url")
        return url

    def name_of(self, role: Role, database: str) -> str:
        """Roles belong to the whole server, so each installation's need names of their own."""
        name = f"{self.prefix or database}_{role}"
        if len(name.encode()) > MAX_NAME_BYTES:
            raise ConfigError(f"roles.prefix: expected one shorter than that of {name}")
        return name


def role_of(service: str, listener: str | None = None) -> Role:
    if service == "gateway":
        return Role(listener or Role.SELLER)
    return Role(service.removeprefix("attestation-"))
