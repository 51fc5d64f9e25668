"""Asks a network's CCTP contracts whether the treasury can burn, and on what terms."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Final

from tollway.chains.findings import Finding, failed, ok, warning
from tollway.chains.network import Network
from tollway.chains.ports import BurnTerms, Refusal, Unavailable, Verifier
from tollway.loops import Outage
from tollway.saga.fees import MIN_FEE_SCALE
from tollway.store import burn_terms
from tollway.store.database import Database

# How often a burner reads them.
TERMS_SECONDS: Final = 30


async def read_terms(
    verifier: Verifier, network: str, database: Database | None
) -> BurnTerms | Refusal:
    """Returns the terms, or why nothing can be burned. The coordinator finds them in the store."""
    try:
        terms = await verifier.burn_terms()
    except Refusal as refusal:
        return refusal
    if database is not None:
        with suppress(Outage):
            await burn_terms.save(database, network, terms)
    return terms


async def why_no_route(verifier: Verifier, source: Network, destination: Network) -> Refusal | None:
    if await verifier.burns_to(destination.domain):
        return None
    detail = f"CCTP on {source.id} does not know domain {destination.domain}, {destination.id}"
    return Refusal("unsupported_route", detail, can_heal=True)


async def check_burns(verifier: Verifier, source: Network, networks: Iterable[Network]) -> Finding:
    """The finding of `tollway check` on the routes from one network to the others."""
    check = f"{source.id} burns"
    if not (others := [network for network in networks if network.id != source.id]):
        return ok(check, "there is no other network to bridge to")
    try:
        terms = await verifier.burn_terms()
        bars = [await why_no_route(verifier, source, other) for other in others]
    except Refusal as refusal:
        mend = (
            "only Circle can lift it; until then, payments from here to other networks are refused"
        )
        return failed(check, refusal.detail, mend)
    except Unavailable as error:
        return failed(check, error, "check the node and this machine's clock, and try again")
    if details := [bar.detail for bar in bars if bar]:
        return failed(check, "; ".join(details), "correct that network's domain, or remove it")
    limit = f"CCTP burns up to {terms.limit / 10**source.decimals:,.2f} USDC at once"
    if not terms.min_fee_parts:
        return ok(check, f"{limit}, with no minimum fee")
    fee = f"{limit}, and takes at least {100 * terms.min_fee_parts / MIN_FEE_SCALE:g}%"
    return warning(check, fee, "nothing: it is quoted to sellers, and taken from their payouts")
