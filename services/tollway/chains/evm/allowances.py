"""A payer's allowance, on which all of its Permit2 payments draw, and which a permit replaces."""

from collections.abc import Sequence
from typing import Final

from cachetools import TTLCache
from msgspec.structs import replace

from tollway.chains.evm import errors
from tollway.chains.evm.client import EvmClient
from tollway.chains.evm.schemes.ports import Draw
from tollway.chains.evm.schemes.registry import scheme_of
from tollway.chains.ports import ALLOWANCE_IN_USE, Offer, Refusal
from tollway.messages.calls import Payment

# Each payment's own dry run still meets the allowance as it is.
AMPLE_SECONDS: Final = 10
MAX_PAYERS: Final = 10_000


def fit_in_any_order(draws: Sequence[Draw], allowance: int, next_nonce: int) -> bool:
    """Whether all of these pulls succeed, whichever lands first."""
    total = sum(draw.amount for draw in draws)
    # Any permit that is not used up may come first, and then it is all that there is.
    permits = [d.permit for d in draws if d.permit and d.permit.nonce >= next_nonce]
    unaided = sum(d.amount for d in draws if not (d.permit and d.permit.nonce == next_nonce))
    return unaided <= allowance and all(total <= permit.value for permit in permits)


class Allowances:
    def __init__(self, client: EvmClient) -> None:
        self._client = client
        self._ample: TTLCache[str, bool] = TTLCache(MAX_PAYERS, AMPLE_SECONDS)

    async def simplify(self, offer: Offer, margin_seconds: float) -> Offer:
        client, payment, usdc = self._client, offer.payment, self._client.calls.usdc
        if payment.payer in self._ample and not offer.is_sponsored:
            return replace(offer, shares_allowance=False)
        if (draw := scheme_of(payment).draw) is None:
            return offer
        questions = [usdc.allowance(payment.payer, draw.spender), usdc.balance_of(payment.payer)]
        allowance, balance = await client.node.views(questions)
        if allowance >= max(balance, draw.amount):
            self._ample[payment.payer] = True
            # A permit would cost gas, and cut the allowance that other payments count on.
            payment = replace(payment, authorization=draw.without_permit())
            return replace(offer, payment=payment, shares_allowance=False, is_sponsored=False)
        self._ample.pop(payment.payer, None)
        if draw.permit and draw.permit.deadline < client.clock().timestamp() + margin_seconds:
            raise Refusal(errors.PERMIT_EXPIRED, "the permit has expired, or is about to")
        return offer

    async def check(self, payment: Payment, earlier: Sequence[Payment]) -> set[str]:
        client, usdc = self._client, self._client.calls.usdc
        schemes = {each.identity: scheme_of(each) for each in (*earlier, payment)}
        if (own := schemes[payment.identity].draw) is None:
            return set()
        queries = {identity: scheme.spent_query(usdc) for identity, scheme in schemes.items()}
        questions = [usdc.allowance(payment.payer, own.spender), usdc.permit_nonce(payment.payer)]
        head = await client.heads.latest()
        allowance, next_nonce, *states = await client.node.views(
            [*questions, *(query.state for query in queries.values())], head
        )
        over = {
            identity
            for (identity, query), state in zip(queries.items(), states, strict=True)
            if state & query.mask or schemes[identity].validity.stop <= head.timestamp
        }
        draws = [s.draw for identity, s in schemes.items() if s.draw and identity not in over]
        # Alone too: a rival may have landed since the dry run, or that backend had not seen it.
        if payment.identity not in over and not fit_in_any_order(draws, allowance, next_nonce):
            detail = "another payment of this payer's needs its allowance or its permit's nonce"
            raise Refusal(ALLOWANCE_IN_USE, f"{detail}: sign anew once that one is settled")
        return over
