"""Each parser of ours as a function of bytes, with real inputs to start from.

A parser may raise only its `refusals`. The asserts say what must hold if it accepts.
"""

import json
import re
from base64 import b64decode, b64encode, urlsafe_b64encode
from contextlib import suppress

import msgspec

from tests.support import solana_cluster as cluster
from tests.support import stellar_model as model
from tests.support.paths import read_vectors, unhex
from tollway.chains.burn_target import misaddressed
from tollway.chains.cctp import Message, forwarded_target
from tollway.chains.evm.settings import EvmNetwork
from tollway.chains.families import adapter_of, known_networks
from tollway.chains.ports import Refusal
from tollway.clock import wall_clock
from tollway.devnet.chains import ARBITRUM, BASE, SOLANA, STELLAR
from tollway.gateway.protocols import bazaar, mpp, orders, x402
from tollway.messages.calls import Burn


def refusals(parser):
    return (
        ValueError if parser in (cctp_message, hook_data, address) else (Refusal, bazaar.Rejected)
    )


def vectors(name):
    return read_vectors(name)


def evm_network(id):
    ours = {"id": id, "rpcUrls": ["http://127.0.0.1:1"]}
    ours |= {"treasury": "0x" + "11" * 20, "gasAddresses": ["0x" + "22" * 20]}
    return msgspec.convert(known_networks()[id] | ours, EvmNetwork)


NETWORKS = {id: evm_network(id) for id in (BASE, ARBITRUM)}
NETWORKS |= {SOLANA: cluster.NETWORK, STELLAR: model.settings()}
# With no RPC, they can only do what is offline.
VERIFIERS = {id: adapter_of(n).verifier(n, None, wall_clock) for id, n in NETWORKS.items()}


def bodies_in(cases):
    keys = ("paymentPayload", "paymentRequirements")
    return [{key: case[key] for key in keys} for case in cases if set(keys) <= set(case)]


WIRE = vectors("x402-wire")["cases"]
EVM_BODIES = [case["body"] for case in WIRE]
SOLANA_BODIES = bodies_in(
    c for kind in ("valid", "policy", "invalid") for c in cluster.PAYLOADS[kind]
)
STELLAR_BODIES = bodies_in(model.PAYLOADS["valid"])
BODIES = EVM_BODIES + SOLANA_BODIES + STELLAR_BODIES


def x402_body(data):
    """All that the gateway does with a request before it asks a chain or the database."""
    request = x402.read_request(data)
    network = x402.network_of(request, NETWORKS)
    terms = x402.terms_of(request.payment_requirements)
    order = orders.order_of(request)
    assert b"\0" not in f"{order.external_id}{order.resource_url}".encode()
    verifier = VERIFIERS[network.id]
    offer = verifier.parse(request.payment_payload.payload, terms)
    assert (offer.payment.network, offer.payment.amount) == (network.id, terms.amount)
    assert offer.payment.pay_to == verifier.address(terms.pay_to)
    return offer


def with_payload(body, **changes):
    payment = body["paymentPayload"]
    changed = body | {"paymentPayload": payment | {"payload": payment["payload"] | changes}}
    return x402_body(json.dumps(changed).encode())


def evm_signature(data):
    offer = with_payload(EVM_BODIES[0], signature=f"0x{data.hex()}")
    assert not offer.signature_checked or EVM_SIGNATURE in data


def solana_transaction(data):
    offer = with_payload(SOLANA_BODIES[0], transaction=b64encode(data).decode())
    assert offer.payment.authorization[SOLANA_SIGNATURES_BYTES:] in SOLANA_MESSAGES


def solana_message(data):
    """The buyer signs whatever it is, which leads past the check of signatures."""
    signed = b"\x02" + bytes(64) + bytes(cluster.BUYER.sign_message(data)) + data
    offer = with_payload(SOLANA_BODIES[0], transaction=b64encode(signed).decode())
    assert offer.payment.payer == str(cluster.BUYER.pubkey())


