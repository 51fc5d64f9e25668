"""The schemes that EVM networks serve. A new one is added to both tables."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, Final

import msgspec

from tollway.chains.evm.addresses import Accounts
from tollway.chains.evm.schemes.batch.deposit import DepositAuthorization
from tollway.chains.evm.schemes.exact import authorization, payload
from tollway.chains.evm.schemes.permit2 import payload as permit2
from tollway.chains.evm.schemes.permit2.transfer import PermittedTransfer
from tollway.chains.evm.schemes.ports import EvmScheme, SchemeParser
from tollway.chains.evm.settings import EvmNetwork
from tollway.chains.ports import Offer, Terms
from tollway.messages.calls import Payment


class _ExactParser:
    """x402 has one name for two payloads. A seller that names neither method takes both."""

    def __init__(self, network: EvmNetwork, accounts: Accounts) -> None:
        self._eip3009 = payload.PayloadParser(network, accounts)
        self._permit2 = permit2.Permit2Parser(network, accounts)

    def parse(self, payload: Mapping[str, Any], terms: Terms) -> Offer:
        method = str(terms.extra.get("assetTransferMethod") or "permit2").strip().lower()
        is_permit2 = method == "permit2" and permit2.KEY in payload
        return (self._permit2 if is_permit2 else self._eip3009).parse(payload, terms)


# By x402's name for the scheme.
PARSERS: Final[Mapping[str, Callable[[EvmNetwork, Accounts], SchemeParser]]] = {
    "exact": _ExactParser,
    "upto": permit2.Permit2Parser,
}
# By the key `scheme` in the JSON of `Payment.authorization`.
DECODERS: Final[Mapping[str, Callable[[Payment], EvmScheme]]] = {
    "exact": authorization.Authorization.of,
    "deposit": DepositAuthorization.of,
    "permit2": PermittedTransfer.of,
}


class _Tagged(msgspec.Struct):
    # Payments of `exact` are stored without the key.
    scheme: str = "exact"


# A pull is decoded for each of its first steps, and these follow each other closely.
@lru_cache(maxsize=4096)
def scheme_of(payment: Payment) -> EvmScheme:
    return DECODERS[msgspec.json.decode(payment.authorization, type=_Tagged).scheme](payment)
