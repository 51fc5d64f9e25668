"""Finding MPP's credential in an `Authorization` header."""

import pytest

from tollway.chains.ports import Refusal
from tollway.gateway.protocols import mpp
from tollway.operations.errors import ApiError

CREDENTIAL = mpp.Credential(mpp.Challenge(realm="shop", request="e30"), {"type": "transaction"})
TOKEN = mpp.encode(CREDENTIAL)


@pytest.mark.parametrize(
    "header",
    [
        f"Bearer shop-token, Payment {TOKEN}",
        f"payment\t{TOKEN} ,Basic dXNlcjpwdw==",
        f'Digest realm="a \\", Payment b", nonce="c",,PAYMENT  {TOKEN}',
        f"Payment {TOKEN}, Payment {TOKEN}",
    ],
)
def test_the_credential_is_found_among_others(header):
    assert mpp.read_credential(header) == CREDENTIAL


@pytest.mark.parametrize("header", ["", " , ", "Bearer Payment", f'Digest a=", Payment {TOKEN}"'])
def test_other_credentials_alone_get_a_challenge(header):
    with pytest.raises(Refusal) as refused:
        mpp.read_credential(header)
    assert refused.value.code == "payment_required"


def test_two_payments_in_one_request_are_a_bad_request():
    with pytest.raises(ApiError) as refused:
        mpp.read_credential(f"Payment {TOKEN}, Payment e30")
    assert refused.value.status == 400
