"""Purchases through Permit2, under `exact` and `upto`."""

import asyncio
from contextlib import asynccontextmanager
from dataclasses import dataclass

from tests.support.world import Payment
from tollway.devnet.evm import bodies, permit2
from tollway.devnet.evm.calls import send_as_stranger
from tollway.devnet.evm.genesis import address_of


@dataclass(frozen=True)
class Kind:
    event: str
    scheme: str
    is_sponsored: bool = False
    # A stranger submits it between /verify and /settle.
    is_preempted: bool = False
    # Under `upto`, in place of a part of the maximum.
    charges: range | None = None


KINDS = (
    Kind("Permit2 payments", "exact"),
    Kind("upto charges", "upto"),
    Kind("sponsored Permit2 payments", "exact", is_sponsored=True),
    Kind("charges of zero", "upto", charges=range(1)),
    Kind("Permit2 pulls that a stranger made before /settle", "exact", is_preempted=True),
    Kind("charges below the fees", "upto", charges=range(1, 500)),
    Kind("sponsored upto charges", "upto", is_sponsored=True),
)


class Permits:
    """One network's buyers. Half of them have approved Permit2, and the others bring permits."""

    def __init__(self, world, network, random):
        self._world, self._network, self._random = world, network, random
        self._chain = world.chains[network]
        keys = self._chain.genesis.buyer_keys
        self._approving, self._permitting = keys[::2], asyncio.Queue()
        for key in keys[1::2]:
            self._permitting.put_nowait(key)

    async def approve(self):
        rpc, usdc = self._chain.rpc, self._chain.network.usdc
        await asyncio.gather(*(permit2.approve(rpc, key, usdc) for key in self._approving))

    @asynccontextmanager
    async def buyer(self, kind):
        """A permit replaces the one before it, so its buyer makes one payment at a time."""
        if not kind.is_sponsored:
            yield self._random.choice(self._approving)
            return
        key = await self._permitting.get()
        yield key
        self._permitting.put_nowait(key)

    async def sign(self, kind, key, seller, price, *, pay_to=None, fee_payer=None):
        """Gives the payment as its seller settles it, and the body for /verify."""
        chain, payer, is_metered = self._chain, address_of(key), kind.scheme == "upto"
        terms = self._world.terms(seller, self._network, price * (1 + is_metered), pay_to=pay_to)
        terms["scheme"] = kind.scheme
        terms["extra"]["assetTransferMethod"] = "permit2"
        if is_metered:
            terms["extra"]["facilitatorAddress"] = fee_payer or chain.genesis.gas_addresses[0]
        extensions = None
        if kind.is_sponsored:
            nonce = await permit2.permit_nonce(chain.rpc, terms["asset"], payer)
            extensions = permit2.sign_sponsoring(key, terms, nonce=nonce)
        payload = permit2.sign_payment(key, terms)
        charge = self._random.choice(kind.charges) if kind.charges else price
        charged, offered = (
            bodies.request_body(terms, payload, extensions=extensions, charge=amount)
            for amount in (charge, None)
        )
        return Payment(self._world, seller, self._network, payer, charge, charged), offered

    async def submit_as_stranger(self, payment):
        pull = permit2.settle_call(payment.body["paymentPayload"]["payload"])
        await send_as_stranger(self._chain.rpc, pull)
