"""Payments through Permit2 on a running stack."""

from dataclasses import replace

from tests.support.world import BASE, Payment
from tollway.devnet.evm import bodies, permit2
from tollway.devnet.evm.genesis import address_of


async def facilitator(world, network=BASE):
    _, supported = await world.request("GET", f"{world.stack.gateway}/supported")
    [kind] = [k for k in supported["kinds"] if (k["scheme"], k["network"]) == ("upto", network)]
    return kind["extra"]["facilitatorAddress"]


async def sign(seller, key, amount, *, scheme="upto", sponsored=False, extra=None, **options):
    """A payment on Base that no one has presented yet. Under `upto`, `amount` is its maximum."""
    world, payer = seller.world, address_of(key)
    terms = world.terms(seller, BASE, amount, pay_to=options.pop("pay_to", None))
    named = {"facilitatorAddress": await facilitator(world)} if scheme == "upto" else {}
    terms["scheme"] = scheme
    terms["extra"] |= {"assetTransferMethod": "permit2"} | named | (extra or {})
    extensions = None
    if sponsored:
        nonce = await permit2.permit_nonce(world.chains[BASE].rpc, terms["asset"], payer)
        extensions = permit2.sign_sponsoring(key, terms, nonce=nonce)
    payload = permit2.sign_payment(key, terms, **options)
    body = bodies.request_body(terms, payload, extensions=extensions)
    return Payment(world, seller, BASE, payer, amount, body)


def charged(payment, charge):
    """The payment as its seller settles it."""
    required = payment.body["paymentRequirements"] | {"amount": str(charge)}
    body = payment.body | {"paymentRequirements": required}
    return replace(payment, amount=charge, body=body, replies=[])


def other_forms(signature):
    """The same signature with a high s, and in the 64 bytes of EIP-2098."""
    order = 0xFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFFEBAAEDCE6AF48A03BBFD25E8CD0364141
    r, s, v = signature[:66], int(signature[66:130], 16), int(signature[130:], 16)
    return f"{r}{order - s:064x}{55 - v:02x}", f"{r}{s | (v - 27) << 255:064x}"
