"""What the forms that hold, pause and deny share."""

from collections.abc import Sequence
from typing import Final, TypeVar

from msgspec import ValidationError, convert

from tollway.gateway.console.outcomes import Detail, Outcome
from tollway.gateway.console.rendering import is_saga_id, path_of, url
from tollway.gateway.console.request import PageRequest
from tollway.operations.errors import bad_request
from tollway.operations.hold_views import LateView

# A notice links at most so many transactions. Its text counts them all.
MAX_LINKED: Final = 20
# The lists to which a form returns, when its URL names one as `back`.
_LISTS: Final = ("controls", "screening")

_T = TypeVar("_T")


def reason_of(request: PageRequest, kind: type[_T]) -> _T:
    """Returns a form whose one field is its reason."""
    try:
        return convert({"reason": request.entered.get("reason", "").strip()}, kind)
    except ValidationError:
        raise bad_request("reason: expected one line of at most 500 characters") from None


def shown_in(request: PageRequest) -> str | None:
    """Returns the fingerprint of the hold, pause or denial that the form showed."""
    return request.entered.get("shown")


def way_back(request: PageRequest, subject: str) -> str:
    if (asked := request.http.query.get("back")) in _LISTS:
        return url(f"/{asked}")
    if subject.startswith("mer_"):
        return url(f"/merchants/{subject}")
    return url(path_of(subject) if is_saga_id(subject) else "/controls")


def stopped(
    request: PageRequest, location: str, notice: str, late: Sequence[LateView] | None
) -> Outcome:
    """Returns the outcome of a hold or a denial, with the transactions that it did not stop."""
    link = request.gateway.settings.console.transaction_link
    details = (Detail(t.tx_hash, link(t.network, t.tx_hash)) for t in (late or ())[:MAX_LINKED])
    return Outcome(location, notice, "bad" if late else "good", tuple(details))
