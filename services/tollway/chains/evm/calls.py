"""Encodes each kind of call, and finds the proof of its effect in a receipt. No I/O."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Final, assert_never

from cachetools import LRUCache

from tollway.chains.cctp import Message
from tollway.chains.evm import addresses, contracts, errors
from tollway.chains.evm.addresses import Accounts
from tollway.chains.evm.cctp import Cctp
from tollway.chains.evm.hashing import keccak
from tollway.chains.evm.node import Invocation, Log, Receipt
from tollway.chains.evm.schemes.batch import claim
from tollway.chains.evm.schemes.registry import scheme_of
from tollway.chains.evm.usdc import APPROVAL, Moved, Usdc, first_move
from tollway.chains.fence import is_fence
from tollway.chains.ports import Refusal
from tollway.messages.calls import Burn, Call, Mint, Proof, Pull, Transfer, Upkeep
from tollway.saga.channels.calls import EFFECT_NAME

APPROVE: Final = "approve:"
DEPLOY_WALLET: Final = "deploy-wallet:"
CHANNEL: Final = f"{EFFECT_NAME}:"
REMEMBERED_RECEIPTS: Final = 256


class Calls:
    def __init__(self, accounts: Accounts) -> None:
        self.accounts = accounts
        self.usdc = Usdc(accounts.usdc)
        self.cctp = Cctp(accounts)
        # By the identity of a receipt's logs, which the entry keeps alive.
        self._event_ids = LRUCache[int, tuple[object, dict[Moved, str]]](REMEMBERED_RECEIPTS)

    def approval(self, treasury_count: int) -> Upkeep:
        """The upkeep that lets CCTP spend the treasury's USDC. The count keeps its name unique."""
        return Upkeep(name=f"{APPROVE}{self.accounts.treasury}:{treasury_count}")

    def wallet_deployment(self, wallet: str, deployment: Invocation) -> Upkeep:
        data = addresses.to_bytes(deployment.to) + deployment.data
        return Upkeep(name=f"{DEPLOY_WALLET}{wallet}:{keccak(data).hex()[:16]}", data=data)

    def needs_treasury(self, call: Call) -> bool:
        if isinstance(call, Upkeep):
            return call.name.startswith(APPROVE) or is_fence(call)
        return isinstance(call, Transfer | Burn)

    def is_move(self, call: Call) -> bool:
        treasuries = self.accounts.treasuries
        return isinstance(call, Transfer) and addresses.address(call.recipient) in treasuries

    def invocation(self, call: Call) -> Invocation:
        """The contract and calldata for a call. Raises `Refusal` if it makes no sense here."""
        try:
            match call:
                case Pull(payment):
                    return scheme_of(payment).invocation(self.usdc)
                case Transfer():
                    if call.amount <= 0:
                        raise ValueError("a transfer of nothing would leave no proof")
                    return self.usdc.transfer(addresses.address(call.recipient), call.amount)
                case Burn():
                    # The encoder would pad a short recipient on the right, and lose the money.
                    if len(call.target.recipient) != 32 or len(call.target.caller) != 32:
                        raise ValueError("a burn's recipient and caller have 32 bytes each")
                    return self.cctp.burn(call)
                case Mint():
                    recipient = addresses.from_bytes(Message.decode(call.message).mint_recipient)
                    if recipient != addresses.address(call.wallet):
                        raise ValueError(f"the message pays {recipient}, not {call.wallet}")
                    return self.cctp.mint(call)
                case Upkeep():
                    return self._upkeep(call)
                case _:
                    assert_never(call)
        except ValueError as error:
            raise Refusal(errors.BAD_CALL, str(error)) from None

    def _upkeep(self, upkeep: Upkeep) -> Invocation:
        if upkeep.name.startswith(APPROVE):
            return self.usdc.approve(self.accounts.messenger)
        if upkeep.name.startswith(CHANNEL):
            return Invocation(contracts.CHANNELS, upkeep.data)
        if is_fence(upkeep):
            return Invocation(self.accounts.treasury, upkeep.data)
        factory = addresses.from_bytes(upkeep.data[:20])
        if upkeep.name.startswith(DEPLOY_WALLET) and factory in self.accounts.factories:
            return Invocation(factory, upkeep.data[20:])
        raise ValueError(f"{upkeep.name} is no chore that this network's settings allow")

    # Proofs

    def needs_calldata(self, call: Call) -> bool:
        """Whether `proof` needs `Receipt.sent`."""
        if not isinstance(call, Pull) or claim.transaction_of(call):
            return False
        return bool(scheme_of(call.payment).spent_query(self.usdc).in_calldata)

    def proof(self, receipt: Receipt, call: Call) -> Proof | None:
        if not receipt.status:
            return None
        if isinstance(call, Upkeep):
            return self._upkeep_proof(receipt, call)
        if isinstance(call, Pull) and claim.transaction_of(call):
            return claim.proof(self.accounts.usdc, receipt, call.payment)
        event_ids, message = self._transfers_in(receipt), b""
        moves = list(event_ids)
        match call:
            case Pull(payment):
                moved = scheme_of(payment).transfer_in(self.usdc, receipt.logs, receipt.sent)
                # The books credit what the payment says, which its authorization might not.
                payer, pay_to = map(addresses.address, (payment.payer, payment.pay_to))
                moved = moved and first_move([moved], payer, pay_to, payment.amount)
            case Transfer():
                recipient = addresses.address(call.recipient)
                moved = first_move(moves, self.accounts.treasury, recipient, call.amount)
            case Burn():
                moved, message = self._burned(receipt, moves, call)
            case Mint():
                moved = self._minted(receipt, moves, call)
            case _:
                assert_never(call)
        if moved is None:
            return None
        tx_hash, event_id = receipt.transaction_hash, event_ids[moved]
        return Proof(tx_hash=tx_hash, event_id=event_id, amount=moved.amount, message=message)

    def _transfers_in(self, receipt: Receipt) -> dict[Moved, str]:
        """Each with its event id. Every member of a shared transaction asks, so it is kept."""
        if (known := self._event_ids.get(id(receipt.logs))) is None:
            named = self.named(self.usdc.moves(receipt.logs))
            known = receipt.logs, {moved: name for name, moved in named}
            self._event_ids[id(receipt.logs)] = known
        return known[1]

    def named(self, moves: Iterable[Moved]) -> Iterator[tuple[str, Moved]]:
        """Yields each transfer with its event id.

        Log indexes count through a block and change in a reorganisation, so transfers are numbered
        within their transaction. The treasuries' are numbered apart: a history sees no others.
        """
        seen: Counter[str] = Counter()
        for moved in moves:
            is_treasurys = self.touches_a_treasury(moved)
            series = f"{moved.log.transaction_hash}:{'' if is_treasurys else 'other:'}"
            yield f"{series}{seen[series]}", moved
            seen[series] += 1

    def touches_a_treasury(self, moved: Moved) -> bool:
        treasuries = self.accounts.treasuries
        return moved.sender in treasuries or moved.recipient in treasuries

    def _burned(
        self, receipt: Receipt, moves: list[Moved], burn: Burn
    ) -> tuple[Moved | None, bytes]:
        for message, log in self.cctp.treasury_burns(receipt.logs):
            if message.carries(burn):
                wanted = (self.accounts.treasury, burn.amount)
                taken = (m for m in _before(log, moves) if (m.sender, m.amount) == wanted)
                return next(taken, None), message.encode()
        return None, b""

    def _minted(self, receipt: Receipt, moves: list[Moved], mint: Mint) -> Moved | None:
        nonce, wallet = Message.decode(mint.message).nonce, addresses.address(mint.wallet)
        for previous, log in zip(receipt.logs, receipt.logs[1:], strict=False):
            if self.cctp.is_delivery(log, nonce):
                amount = self.cctp.minted(previous, wallet)
                return first_move(_before(log, moves), addresses.ZERO, wallet, amount)
        return None

    def _upkeep_proof(self, receipt: Receipt, upkeep: Upkeep) -> Proof | None:
        accounts, tx_hash = self.accounts, receipt.transaction_hash
        topics = (APPROVAL, *map(addresses.padded, (accounts.treasury, accounts.messenger)))
        approved = any((log.address, log.topics) == (accounts.usdc, topics) for log in receipt.logs)
        # Factories share no event. The pull that follows is what tests a deployment.
        # A claim or a sweep that a stranger has made first has no event either.
        if approved or upkeep.name.startswith((DEPLOY_WALLET, CHANNEL)) or is_fence(upkeep):
            return Proof(tx_hash=tx_hash, event_id=f"{tx_hash}:upkeep")
        return None


def _before(log: Log, moves: list[Moved]) -> Iterator[Moved]:
    """The transfers that come before the log, nearest first."""
    return (moved for moved in reversed(moves) if moved.log.log_index < log.log_index)
