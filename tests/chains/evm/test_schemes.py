"""A second scheme needs only its own module and its lines in the registry."""

import json

import msgspec
import pytest
from msgspec.structs import replace

from tests.chains.evm.bench import FUNDS
from tollway.chains.evm.schemes import registry
from tollway.chains.evm.schemes.exact.authorization import Authorization
from tollway.chains.evm.schemes.exact.payload import PayloadParser
from tollway.chains.evm.schemes.ports import RefusalCodes
from tollway.chains.ports import Refusal
from tollway.messages.calls import Pull


class Other(Authorization, frozen=True, kw_only=True):
    """The token takes it as it takes `exact`, but it has its own tag, codes and mask."""

    codes = RefusalCodes(early="other_early", expired="other_expired", spent="other_spent")

    scheme: str = "other"
    mask: int = 1

    def spent_query(self, usdc):
        return replace(super().spent_query(usdc), mask=self.mask)


def decode(payment):
    return msgspec.json.decode(payment.authorization, type=Other)


class OtherParser(PayloadParser):
    def parse(self, payload, terms):
        offer = super().parse(payload, terms)
        stored = replace(decode(offer.payment), mask=payload.get("mask", 1)).encode()
        return replace(offer, payment=replace(offer.payment, authorization=stored))


@pytest.fixture
def terms(bench, monkeypatch):
    monkeypatch.setitem(registry.PARSERS, "other", OtherParser)
    monkeypatch.setitem(registry.DECODERS, "other", decode)
    bench.restart()
    return replace(bench.terms(1000), scheme="other")


async def test_each_payment_is_parsed_stored_and_pulled_by_its_own_scheme(bench, terms):
    exact, other = await bench.pull(500), await bench.verify(await bench.payload(terms), terms)

    for pull in (exact, Pull(other)):
        await bench.land(pull)

    assert bench.verifier.schemes == ("exact", "upto", "other")
    assert "scheme" not in json.loads(exact.payment.authorization)
    assert [type(registry.scheme_of(p)) for p in (exact.payment, other)] == [Authorization, Other]
    assert await bench.balance(bench.buyer) == FUNDS - 1500


async def test_a_refusal_has_the_code_of_its_scheme(bench, terms):
    with pytest.raises(Refusal, match="other_expired"):
        await bench.verify(await bench.payload(terms, validBefore=bench.now()), terms)


@pytest.mark.parametrize(("mask", "is_spent"), [(0b01, True), (0b10, False)])
async def test_only_the_bits_of_the_mask_say_that_a_payment_is_spent(bench, terms, mask, is_spent):
    payment = await bench.verify(await bench.payload(terms) | {"mask": mask}, terms)

    await bench.land(Pull(payment))

    assert bool((await bench.verifier.funds(bench.buyer, [payment])).spent) == is_spent
    assert bool(await bench.chain.find(Pull(payment))) == is_spent
