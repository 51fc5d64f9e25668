"""The schemes that EVM networks serve. A new one is added to both tables."""

from collections.abc import Callable, Mapping
from typing import Final

import msgspec

from tollway.chains.evm.addresses import Accounts
from tollway.chains.evm.schemes.exact import authorization, payload
from tollway.chains.evm.schemes.ports import EvmScheme, SchemeParser
from tollway.chains.evm.settings import EvmNetwork
from tollway.messages.calls import Payment

# By x402's name for the scheme.
PARSERS: Final[Mapping[str, Callable[[EvmNetwork, Accounts], SchemeParser]]] = {
    "exact": payload.PayloadParser,
}
# By the key `scheme` in the JSON of `Payment.authorization`.
DECODERS: Final[Mapping[str, Callable[[Payment], EvmScheme]]] = {
    "exact": authorization.Authorization.of,
}


class _Tagged(msgspec.Struct):
    # Payments of `exact` are stored without the key.
    scheme: str = "exact"


def scheme_of(payment: Payment) -> EvmScheme:
    return DECODERS[msgspec.json.decode(payment.authorization, type=_Tagged).scheme](payment)
