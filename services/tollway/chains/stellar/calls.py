"""The invocation that makes each call, and the event that proves it."""

from collections.abc import Sequence
from typing import Final, assert_never

from stellar_sdk import Address, StrKey, scval, xdr

from tollway.chains.cctp import Message
from tollway.chains.ports import Refusal
from tollway.chains.stellar import addresses, cctp, events, transactions
from tollway.chains.stellar.events import Event, UsdcMove
from tollway.chains.stellar.replies import Transaction
from tollway.chains.stellar.schemes.exact import Authorization
from tollway.chains.stellar.settings import StellarNetwork
from tollway.chains.stellar.transactions import Invocation
from tollway.messages.calls import Burn, Call, Mint, Payment, Proof, Pull, Transfer, Upkeep

# All the USDC that a trustline can hold.
MAX_AMOUNT: Final = 2**63 - 1


def contract_call(contract: str, function: str, *arguments: xdr.SCVal) -> xdr.InvokeContractArgs:
    return xdr.InvokeContractArgs(
        Address(contract).to_xdr_sc_address(), xdr.SCSymbol(function.encode()), list(arguments)
    )


def without_auth(contract: str, function: str, *arguments: xdr.SCVal) -> Invocation:
    return Invocation(call=contract_call(contract, function, *arguments))


def transfer_call(token: str, sender: str, recipient: str, amount: int) -> xdr.InvokeContractArgs:
    source, destination = scval.to_address(sender), scval.to_address(recipient)
    return contract_call(token, "transfer", source, destination, scval.to_int128(amount))


def sole_invocation(call: xdr.InvokeContractArgs) -> xdr.SorobanAuthorizedInvocation:
    """The root of an auth entry that allows this call and no call beneath it."""
    kind = xdr.SorobanAuthorizedFunctionType.SOROBAN_AUTHORIZED_FUNCTION_TYPE_CONTRACT_FN
    function = xdr.SorobanAuthorizedFunction(kind, contract_fn=call)
    return xdr.SorobanAuthorizedInvocation(function, [])


def _as_treasury(network: StellarNetwork, call: xdr.InvokeContractArgs) -> Invocation:
    # As the operation's source, so that the treasury's consent ends with the envelope's time
    # bounds. A signed auth entry could be lifted into another envelope.
    kind = xdr.SorobanCredentialsType.SOROBAN_CREDENTIALS_SOURCE_ACCOUNT
    entry = xdr.SorobanAuthorizationEntry(xdr.SorobanCredentials(kind), sole_invocation(call))
    return Invocation(call=call, auth=(entry,), source=network.treasury)


def pull(payment: Payment) -> Invocation:
    entry = Authorization.behind(payment).entry
    if (call := entry.root_invocation.function.contract_fn) is None:
        raise ValueError("the payment's auth entry is not for a contract call")
    return Invocation(call=call, auth=(entry,))


def transfer(network: StellarNetwork, recipient: str, amount: int) -> Invocation:
    return _as_treasury(network, transfer_call(network.usdc, network.treasury, recipient, amount))


def approve(network: StellarNetwork, amount: int, live_until_ledger: int) -> Invocation:
    owner, spender = scval.to_address(network.treasury), scval.to_address(network.token_messenger)
    limit, until = scval.to_int128(amount), scval.to_uint32(live_until_ledger)
    call = contract_call(network.usdc, "approve", owner, spender, limit, until)
    return _as_treasury(network, call)


def burn(network: StellarNetwork, call: Burn) -> Invocation:
    function, arguments = cctp.burn_call(network, call)
    return _as_treasury(network, contract_call(network.token_messenger, function, *arguments))


def mint(network: StellarNetwork, call: Mint) -> Invocation:
    message, attestation = scval.to_bytes(call.message), scval.to_bytes(call.attestation)
    return without_auth(addresses.forwarder(network), "mint_and_forward", message, attestation)


