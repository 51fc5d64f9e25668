"""The `[screening]` section."""

from typing import Annotated, Literal

from msgspec import Meta

from tollway.chains.network import Seconds, SecretRef, Section


class Screening(Section, frozen=True, kw_only=True):
    """docs/screening.md explains each."""

    # Plain addresses, or OFAC's SDN XML.
    list_file: Annotated[str, Meta(min_length=1)] | None = None
    list_stale_seconds: Seconds = 2 * 86400

    hook_url: Annotated[str, Meta(min_length=1)] | None = None
    hook_token: SecretRef | None = None
    # Left out, the token goes as `Authorization: Bearer`.
    hook_header: Annotated[str, Meta(pattern=r"^[A-Za-z0-9_-]+$")] | None = None
    # Some sellers' SDKs give up on a whole call after 5 s.
    hook_timeout_seconds: Annotated[float, Meta(gt=0, le=10)] = 2
    hook_concurrency: Annotated[int, Meta(ge=1, le=100)] = 32
    hook_cache_seconds: Annotated[float, Meta(ge=0, le=86400)] = 60
    # What it means when the hook gives no usable answer.
    hook_failure_before_pull: Literal["refuse", "allow"] = "refuse"
    hook_failure_after_pull: Literal["wait", "allow"] = "wait"

    def __post_init__(self) -> None:
        if self.hook_token and not self.hook_url:
            raise ValueError("hookToken: expected a hookUrl to send it to")
        if self.hook_header and not self.hook_token:
            raise ValueError("hookHeader: expected a hookToken to send in it")

    @property
    def is_on(self) -> bool:
        return bool(self.list_file or self.hook_url)
