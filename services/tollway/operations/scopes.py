"""What a merchant's key may be used for. Pure."""

from collections.abc import Collection, Iterable
from enum import StrEnum, auto

from tollway.operations.errors import ApiError, bad_request
from tollway.store.merchants import EVERY_SCOPE


class Scope(StrEnum):
    PAYMENTS = auto()
    READ = auto()
    REFUND = auto()
    WEBHOOKS = auto()
    # A full key's. It includes the others, and what fits none of them.
    ALL = EVERY_SCOPE


def parse_scopes(names: Iterable[str]) -> tuple[Scope, ...]:
    """Returns each named scope once, in a fixed order. Raises `ApiError`."""
    named = {name.strip().lower() for name in names}
    if not named or not named <= set(Scope):
        raise bad_request(f"scopes: expected one or more of {', '.join(Scope)}")
    if Scope.ALL in named and len(named) > 1:
        raise bad_request(f"scopes: `{Scope.ALL}` includes the others, so it stands alone")
    return tuple(scope for scope in Scope if scope in named)


def require(needed: Scope, held: Collection[str]) -> None:
    """Raises `ApiError` unless a key with the scopes `held` may do what needs this one."""
    if needed not in held and Scope.ALL not in held:
        message = f"this route needs a key with the scope `{needed}`; yours has {', '.join(held)}"
        raise ApiError(403, "missing_scope", message)
