"""Accepts payments on Solana, and judges the wallets that are to be paid there."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Final

import msgspec
from cachetools import TTLCache
from solders.account import Account
from solders.pubkey import Pubkey

from tollway.cache import MAX_ENTRIES
from tollway.chains.ports import (
    MAX_STATE_AGE_SECONDS,
    BurnTerms,
    Funds,
    Offer,
    Refusal,
    Terms,
    TokenBarred,
    Unavailable,
)
from tollway.chains.solana import cctp, errors, tokens
from tollway.chains.solana.addresses import NEVER_WALLETS, Addresses, parse_address
from tollway.chains.solana.keys import fee_payer_of
from tollway.chains.solana.node import LATE_BLOCKS, Node, Simulation
from tollway.chains.solana.schemes import exact
from tollway.chains.solana.settings import SolanaNetwork
from tollway.clock import Clock
from tollway.messages.calls import MintTarget, Payment

# All the USDC there is fits in one token account, so this only has to be large.
ROOM: Final = 2**63 - 1
# A node that is further behind than this knows no new blockhash, so it can call none expired.
MAX_LAG_SECONDS: Final = 10
# No call reads a balance and its payments at one slot, so both are read again while it moves.
MAX_FUNDS_READS: Final = 3
# Longer than any caller keeps the answer of `room`.
LOOK_LASTS_SECONDS: Final = 10


class SolanaVerifier:
    schemes = ("exact",)

    def __init__(self, network: SolanaNetwork, node: Node, clock: Clock) -> None:
        self._network = network
        self._ours = Addresses.of(network)
        self._cctp = cctp.Cctp(self._ours)
        self._node = node
        self._lacks_account: TTLCache[str, bool] = TTLCache(MAX_ENTRIES, LOOK_LASTS_SECONDS)
        self._clock = clock

    def supported_extra(self) -> Mapping[str, Any]:
        return {"feePayer": str(self._ours.gas[0])}

    def address(self, text: str) -> str:
        return str(parse_address(text))

    def wallet(self, text: str) -> str:
        wallet, ours = parse_address(text), self._ours
        is_listed = str(wallet) in self._network.own_addresses
        if is_listed or ours.is_ours(wallet) or wallet in map(ours.tokens_of, ours.treasuries):
            raise ValueError("this address is the facilitator's own")
        if wallet in NEVER_WALLETS or wallet in (ours.usdc, ours.messenger, ours.transmitter):
            raise ValueError("this address is no wallet: USDC sent to it would be lost")
        return str(wallet)

    def mint_target(self, wallet: str) -> MintTarget:
        return MintTarget(recipient=bytes(self._ours.tokens_of(parse_address(wallet))))

    def parse(self, payload: Mapping[str, Any], terms: Terms) -> Offer:
        parsed = exact.parse(payload, terms, self._network, self._ours)
        return Offer(parsed, signature_checked=True, gas_address=str(fee_payer_of(parsed)))

    async def check(self, offer: Offer, terms: Terms) -> Payment:
        if fee_payer_of(offer.payment) not in self._ours.gas:
            raise exact.unknown_fee_payer()
        # Only our fee payer can submit it, so one that is on chain already is never a stranger's.
        simulation, height = await self._node.simulate_with_height(offer.payment.authorization)
        if simulation.err is not None:
            await self._refuse_missing_accounts(offer.payment, simulation)
            raise errors.pull_refusal(simulation)
        return msgspec.structs.replace(offer.payment, anchor=height, checked_at=self._clock())

    async def _refuse_missing_accounts(self, paid: Payment, simulation: Simulation) -> None:
        """Says who lacks a token account, which the Token program's own error does not."""
        wallets = {"payTo": paid.pay_to, "the buyer": paid.payer}
        accounts = await self._fresh_accounts(
            *(self._ours.tokens_of(parse_address(wallet)) for wallet in wallets.values()),
            max_age_seconds=MAX_LAG_SECONDS if simulation.lacks_blockhash else math.inf,
        )
        for (role, wallet), account in zip(wallets.items(), accounts, strict=True):
            if tokens.TokenAccountInfo.of(account) is None:
                detail = f"{role} ({wallet}) has no USDC token account"
                raise Refusal(errors.SIMULATION_FAILED, detail)

    async def room(self, wallet: str) -> int:
        owner = parse_address(wallet)
        accounts = await self._node.accounts([owner, self._ours.tokens_of(owner)])
        self._lacks_account[wallet] = tokens.receiving(owner, *accounts) is None
        return ROOM

    def lacks_account(self, wallet: str) -> bool:
        return self._lacks_account.get(wallet, False)

    async def mint_room(self, wallet: str) -> int:
        owner, programs = parse_address(wallet), self._cctp
        account, held, *switches = await self._fresh_accounts(
            owner, self._ours.tokens_of(owner), programs.transmitter_state, programs.minter_state
        )
        is_paused = cctp.is_paused(*self._present(switches))
        self._lacks_account[wallet] = tokens.receiving(owner, account, held) is None
        if is_paused:
            raise Refusal("paused", f"CCTP is paused on {self._network.id}", can_heal=True)
        return ROOM

    async def burn_terms(self) -> BurnTerms:
        programs, network = self._cctp, self._network.id
        denial, held, *states = await self._fresh_accounts(
            programs.denylist_entry,
            self._ours.treasury_tokens,
            programs.transmitter_state,
            programs.minter_state,
            programs.messenger_state,
            programs.local_token,
        )
        transmitter, minter, messenger, token = self._present(states)
        if (holding := tokens.TokenAccountInfo.of(held)) and holding.frozen:
            detail = f"the treasury's USDC account on {network} is frozen"
            raise TokenBarred("account_blacklisted", detail, can_heal=True)
        if cctp.is_paused(transmitter, minter):
            raise Refusal("contract_paused", f"CCTP is paused on {network}", can_heal=True)
        # Anyone can send the entry's address lamports. Only Circle can give it data.
        if denial is not None and denial.data:
            detail = f"the treasury is on CCTP's denylist on {network}"
            raise Refusal("account_blacklisted", detail, can_heal=True)
        if not (limit := cctp.burn_limit(token)):
            raise Refusal("cctp_refused", f"CCTP's burn limit on {network} is 0", can_heal=True)
        return BurnTerms(limit=limit, min_fee_parts=cctp.min_fee(messenger))

    async def burns_to(self, domain: int) -> bool:
        [remote] = await self._node.accounts([self._cctp.remote_messenger(domain)])
        return remote is not None and remote.owner == self._ours.messenger

    async def _fresh_accounts(
        self, *addresses: Pubkey, max_age_seconds: float = MAX_STATE_AGE_SECONDS
    ) -> list[Account | None]:
        snapshot = await self._node.snapshot(*addresses)
        if (age := self._clock().timestamp() - snapshot.time) > max_age_seconds:
            self._node.rpc.move_on()
            raise Unavailable(f"the node of {self._network.id} has fallen behind by {age:.0f} s")
        return snapshot.accounts

    def _present(self, states: Sequence[Account | None]) -> list[Account]:
        present = [state for state in states if state is not None]
        if len(present) != len(states):
            raise Unavailable(f"the node of {self._network.id} does not show CCTP's accounts")
        return present

    async def funds(self, payer: str, payments: Sequence[Payment] = ()) -> Funds:
        """The payer's funds. If the balance keeps moving, the puller's simulation decides."""
        account = self._ours.tokens_of(parse_address(payer))
        balance, slot = await self._balance(account)
        funds = Funds(balance)
        for _ in range(MAX_FUNDS_READS if payments else 0):
            funds = Funds(balance, await self._spent(payments, slot))
            balance, slot = await self._balance(account)
            if balance == funds.balance:
                break
        return funds

    async def _balance(self, account: Pubkey) -> tuple[int, int]:
        """The newest balance of a token account, and the slot at which it held."""
        snapshot = await self._node.snapshot(account)
        # The payment has passed a simulation, so a backend without the account lags.
        if (holding := tokens.TokenAccountInfo.of(*snapshot.accounts)) is None:
            raise Unavailable(f"the node does not show the token account {account}")
        return holding.amount, snapshot.slot

    async def _spent(self, payments: Sequence[Payment], min_slot: int) -> frozenset[str]:
        """The identities of the payments that have landed or expired."""
        head = await self._node.recent_head()
        # A payment's hash needs the fee payer's key, but a simulation knows its message.
        simulations = await self._node.simulate_each(
            [payment.authorization for payment in payments], max(min_slot, head.absolute_slot)
        )
        return frozenset(
            payment.identity
            for payment, simulation in zip(payments, simulations, strict=True)
            if simulation.err == "AlreadyProcessed"
            or (simulation.lacks_blockhash and not _may_be_too_new(payment, head.block_height))
        )


def _may_be_too_new(payment: Payment, height: int) -> bool:
    """Whether a backend at that height may have yet to learn the payment's blockhash."""
    return not payment.anchor or height < payment.anchor + LATE_BLOCKS
