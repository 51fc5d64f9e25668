"""Who pays for refunds."""

from typing import Annotated

from msgspec import Meta

from tollway.chains.network import Section


class Refunds(Section, frozen=True, kw_only=True):
    # The operator pays the gas of this many refunds of one payment, and the merchant of the rest.
    free_per_payment: Annotated[int, Meta(ge=0, le=1000)] = 3
    # Off, the refund of a whole payment waits for a payer that has closed its token account.
    whole_opens_account: bool = True
