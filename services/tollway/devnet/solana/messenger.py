"""A model of Circle's TokenMessengerMinterV2. The real Token program moves the USDC."""

import struct
from typing import Final

from solders.instruction import Instruction
from solders.pubkey import Pubkey
from spl.token.instructions import burn, transfer
from spl.token.models import BurnParams, TransferParams

from tollway.chains.solana.addresses import SYSTEM, TOKEN, token_account
from tollway.chains.solana.cctp import sized, tag
from tollway.chains.solana.tokens import readonly, writable
from tollway.devnet.solana import cctp_state, transmitter
from tollway.devnet.solana.anchor import AnchorContext
from tollway.devnet.solana.bank import Frame
from tollway.devnet.solana.cctp_state import MESSENGER, TRANSMITTER

# An estimate: the real program's use of compute units has not been measured.
BURN_UNITS: Final = 60_000
MIN_FEE_SCALE: Final = 10_000_000
MIN_FINALITY: Final = 500

# The program has two lists of errors, and both start at 6000.
ERRORS: Final = {
    "InvalidTokenMessenger": 6002,
    "ProgramPaused": 6002,
    "MalformedMessage": 6004,
    "InvalidMessageBodyVersion": 6005,
    "InvalidAmount": 6006,
    "InvalidDestinationDomain": 6007,
    "BurnAmountExceeded": 6007,
    "InvalidMintRecipient": 6009,
    "InvalidTokenPair": 6011,
    "InvalidHookData": 6013,
    "FeeExceedsAmount": 6014,
    "FeeExceedsMaxFee": 6015,
    "MessageExpired": 6016,
    "UnsupportedFinalityThreshold": 6017,
    "DenylistedAccount": 6021,
    "InsufficientMaxFee": 6026,
    "MaxFeeMustBeLessThanAmount": 6027,
}

# Version, token, recipient, amount, sender, most fee, fee taken, expiry. Numbers fill 32 bytes.
_BODY: Final = struct.Struct(">I32s32s24xQ32s24xQ24xQ24xQ")


def program(frame: Frame) -> None:
    selector = frame.instruction.data[:8]
    if selector == tag("global:deposit_for_burn"):
        _burn(frame, with_hook=False)
    elif selector == tag("global:deposit_for_burn_with_hook"):
        _burn(frame, with_hook=True)
    else:
        AnchorContext(frame, ERRORS, "Unknown", "").fail("InstructionFallbackNotFound")


def _remote_messenger(call: AnchorContext, domain: int) -> bytes:
    state = call.state("remote_token_messenger", "RemoteTokenMessenger")
    known, address = cctp_state.REMOTE_STATE.unpack(state)
    call.require(known == domain, "InvalidDestinationDomain", "remote_token_messenger")
    return bytes(address)


def _require_running(call: AnchorContext) -> None:
    paused, _ = cctp_state.MINTER_STATE.unpack(call.state("token_minter", "TokenMinter"))
    call.require(not paused, "ProgramPaused")