def stellar_envelope(data):
    offer = with_payload(STELLAR_BODIES[0], transaction=b64encode(data).decode())
    signed = any(offer.payment.authorization in seed for seed in SEEDS[stellar_envelope])
    assert signed or not offer.signature_checked


def bazaar_declaration(data):
    if bazaar.is_declared(request := x402.read_request(data)):
        declaration = bazaar.declaration_of(request, BASE)
        assert declaration.listing["resource"].casefold() in declaration.words


def mpp_credential(data):
    echo = mpp.read_credential(f"Payment {urlsafe_b64encode(data).decode()}").challenge
    mpp.check_echo(echo, CHALLENGE, CHALLENGE_KEY)
    assert (echo.request, echo.expires) == (CHALLENGE.request, CHALLENGE.expires)


def cctp_message(data):
    assert Message.decode(data).encode() == data


def hook_data(data):
    stellar = NETWORKS[STELLAR]
    target = msgspec.structs.replace(forwarded_target(stellar.forwarder, ""), hook=data)
    burn = Burn(amount=1, destination_domain=stellar.domain, target=target, max_fee=0, fast=False)
    if problem := misaddressed(burn, NETWORKS.values()):
        raise ValueError(problem)
    assert data[:32] == (len(data) - 32).to_bytes(32)


def address(data):
    text = data.decode()
    for verifier in VERIFIERS.values():
        with suppress(ValueError):
            spelled = verifier.address(text)
            assert verifier.address(spelled) == spelled
        with suppress(ValueError):
            verifier.wallet(text)


def transactions_in(payloads):
    found = []
    for payload in payloads:
        with suppress(KeyError, TypeError, ValueError):
            found.append(b64decode(payload["transaction"]))
    return found


EVM_SIGNATURE = unhex(EVM_BODIES[0]["paymentPayload"]["payload"]["signature"])
# A factory's address, two offsets, an empty call and the signature, as ERC-6492 wraps them.
WRAPPED = b"".join(n.to_bytes(32) for n in (0xFAC, 96, 128, 0, 65)) + EVM_SIGNATURE + bytes(31)
SOLANA_TRANSACTIONS = transactions_in(b["paymentPayload"]["payload"] for b in SOLANA_BODIES)
SOLANA_SIGNATURES_BYTES = 1 + 2 * 64
SOLANA_MESSAGES = [each[SOLANA_SIGNATURES_BYTES:] for each in SOLANA_TRANSACTIONS]
STELLAR_PAYLOADS = [STELLAR_BODIES[0]["paymentPayload"]["payload"], *model.PAYLOADS["invalid"]]
CHALLENGE_KEY = b"throwaway"
CHALLENGE = mpp.Challenge(realm="shop", request="e30", expires="2030-01-01T00:00:00Z").signed(
    CHALLENGE_KEY, "salt"
)
DECLARING = [b for b in EVM_BODIES if re.search("bazaar|discoverable", str(b))]

# The first of each is accepted.
SEEDS = {
    x402_body: [json.dumps(body).encode() for body in BODIES],
    evm_signature: [EVM_SIGNATURE, WRAPPED + unhex("6492" * 16)],
    solana_transaction: SOLANA_TRANSACTIONS,
    solana_message: SOLANA_MESSAGES,
    stellar_envelope: transactions_in(STELLAR_PAYLOADS),
    bazaar_declaration: [json.dumps(body).encode() for body in DECLARING],
    mpp_credential: [msgspec.json.encode(mpp.Credential(CHALLENGE, {"type": "transaction"}))],
    cctp_message: [unhex(each["attestedMessage"]) for each in vectors("cctp-evm")["transfers"]],
    hook_data: [unhex(each["hookData"]) for each in vectors("cctp-stellar")["hookData"]["valid"]],
    address: [a.encode() for n in NETWORKS.values() for a in (n.treasury, n.usdc)],
}
