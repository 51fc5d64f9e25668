"""Turns a search, as people write it, into the store's filter."""

import re
from collections.abc import Collection, Mapping
from datetime import UTC, datetime, timedelta
from typing import ClassVar, Final, Protocol, TypedDict

from tollway.chains.network import Network
from tollway.messages.steps import Step
from tollway.operations.errors import bad_request, not_found
from tollway.operations.json_body import Json
from tollway.operations.lookups import find_network
from tollway.operations.paging import Limit, parse_cursor
from tollway.operations.parsing import external_id
from tollway.operations.stages import Stage
from tollway.saga.records import ASSIGNED_DEPOSIT, CHANNEL_CLAIM
from tollway.saga.table import TRAITS, State, Status
from tollway.store.search import Filter

# The protocol of a payment that a merchant makes into its own reserve.
TOP_UP: Final = "top-up"
PROTOCOLS: Final = ("x402", "mpp", ASSIGNED_DEPOSIT, TOP_UP, CHANNEL_CLAIM)
ERRORS: Final = tuple(
    state.upper()
    for state, traits in TRAITS.items()
    if traits.status is Status.FAILED and traits.step
)
_TIMES: Final = "an RFC 3339 time, a date such as 2026-01-31, or an age such as 1h"
_UNITS: Final = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}


class _ByKeyword(Json, kw_only=True):
    """Fields that take no position, so that those of `Criteria` and `Query` keep theirs."""

    # Claimed, but not known to have been written out to the seller.
    reply_in_doubt: bool | None = None
    # The seller's reference for the order.
    external_id: str | None = None
    # stuck, moving, accruing or closed. What was retried is stuck until it gets further.
    stage: str | None = None


class Criteria(_ByKeyword, forbid_unknown_fields=True):
    """A misspelt filter is refused, since ignoring it would match more than was meant."""

    # These are matched as they are given, spaces and all.
    verbatim: ClassVar = ("externalId",)

    status: str | None = None
    # The step that it is at, whether still trying or failed.
    step: str | None = None
    failed_step: str | None = None
    error: str | None = None
    buyer_network: str | None = None
    seller_network: str | None = None
    protocol: str | None = None
    merchant_id: str | None = None
    payer: str | None = None
    payout_id: str | None = None
    tx_hash: str | None = None
    unclaimed: bool | None = None
    # An RFC 3339 time, or an age such as 90s, 15m, 1h or 7d.
    since: str | None = None
    until: str | None = None


class Query(Criteria):
    cursor: str | None = None
    limit: Limit = 100


class ListQuery(Protocol):
    merchant_id: str | None
    network: str | None
    since: str | None
    until: str | None
    cursor: str | None


class SelectionFields(TypedDict):
    merchant_id: str | None
    network: str | None
    since: datetime | None
    until: datetime | None
    before: tuple[datetime, str] | None


def selection_of(
    query: ListQuery,
    owner: str | None,
    networks: Mapping[str, Network],
    now: datetime,
    id_prefix: str,
) -> SelectionFields:
    """Reads the filters that payouts, refunds and channels share. An `owner` gets only its own."""
    merchant_id = query.merchant_id.strip().lower() if query.merchant_id else owner
    if owner not in (None, merchant_id):
        raise not_found("merchant")
    return SelectionFields(
        merchant_id=merchant_id,
        network=_network("network", query.network or None, networks),
        since=parse_time("since", query.since, now),
        until=parse_time("until", query.until, now),
        before=parse_cursor(query.cursor, id_prefix),
    )


def filter_of(asked: Criteria, networks: Mapping[str, Network], now: datetime) -> Filter:
    """Returns the store's filter for a search. Raises an `ApiError` that names the bad field."""
    since, until = parse_time("since", asked.since, now), parse_time("until", asked.until, now)
    if since and until and since > until:
        raise bad_request("since: expected a time before `until`")
    merchant_id = parse_word("merchantId", asked.merchant_id)
    payout_id = parse_word("payoutId", asked.payout_id)
    stage = parse_stage(asked.stage)
    return Filter(
        states=_states(asked, stage),
        stuck=stage is Stage.STUCK if stage else None,
        buyer_network=_network("buyerNetwork", asked.buyer_network, networks),
        seller_network=_network("sellerNetwork", asked.seller_network, networks),
        protocol=parse_choice("protocol", asked.protocol, PROTOCOLS),
        merchant_id=merchant_id and merchant_id.lower(),
        external_id=parse_external_id(asked.external_id),
        payer=parse_word("payer", asked.payer),
        payout_id=payout_id and payout_id.lower(),
        tx_hash=parse_word("txHash", asked.tx_hash),
        unclaimed=asked.unclaimed,
        reply_in_doubt=asked.reply_in_doubt,
        since=since,
        until=until,
        before=parse_cursor(asked.cursor, "stl_") if isinstance(asked, Query) else None,
    )


def parse_time(field: str, text: str | None, now: datetime) -> datetime | None:
    """Returns the time that an RFC 3339 text or an age means. A time without a zone is UTC."""
    if text is None:
        return None
    try:
        if age := re.fullmatch(r"(\d{1,9}) ?([smhd])", text.strip().lower()):
            return now - timedelta(**{_UNITS[age[2]]: int(age[1])})
        # A plus in a URL arrives as a space.
        time = datetime.fromisoformat(
            re.sub(r"(:\d\d(?:\.\d+)?) (\d\d:?\d\d)$", r"\1+\2", text.strip().upper())
        )
        return time.replace(tzinfo=time.tzinfo or UTC).astimezone(UTC)
    except (ValueError, OverflowError):
        raise bad_request(f"{field}: expected {_TIMES}") from None


def parse_external_id(text: str | None) -> str | None:
    try:
        return None if text is None else external_id(text)
    except ValueError as error:
        raise bad_request(f"externalId: {error}") from None


def parse_stage(text: str | None, choices: Collection[Stage] = tuple(Stage)) -> Stage | None:
    word = parse_choice("stage", text or None, choices)
    return Stage(word) if word else None


def _states(asked: Criteria, stage: Stage | None) -> frozenset[State] | None:
    status = parse_choice("status", asked.status, tuple(Status))
    step = parse_choice("step", asked.step, tuple(Step))
    failed_step = parse_choice("failedStep", asked.failed_step, tuple(Step))
    error = parse_choice("error", asked.error, ERRORS)
    if not (stage or status or step or failed_step or error):
        return None
    return frozenset(
        state
        for state, traits in TRAITS.items()
        if status in (None, traits.status)
        and (not stage or state in stage.states)
        and step in (None, traits.step)
        and error in (None, state)
        and (not failed_step or traits == (Status.FAILED, failed_step))
    )


def parse_choice(field: str, text: str | None, choices: Collection[str]) -> str | None:
    if text is not None and text.strip().lower() not in map(str.lower, choices):
        raise bad_request(f"{field}: expected one of {', '.join(choices)}")
    return text and text.strip().lower()


def _network(field: str, text: str | None, networks: Mapping[str, Network]) -> str | None:
    return None if text is None else find_network(field, text, networks).id


def parse_word(field: str, text: str | None) -> str | None:
    if text is not None and not re.fullmatch(r"[0-9A-Za-z_]{1,128}", text.strip()):
        raise bad_request(f"{field}: expected up to 128 letters and digits")
    return text and text.strip()
