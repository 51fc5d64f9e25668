"""Reads from the chain what became of a transaction, a pull or a mint."""

import logging
from collections.abc import Mapping, Sequence
from typing import Final

from solders.message import to_bytes_versioned
from solders.signature import Signature
from solders.transaction import VersionedTransaction

from tollway.chains.cctp import Message
from tollway.chains.ports import Attempt, Depth, Fate, Mined, Unavailable, Unseen, Void
from tollway.chains.solana import errors
from tollway.chains.solana.addresses import Addresses, parse_address
from tollway.chains.solana.calls import Prover
from tollway.chains.solana.cctp import Cctp
from tollway.chains.solana.keyring import Keyring, fee_payer_of
from tollway.chains.solana.node import BLOCKHASH_BLOCKS, Node, Status
from tollway.chains.solana.receipts import Receipt
from tollway.chains.solana.settings import SolanaNetwork
from tollway.chains.solana.transactions import LAST_HEIGHT, countersign, last_height_of
from tollway.messages.calls import Call, Mint, Payment, Pull

log = logging.getLogger(__name__)

EXPIRED: Final = Void("its blockhash expired before it landed")
# How far a block's time may be from our clock.
CLOCK_SKEW_SECONDS: Final = 600

# A call, and the last height at which its transaction can land, if that is known.
Watched = tuple[Call, int | None]


class Observer:
    def __init__(self, network: SolanaNetwork, node: Node, keyring: Keyring) -> None:
        self._network = network
        self._ours = Addresses.of(network)
        self._cctp = Cctp(self._ours)
        self._prover = Prover(network)
        self._node = node
        self._keyring = keyring

    async def observe(self, attempts: Sequence[Attempt]) -> dict[str, Fate]:
        watched: dict[str, Watched] = {}
        for attempt in attempts:
            last = attempt.signed.notes.get(LAST_HEIGHT)
            watched[attempt.signed.tx_hash] = (attempt.call, None if last is None else int(last))
        return await self._fates(watched)

    async def _fates(self, watched: Mapping[str, Watched]) -> dict[str, Fate]:
        fates: dict[str, Fate] = dict.fromkeys(watched, Unseen())
        statuses, _ = await self._node.statuses(list(watched), search_history=False)
        unseen = {each: watched[each][1] for each, status in statuses.items() if status is None}
        if unseen:
            older, expired = await self._search_history(unseen)
            statuses |= older
            fates |= dict.fromkeys(expired, EXPIRED)

        # Until its block is final there is no receipt, and a fork may still drop it.
        final = [each for each, status in statuses.items() if status and status.final]
        for tx_hash, receipt in zip(final, await self._node.receipts(final), strict=True):
            if receipt is not None:
                fates[tx_hash] = self._mined(receipt, watched[tx_hash][0])
        return fates

    async def _search_history(
        self, unseen: Mapping[str, int | None]
    ) -> tuple[dict[str, Status | None], list[str]]:
        """Looks for those too old for the node's recent statuses. Also gives those proven dead.

        The order is the proof: first the last block that could hold it is final, and then one node
        does not know it, and that same node has every block that could hold it.
        """
        tip = await self._node.tip()
        old = {each: h for each, h in unseen.items() if h is None or h < tip.block_height}
        witness = Node(self._node.rpc.pinned())
        try:
            statuses, slot = await witness.statuses(list(old), search_history=True)
            absent = {each: h for each, h in old.items() if h is not None and not statuses[each]}
            if slot < tip.absolute_slot:
                return statuses, []
            searched = {h for h in set(absent.values()) if await witness.holds(_window(h), tip)}
        except Unavailable:
            self._node.rpc.move_on()
            raise
        if open_ones := [each for each, last in absent.items() if last not in searched]:
            self._node.rpc.move_on()
            log.warning(
                "a node of %s lacks the blocks that would tell whether %s landed",
                *(self._network.id, open_ones[0]),
            )
        return statuses, [each for each, last in absent.items() if last in searched]

    def _mined(self, receipt: Receipt, call: Call) -> Mined:
        meta = receipt.meta
        return Mined(
            depth=Depth.FINAL,
            proof=self._prover.proof(receipt, call),
            failure=None if meta.err is None else errors.cause(meta.err, meta.log_messages),
            cost=receipt.cost if self._ours.is_ours(parse_address(receipt.signers[0])) else 0,
        )

    async def find_pull(self, call: Pull) -> Mined | Void | None:
        payment = call.payment
        if key := self._keyring.gas.get(fee_payer_of(payment)):
            tx_hash = countersign(payment, key).tx_hash
        else:
            found = await self._hash_without_key(payment)
            if not isinstance(found, str):
                return found
            tx_hash = found
        match (await self._fates({tx_hash: (call, last_height_of(payment))}))[tx_hash]:
            case Mined(failure=str(failure)):
                # The chain runs a message once, even if it fails.
                return Void(f"it failed on chain: {failure}")
            case Mined() as mined if mined.proof is not None:
                return mined
            case Void() as void:
                return void
            case _:
                return None

    async def _hash_without_key(self, payment: Payment) -> str | Void | None:
        """For a fee payer that was retired: its signature shows among the buyer's transactions."""
        tip, witness = await self._node.tip(), Node(self._node.rpc.pinned())
        message = VersionedTransaction.from_bytes(payment.authorization).message
        signed, fee_payer = to_bytes_versioned(message), message.account_keys[0]
        since = payment.checked_at.timestamp() - CLOCK_SKEW_SECONDS if payment.checked_at else 0
        source = self._ours.tokens_of(parse_address(payment.payer))
        async for entry in witness.listing(source, tip.absolute_slot):
            if Signature.from_string(entry.signature).verify(fee_payer, signed):
                return entry.signature
            if entry.block_time is not None and entry.block_time < since:
                break
        if tip.block_height <= (last := last_height_of(payment)):
            return None
        if not await witness.holds(_window(last), tip):
            self._node.rpc.move_on()
            raise Unavailable("the node keeps too little history to find the pull")
        return EXPIRED

    async def find_mint(self, call: Mint) -> Mined | None:
        nonce = self._cctp.used_nonce(Message.decode(call.message))
        slot, [account] = await self._node.final_accounts(nonce)
        if not self._cctp.made(account):
            return None
        async for entry in self._node.listing(nonce, slot):
            if entry.err is None:
                [receipt] = await self._node.receipts([entry.signature])
                if receipt is not None and (mined := self._mined(receipt, call)).proof:
                    return mined
        raise Unavailable("the message was delivered, but the node's history does not show how")


def _window(last_height: int) -> range:
    """Where a transaction can be. Twice its life, since a pull's last height is an upper bound."""
    return range(max(0, last_height - 2 * BLOCKHASH_BLOCKS), last_height + 1)
