"""Accepts payments on Solana, and judges the wallets that are to be paid there."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Any, Final

import msgspec
from solders.account import Account
from solders.pubkey import Pubkey

from tollway.chains.ports import MAX_STATE_AGE_SECONDS, Funds, Offer, Refusal, Terms, Unavailable
from tollway.chains.solana import errors, tokens
from tollway.chains.solana.addresses import NEVER_WALLETS, Addresses, parse_address
from tollway.chains.solana.cctp import Cctp
from tollway.chains.solana.node import Node
from tollway.chains.solana.schemes import exact
from tollway.chains.solana.settings import SolanaNetwork
from tollway.clock import Clock
from tollway.messages.calls import MintTarget, Payment

# All the USDC there is fits in one token account, so this only has to be large.
ROOM: Final = 2**63 - 1
# Where CCTP's transmitter and token minter keep their pause: after a tag, and four or two roles.
PAUSE_OFFSETS: Final = (136, 72)
# No call reads a balance and its payments at one slot, so both are read again while it moves.
MAX_FUNDS_READS: Final = 3


class SolanaVerifier:
    schemes = ("exact",)

    def __init__(self, network: SolanaNetwork, node: Node, clock: Clock) -> None:
        self._network = network
        self._ours = Addresses.of(network)
        self._cctp = Cctp(self._ours)
        self._node = node
        self._clock = clock

    def supported_extra(self) -> Mapping[str, Any]:
        return {"feePayer": str(self._ours.gas[0])}

    def address(self, text: str) -> str:
        return str(parse_address(text))

    def wallet(self, text: str) -> str:
        wallet, ours = parse_address(text), self._ours
        is_listed = str(wallet) in self._network.own_addresses
        if is_listed or ours.is_ours(wallet) or wallet == ours.treasury_tokens:
            raise ValueError("this address is the facilitator's own")
        if wallet in NEVER_WALLETS or wallet in (ours.usdc, ours.messenger, ours.transmitter):
            raise ValueError("this address is no wallet: USDC sent to it would be lost")
        return str(wallet)

    def mint_target(self, wallet: str) -> MintTarget:
        return MintTarget(recipient=bytes(self._ours.tokens_of(parse_address(wallet))))

    def parse(self, payload: Mapping[str, Any], terms: Terms) -> Offer:
        parsed = exact.parse(payload, terms, self._network, self._ours)
        return Offer(parsed, signature_checked=True)

    async def check(self, offer: Offer, terms: Terms) -> Payment:
        # Only our fee payer can submit it, so one that is on chain already is never a stranger's.
        simulation, height = await self._node.simulate_with_height(offer.payment.authorization)
        if simulation.err is not None:
            await self._refuse_missing_accounts(offer.payment)
            raise errors.pull_refusal(simulation)
        return msgspec.structs.replace(offer.payment, anchor=height, checked_at=self._clock())

    async def _refuse_missing_accounts(self, paid: Payment) -> None:
        """Says who lacks a token account, which the Token program's own error does not."""
        wallets = {"payTo": paid.pay_to, "the buyer": paid.payer}
        accounts = await self._node.accounts(
            [self._ours.tokens_of(parse_address(wallet)) for wallet in wallets.values()]
        )
        for (role, wallet), account in zip(wallets.items(), accounts, strict=True):
            if tokens.TokenAccountInfo.of(account) is None:
                detail = f"{role} ({wallet}) has no USDC token account"
                raise Refusal(errors.SIMULATION_FAILED, detail)

    async def room(self, wallet: str) -> int:
        owner = parse_address(wallet)
        tokens.receiving(owner, *await self._node.accounts([owner, self._ours.tokens_of(owner)]))
        return ROOM

    async def mint_room(self, wallet: str) -> int:
        owner, cctp = parse_address(wallet), self._cctp
        addresses = [owner, self._ours.tokens_of(owner), cctp.transmitter_state, cctp.minter_state]
        # The newest state shows a bar soonest, and only the final one comes with its age.
        newest, (slot, final) = await asyncio.gather(
            self._node.accounts(addresses), self._node.final_accounts(*addresses)
        )
        for accounts in (newest, final):
            self._refuse_barred(owner, accounts)
        if self._clock().timestamp() - await self._node.block_time(slot) > MAX_STATE_AGE_SECONDS:
            raise Unavailable(f"the node of {self._network.id} has fallen behind")
        return ROOM

    def _refuse_barred(self, owner: Pubkey, accounts: Sequence[Account | None]) -> None:
        # A wallet's accounts may be missing. CCTP's, in the same reply, show that it is a real one.
        switches = [account for account in accounts[2:] if account is not None]
        if len(switches) != len(PAUSE_OFFSETS):
            raise Unavailable(f"the node of {self._network.id} does not show CCTP's accounts")
        tokens.receiving(owner, accounts[0], accounts[1])
        if any(state.data[at] for state, at in zip(switches, PAUSE_OFFSETS, strict=True)):
            raise Refusal("paused", f"CCTP is paused on {self._network.id}", can_heal=True)

    async def funds(self, payer: str, payments: Sequence[Payment] = ()) -> Funds:
        """The payer's funds. If the balance keeps moving, the puller's simulation decides."""
        account = self._ours.tokens_of(parse_address(payer))
        balance, slot = await self._node.token_balance(account)
        funds = Funds(balance)
        for _ in range(MAX_FUNDS_READS if payments else 0):
            funds = Funds(balance, await self._spent(payments, slot))
            balance, slot = await self._node.token_balance(account)
            if balance == funds.balance:
                break
        return funds

    async def _spent(self, payments: Sequence[Payment], min_slot: int) -> frozenset[str]:
        """The identities of the payments that have landed or expired."""
        # A payment's hash needs the fee payer's key, but a simulation knows its message.
        simulations = await self._node.simulate_each([p.authorization for p in payments], min_slot)
        return frozenset(
            payment.identity
            for payment, simulation in zip(payments, simulations, strict=True)
            if simulation.err in ("AlreadyProcessed", "BlockhashNotFound")
        )
