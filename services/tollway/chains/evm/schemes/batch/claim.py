"""A final claim as a payment. Its pull is an event that is already there, and is never sent."""

from typing import Final

import msgspec

from tollway.chains.channel_ports import SCHEME
from tollway.chains.evm.node import Receipt
from tollway.chains.evm.schemes.batch import wire
from tollway.messages.calls import Call, Payment, Proof, Pull
from tollway.saga.channels.contract import ChannelConfig, Claimed

# The database refuses intake a settlement whose identity starts so.
IDENTITY: Final = "channel:"


class _Claim(msgspec.Struct, frozen=True):
    config: ChannelConfig
    event: Claimed


def payment_of(chain_id: int, config: ChannelConfig, event: Claimed) -> Payment:
    id = wire.channel_id(chain_id, config)
    return Payment(
        network=f"eip155:{chain_id}",
        identity=f"{IDENTITY}{id}:{event.start}:{event.total}",
        payer=config.payer,
        pay_to=config.receiver,
        amount=event.total - event.start,
        authorization=msgspec.json.encode(_Claim(config, event)),
        anchor=event.height,
        kind=SCHEME,
    )


def transaction_of(call: Call) -> str | None:
    """The transaction that made the claim. None for any other call."""
    if isinstance(call, Pull) and call.payment.identity.startswith(IDENTITY):
        return msgspec.json.decode(call.payment.authorization, type=_Claim).event.tx_hash
    return None


def proof(usdc: str, receipt: Receipt, payment: Payment) -> Proof | None:
    """The receipt's event that claims all that the payment says, in USDC and for its payee."""
    stored = msgspec.json.decode(payment.authorization, type=_Claim)
    config, wanted = stored.config, stored.event
    chain_id = int(payment.network.partition(":")[2])
    if payment != payment_of(chain_id, config, wanted) or config.token != usdc:
        return None
    id = wire.channel_id(chain_id, config)
    for event in wire.claims_in(receipt.logs):
        if (event.channel_id, event.total) == (id, wanted.total) and event.start <= wanted.start:
            event_id = f"{event.tx_hash}:claim:{id}:{event.total}"
            return Proof(tx_hash=event.tx_hash, event_id=event_id, amount=payment.amount)
    return None
