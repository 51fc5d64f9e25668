"""The dry runs of payments that are checked at the same time."""

import asyncio

from tests.chains.evm.bench import FUNDS, new_address
from tests.chains.evm.test_verifier import refusal_of
from tollway.chains.evm import errors


async def test_dry_runs_that_share_a_request_do_not_see_each_other(bench):
    whole, too_much = bench.terms(FUNDS), bench.terms(FUNDS + 1)
    payload, uncovered = await bench.payload(whole), await bench.payload(too_much)

    first, refusal, again = await asyncio.gather(
        bench.verify(payload, whole),
        refusal_of(bench.verify(uncovered, too_much)),
        bench.verify(payload, whole),
    )

    assert first.identity == again.identity
    assert refusal == (errors.BALANCE, False)


async def test_balances_that_share_a_request_reach_their_own_payers(bench):
    payers = (new_address(), bench.buyer, new_address())
    funds = await asyncio.gather(*map(bench.verifier.funds, payers))
    assert [each.balance for each in funds] == [0, FUNDS, 0]
