"""The `Chain` port on EVM: prepares, signs, broadcasts and observes transactions."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Final

from msgspec.structs import replace

from tollway.cache import Shared
from tollway.chains import ports
from tollway.chains.evm import errors
from tollway.chains.evm.addresses import address
from tollway.chains.evm.broadcast import broadcast
from tollway.chains.evm.builder import Draft, TransactionBuilder
from tollway.chains.evm.calls import CHANNEL
from tollway.chains.evm.client import EvmClient
from tollway.chains.evm.gas import PLAIN_SEND
from tollway.chains.evm.multicall import MAX_MEMBERS, Member
from tollway.chains.evm.node import Invocation, Reverted
from tollway.chains.evm.observer import Observer
from tollway.chains.evm.schemes.batch import claim, wire
from tollway.chains.evm.schemes.registry import scheme_of
from tollway.chains.evm.simulator import USUAL_GAS
from tollway.chains.evm.transactions import Unsigned
from tollway.chains.fence import is_fence
from tollway.chains.ports import NeedsUpkeep, Refusal, Unavailable
from tollway.messages.calls import Call, Mint, Payment, Pull, Transfer, Upkeep

# For this long, the gateway's dry run of a plain key's payment stands in for ours.
CHECK_LASTS: Final = timedelta(seconds=2)
# Burns count even an unlimited allowance down. Below this, it is renewed.
LOW_ALLOWANCE: Final = 2**128
# A plain send and its mark, with room for a chain that charges more for calldata.
FENCE_GAS: Final = PLAIN_SEND + 4000


class EvmChain:
    def __init__(self, client: EvmClient, keys: ports.Keys) -> None:
        self._client = client
        self._builder = TransactionBuilder(client, keys)
        self._observer = Observer(client)
        self._approval = Shared(self._approval_if_due)
        self._sends_for_sellers = False

    @property
    def signers(self) -> Sequence[str]:
        return self._builder.addresses

    async def next_block(self) -> None:
        await self._client.heads.next_block(is_urgent=False)

    async def prepare(self, effect_key: str, call: Call) -> Draft:
        client = self._client
        if claim.transaction_of(call):
            raise Refusal(errors.BAD_CALL, "its claim is on chain already", can_heal=True)
        by_treasury = client.calls.needs_treasury(call)
        if not (payers := self._builder.payers(by_treasury)):
            setting = "treasuryKey" if by_treasury else "gasKeys"
            detail = f"{client.network.id} has no {setting} here"
            raise Refusal(errors.NO_KEY, detail, can_heal=True)
        if self._is_awaited(call):
            self._sends_for_sellers = True
            client.heads.hurry()
        invocation = client.calls.invocation(call)
        sender = None
        if isinstance(call, Pull):
            if sender := scheme_of(call.payment).sender:
                if sender not in payers:
                    detail = f"only {sender} may send it, and gasKeys lacks that key here"
                    raise Refusal(errors.NO_KEY, detail, can_heal=True)
                payers = [sender]
            gas = await self._gas_for_pull(call.payment)
        elif is_fence(call):
            gas = FENCE_GAS
        elif isinstance(call, Upkeep) and call.name.startswith(CHANNEL):
            gas = await self._gas_for_channel(invocation, payers[0])
        else:
            gas = await self._gas_for(call, invocation, payers[0])
        await client.gas.require(payers, await client.gas.limit(invocation, gas))
        return Draft(
            call=invocation,
            execution_gas=gas,
            by_treasury=by_treasury,
            is_fence=is_fence(call),
            is_move=client.calls.is_move(call),
            sender=sender,
        )

    @property
    def pulls_per_transaction(self) -> int:
        return min(self._client.network.pulls_per_transaction, MAX_MEMBERS)

    def can_share(self, call: Call) -> bool:
        if self.pulls_per_transaction == 1 or not isinstance(call, Pull):
            return False
        if claim.transaction_of(call):
            return False
        scheme = scheme_of(call.payment)
        # Only the token's own transfer by signature names itself in a log, and takes any sender.
        return (
            scheme.plain and scheme.invocation(usdc := self._client.calls.usdc).to == usdc.address
        )

    async def prepare_shared(self, effect_key: str, call: Call) -> Draft:
        draft = await self.prepare(effect_key, call)
        if not isinstance(call, Pull):
            return draft
        payment, scheme = call.payment, scheme_of(call.payment)
        if draft.execution_gas > scheme.usual_gas:
            return draft
        member = Member(
            payer=scheme.payer, recipient=payment.pay_to, expires_at=scheme.validity.stop
        )
        return replace(draft, member=member)

    async def sign(
        self, drafts: Sequence[Draft], lanes: Mapping[str, ports.SignerState]
    ) -> Sequence[ports.Signed | None]:
        return await self._builder.sign(drafts, lanes)

    async def replace(self, attempt: ports.Attempt) -> ports.Signed | None:
        return await self._builder.replace(attempt)

    async def broadcast(self, transactions: Sequence[ports.Signed]) -> Mapping[str, str]:
        client = self._client
        complaints = await broadcast(client.node, transactions, client.network.mempool)
        if self._sends_for_sellers:
            client.heads.hurry()
        for signed in transactions:
            if signed.raw and (complaint := complaints.get(signed.tx_hash)):
                client.gas.cap.learn(complaint, Unsigned.within(signed.raw).most_cost)
        return complaints

    async def observe(
        self, attempts: Sequence[ports.Attempt]
    ) -> Mapping[str, ports.TransactionStatus]:
        statuses = await self._observer.observe(attempts)
        unanswered = (a for a in attempts if not _is_at_answer_depth(statuses[a.id]))
        if any(self._is_awaited(attempt.call) for attempt in unanswered):
            self._client.heads.hurry()
        return statuses

    async def find(self, call: Call) -> ports.Mined | ports.Void | None:
        return await self._observer.find(call)

    async def due_upkeep(self, burns: Sequence[ports.DeliveredBurn]) -> Sequence[Upkeep]:
        approval = await self._approval.get()
        return [approval] if approval else []

    def _is_awaited(self, call: Call) -> bool:
        """Whether a seller may be waiting for its block, which is then worth more polls."""
        return not (isinstance(call, Mint) or self._client.calls.needs_treasury(call))

    async def _gas_for_pull(self, payment: Payment) -> int:
        client, scheme = self._client, scheme_of(payment)
        is_fresh = payment.checked_at and abs(client.clock() - payment.checked_at) < CHECK_LASTS
        try:
            await client.simulator.check_window(scheme, client.network.block_seconds)
            if scheme.plain and is_fresh:
                return scheme.usual_gas
            return await client.simulator.pull(scheme)
        except Refusal as refusal:
            # A stranger may have made this very pull, so it has not failed until a receipt says so.
            if refusal.code in (scheme.codes.spent, scheme.codes.expired):
                spending = await client.finder.spending(Pull(payment))
                is_spent = spending.is_spent or refusal.code == scheme.codes.spent
                if is_spent and not (spending.receipt or spending.ruled_out_by):
                    raise Unavailable("its authorization is spent, and no node shows how") from None
                if spending.receipt and client.calls.proof(spending.receipt, Pull(payment)):
                    # The sender looks for that receipt next, and may meet a backend that lacks it.
                    raise Refusal(refusal.code, refusal.detail, can_heal=True) from None
            raise

    async def _gas_for_channel(self, call: Invocation, sender: str) -> int:
        client, claims_gas = self._client, wire.usual_gas(call.data)
        try:
            return await client.simulator.gas_for(call, sender, claims_gas, claims_gas)
        except Reverted as error:
            raise wire.refusal(call.data, error.reason) from None

    async def _gas_for(self, call: Call, invocation: Invocation, sender: str) -> int:
        try:
            return await self._client.simulator.gas_for(invocation, sender, USUAL_GAS[type(call)])
        except Reverted as error:
            refusal = errors.of_payout(error.reason)
        if refusal.code == errors.ALLOWANCE and (approval := await self._approval.get()):
            raise NeedsUpkeep(approval)
        if refusal.code == errors.BLACKLISTED and (whom := await self._blacklisted_in(call)):
            detail = f"{refusal.detail} (USDC has blacklisted {whom})"
            raise Refusal(refusal.code, detail, can_heal=True)
        raise refusal

    async def _blacklisted_in(self, call: Call) -> str | None:
        """Asks USDC which of the call's parties it bars, since its revert does not say."""
        client, parties = self._client, {}
        if client.calls.needs_treasury(call):
            parties["the treasury"] = client.accounts.treasury
        if isinstance(call, Transfer | Mint):
            wallet = call.recipient if isinstance(call, Transfer) else call.wallet
            parties[wallet] = address(wallet)
        with suppress(Unavailable):
            for name, account in parties.items():
                if await client.node.view(client.calls.usdc.is_blacklisted(account)):
                    return name
        return None

    async def _approval_if_due(self) -> Upkeep | None:
        client, accounts = self._client, self._client.accounts
        allowance = client.calls.usdc.allowance(accounts.treasury, accounts.messenger)
        if await client.node.view(allowance) >= LOW_ALLOWANCE:
            return None
        # The approval is named by the nonce count, so both must be of one block.
        head = await client.heads.latest()
        if await client.node.view(allowance, head) >= LOW_ALLOWANCE:
            return None
        return client.calls.approval(await client.node.count(accounts.treasury, head))


def _is_at_answer_depth(status: ports.TransactionStatus) -> bool:
    return isinstance(status, ports.Mined) and status.depth >= ports.Depth.ANSWER