def _burn(frame: Frame, *, with_hook: bool) -> None:
    call = AnchorContext(
        frame,
        ERRORS,
        "DepositForBurnWithHook" if with_hook else "DepositForBurn",
        "owner:s event_rent_payer:sw sender_authority_pda burn_token_account:w denylist_account "
        "message_transmitter:w token_messenger remote_token_messenger token_minter local_token:w "
        "burn_token_mint:w message_sent_event_data:sw message_transmitter_program "
        "token_messenger_minter_program token_program system_program event_authority program",
    )
    frame.spend(BURN_UNITS)
    amount, domain, recipient, caller, max_fee, finality = call.take("<QI32s32sQI")
    hook = call.take_bytes() if with_hook else b""
    owner, mint = call["owner"], call["burn_token_mint"]
    _check_burn_accounts(call)
    messenger = call.state("token_messenger", "TokenMessenger")
    version, _, _, min_fee = cctp_state.MESSENGER_STATE.unpack(messenger)
    remote = _remote_messenger(call, domain)
    _, _, burn_limit = cctp_state.LOCAL_TOKEN_STATE.unpack(call.state("local_token", "LocalToken"))

    call.require(bool(hook) == with_hook, "InvalidHookData")
    call.require(amount > 0, "InvalidAmount")
    denylisted = call.bank.get(call["denylist_account"])
    call.require(denylisted is None or not denylisted.data, "DenylistedAccount")
    call.require(any(recipient), "InvalidMintRecipient")
    call.require(amount > max_fee, "MaxFeeMustBeLessThanAmount")
    call.require(amount > 1 or not min_fee, "InvalidAmount")
    least_fee = min_fee and max(1, amount * min_fee // MIN_FEE_SCALE)
    call.require(max_fee >= least_fee, "InsufficientMaxFee")
    _require_running(call)
    call.require(amount <= burn_limit, "BurnAmountExceeded")

    source = call["burn_token_account"]
    params = BurnParams(program_id=TOKEN, account=source, mint=mint, owner=owner, amount=amount)
    frame.invoke(burn(params))
    body = _BODY.pack(version, bytes(mint), recipient, amount, bytes(owner), max_fee, 0, 0) + hook
    _send(call, struct.pack("<I32s32sI", domain, remote, caller, finality) + sized(body))
    burned = struct.pack("<32sQ32s32s", bytes(mint), amount, bytes(owner), recipient)
    route = struct.pack("<I32s32sQI", domain, remote, caller, max_fee, finality)
    call.emit("DepositForBurn", burned + route + sized(hook))


def _check_burn_accounts(call: AnchorContext) -> None:
    owner, mint = call["owner"], call["burn_token_mint"]
    source = call.holding("burn_token_account")
    call.state("message_transmitter", "MessageTransmitter", TRANSMITTER)
    call.is_program("message_transmitter_program", TRANSMITTER)
    call.is_program("token_messenger_minter_program", MESSENGER)
    call.is_program("token_program", TOKEN)
    call.is_program("system_program", SYSTEM)
    call.seeds("sender_authority_pda", b"sender_authority")
    call.require(source.owner == owner, "ConstraintHasOne", "burn_token_account")
    call.require(source.mint == mint, "ConstraintRaw", "burn_token_account")
    call.seeds("denylist_account", b"denylist_account", bytes(owner))
    call.seeds("local_token", b"local_token", bytes(mint))


def _send(call: AnchorContext, arguments: bytes) -> None:
    authority = call["sender_authority_pda"]
    accounts = [
        writable(call["event_rent_payer"], signer=True),
        readonly(authority, signer=True),
        writable(call["message_transmitter"]),
        writable(call["message_sent_event_data"], signer=True),
        readonly(MESSENGER),
        readonly(SYSTEM),
    ]
    instruction = Instruction(TRANSMITTER, tag("global:send_message") + arguments, accounts)
    call.frame.invoke(instruction, signed_by=authority, to=transmitter.send)


def receive(frame: Frame) -> None:
    """Pays out a message. Only the message transmitter calls this, after it has checked it."""
    final = frame.instruction.data[:8] == tag("global:handle_receive_finalized_message")
    call = AnchorContext(
        frame,
        ERRORS,
        "HandleReceiveFinalizedMessage" if final else "HandleReceiveUnfinalizedMessage",
        "authority_pda:s token_messenger remote_token_messenger token_minter local_token:w "
        "token_pair fee_recipient_token_account:w recipient_token_account:w "
        "custody_token_account:w token_program event_authority program",
    )
    domain, sender, finality = call.take("<I32sI")
    body = call.take_bytes()
    call.require(len(body) >= _BODY.size, "MalformedMessage")
    version, token, recipient, amount, _, max_fee, fee, expiry = _BODY.unpack_from(body)
    remote = _remote_messenger(call, domain)
    mint = _check_mint_accounts(call, version, domain, token)

    call.require(finality >= MIN_FINALITY, "UnsupportedFinalityThreshold")
    call.require(sender == remote, "InvalidTokenMessenger")
    call.require(expiry == 0 or expiry > call.bank.clock.slot, "MessageExpired")
    call.require(fee < amount, "FeeExceedsAmount")
    call.require(fee <= max_fee, "FeeExceedsMaxFee")
    call.require(recipient == bytes(call["recipient_token_account"]), "InvalidMintRecipient")
    _require_running(call)

    if fee:
        _release(call, "fee_recipient_token_account", fee)
    _release(call, "recipient_token_account", amount - fee)
    call.emit("MintAndWithdraw", struct.pack("<32sQ32sQ", recipient, amount - fee, mint, fee))


def _check_mint_accounts(call: AnchorContext, version: int, domain: int, token: bytes) -> bytes:
    """Checks the accounts of a delivery, and returns the address of the local USDC mint."""
    messenger = call.state("token_messenger", "TokenMessenger")
    expected, _, fees_to, _ = cctp_state.MESSENGER_STATE.unpack(messenger)
    _, mint, _ = cctp_state.LOCAL_TOKEN_STATE.unpack(call.state("local_token", "LocalToken"))
    _, _, paired = cctp_state.PAIR_STATE.unpack(call.state("token_pair", "TokenPair"))
    call.holding("fee_recipient_token_account")
    recipient = call.holding("recipient_token_account")
    call.is_program("token_program", TOKEN)
    call.require(version == expected, "InvalidMessageBodyVersion")
    call.seeds("token_pair", b"token_pair", b"%d" % domain, token)
    call.require(paired == bytes(call["local_token"]), "InvalidTokenPair", "token_pair")
    fees_account = token_account(Pubkey(fees_to), Pubkey(mint))
    is_associated = call["fee_recipient_token_account"] == fees_account
    call.require(is_associated, "ConstraintAssociated", "fee_recipient_token_account")
    call.require(bytes(recipient.mint) == mint, "ConstraintRaw", "recipient_token_account")
    call.seeds("custody_token_account", b"custody", mint)
    return bytes(mint)


def _release(call: AnchorContext, account: str, amount: int) -> None:
    minter, custody, to = call["token_minter"], call["custody_token_account"], call[account]
    params = TransferParams(program_id=TOKEN, source=custody, dest=to, owner=minter, amount=amount)
    call.frame.invoke(transfer(params), signed_by=minter)