def is_nonce_used(network: StellarNetwork, nonce: bytes) -> Invocation:
    return without_auth(network.message_transmitter, "is_nonce_used", scval.to_bytes(nonce))


def usdc_moves(network: StellarNetwork, among: Sequence[Event]) -> list[UsdcMove]:
    return list(events.moves(among, network.usdc, network.usdc_issuer))


def proof(network: StellarNetwork, transaction: Transaction, call: Call) -> Proof | None:
    match call:
        case Pull(payment):
            return _proof(transaction, _pulled(network, transaction, payment))
        case Transfer(recipient=recipient, amount=amount):
            moves = usdc_moves(network, transaction.events)
            paid = (move for move in moves if move.pays(network.treasury, recipient, amount))
            return _proof(transaction, next(paid, None))
        case Burn():
            return _burned(network, transaction, call)
        case Mint():
            return _proof(transaction, _forwarded(network, transaction, call))
        case Upkeep():
            return _approved(network, transaction)
        case _:
            assert_never(call)


def _proof(transaction: Transaction, move: UsdcMove | None, message: bytes = b"") -> Proof | None:
    if move is None:
        return None
    return Proof(
        tx_hash=transaction.hash, event_id=move.event_id, amount=move.amount, message=message
    )


def _pulled(network: StellarNetwork, transaction: Transaction, payment: Payment) -> UsdcMove | None:
    """The transfer that the payment's auth entry made in this transaction, if any.

    Events omit the nonce. The host spends equal auth entries in order, so the transfer that is
    ours has the place among equal transfers that our entry has among equal entries.
    """
    signed = transactions.inner_of(xdr.TransactionEnvelope.from_xdr(transaction.envelope))
    if signed is None or not (invoke := signed.tx.operations[0].body.invoke_host_function_op):
        return None
    source = addresses.of_source(signed.tx.operations[0].source_account or signed.tx.source_account)
    ours = Authorization.behind(payment)
    equal = [
        Authorization.of(entry)
        for entry in invoke.auth
        if entry.root_invocation.function == ours.entry.root_invocation.function
    ]
    nonces = [e and e.nonce for e in equal if (e.signer if e else source) == payment.payer]
    moves = usdc_moves(network, transaction.events)
    paid = [move for move in moves if move.pays(payment.payer, payment.pay_to, payment.amount)]
    return next((move for n, move in zip(nonces, paid, strict=False) if n == ours.nonce), None)


def _burned(network: StellarNetwork, transaction: Transaction, call: Burn) -> Proof | None:
    treasury = StrKey.decode_ed25519_public_key(network.treasury)
    messenger = StrKey.decode_contract(network.token_messenger)
    for position, raw in cctp.sent_messages(network, transaction.events):
        try:
            message = Message.decode(raw)
        except ValueError:
            continue  # The transmitter carries other messages than burns.
        is_ours = (message.sender, message.message_sender) == (messenger, treasury)
        if is_ours and message.carries(call, network.units_per_millionth):
            for move in reversed(usdc_moves(network, transaction.events[:position])):
                if move.pays(network.treasury, network.token_messenger, call.amount):
                    return _proof(transaction, move, raw)
    return None


def _forwarded(network: StellarNetwork, transaction: Transaction, call: Mint) -> UsdcMove | None:
    try:
        nonce = cctp.message_of(network, call).nonce
    except Refusal:
        return None
    position = cctp.receipt_position(network, transaction.events, nonce)
    later = [] if position is None else usdc_moves(network, transaction.events[position:])
    move = next((move for move in later if move.sender == network.forwarder), None)
    return move if move and move.reaches(call.wallet) else None


def _approved(network: StellarNetwork, transaction: Transaction) -> Proof | None:
    parties = (network.treasury, network.token_messenger)
    for event in transaction.events:
        if event.is_a(network.usdc, "approve") and event.topics[1:3] == parties:
            return Proof(tx_hash=transaction.hash, event_id=event.id)
    return None
