"""Verifies vouchers, and has deposits, claims, refunds and sweeps sent."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial

from msgspec import Struct
from msgspec.structs import replace
from opentelemetry import trace

from tollway.chains.channel_ports import (
    SCHEME,
    ChannelContract,
    ChannelRequest,
    RefundRequest,
    SweepRequest,
    VoucherRequest,
    reason,
)
from tollway.chains.ports import Offer, Refusal, Terms
from tollway.clock import Clock
from tollway.gateway.channels import rules
from tollway.gateway.channels.claims import Claims
from tollway.gateway.channels.lookups import Lookups
from tollway.gateway.channels.outcomes import Outcomes
from tollway.gateway.channels.owners import Owners
from tollway.gateway.channels.sales import Sales
from tollway.gateway.settle.own_faults import OwnFaults
from tollway.gateway.settle.payments import Payments
from tollway.loops import Batcher, Outage
from tollway.messages.calls import Payment
from tollway.runtime.telemetry import traceparent_of
from tollway.saga.channels.calls import (
    ChannelCall,
    ChannelRefund,
    Claim,
    ClaimRow,
    Deposit,
    Sweep,
    Task,
    call_id,
    new_call,
)
from tollway.saga.channels.contract import ChannelState
from tollway.saga.channels.records import Channel
from tollway.saga.merchants import Merchant
from tollway.store.channels import calls, channels
from tollway.store.channels.calls import Telling
from tollway.store.database import Database
from tollway.store.rosters import listed_as


class Presented(Struct, frozen=True, kw_only=True):
    """A well-formed request, not yet checked on its chain, and the merchant that sent it."""

    request: ChannelRequest
    terms: Terms
    network: str
    merchant: Merchant


class Done(Struct, frozen=True, kw_only=True):
    """What a seller is told of a success."""

    # None where there was nothing to do.
    call: ChannelCall | None = None
    amount: int | None = None
    # Afterwards, by channel.
    states: Mapping[str, ChannelState] = {}
    # By channel: how much of a claim its buyer had withdrawn.
    lost: Mapping[str, int] = {}


class ChannelRequests:
    def __init__(
        self,
        database: Database,
        contracts: Mapping[str, ChannelContract],
        payments: Payments,
        sales: Sales,
        outcomes: Outcomes,
        own_faults: OwnFaults,
        clock: Clock,
    ) -> None:
        self.contracts = contracts
        self.outcomes = outcomes
        self.owners = Owners(database, contracts, payments.addresses, clock)
        self._database = database
        self._payments = payments
        self._sales = sales
        self._own_faults = own_faults
        self._clock = clock
        self._lookups = Lookups(database, contracts, self.owners, clock)
        self._claims = Claims(self._lookups, self.owners, outcomes)
        self._tell = Batcher(partial(calls.tell, database))

    async def verify(self, asked: Presented) -> Channel:
        """Returns the channel, in its state without any deposit that is yet to be made."""
        with self._own_faults.named(asked.network, asked.merchant.network):
            return await self._verify(asked)

    async def _verify(self, asked: Presented) -> Channel:
        await self._payments.limiter.meter(asked.merchant.id)
        match request := asked.request:
            case VoucherRequest(deposit=Offer() as deposit):
                earlier = await self.outcomes.standing(self._deposit_id(request, deposit.payment))
                if earlier and earlier.told:
                    raise _duplicate()
                channel, _ = await self._check_sale(asked, request)
            case VoucherRequest():
                channel, _ = await self._check_sale(asked, request)
                await self.owners.store(channel)
            case RefundRequest(row=row):
                channel, _ = await self._look(asked, row)
                rules.check_refund_voucher(row, channel.state)
                await self._sales.check_parties(channel, asked.merchant)
                # A stock seller works the refund out from this balance.
                state = self._for_seller(row, channel.state, channel.state.balance)
                return replace(channel, state=state)
            case _:
                raise Refusal(reason("payload_type"), "a claim or a sweep goes to /settle alone")
        return replace(channel, state=self._for_seller(request.row, channel.state, channel.charged))

    async def settle(self, asked: Presented, caller: str, is_connected: Callable[[], bool]) -> Done:
        """Returns at `answerDepth`. A repeat finds the same call, so a timeout loses nothing."""
        match request := asked.request:
            case VoucherRequest(deposit=Offer() as deposit):
                return await self._deposit(asked, request, deposit, caller, is_connected)
            case Claim():
                return await self._claim(asked, request)
            case RefundRequest(refund=ChannelRefund() as refund):
                return await self._refund(asked, request.row, refund)
            case SweepRequest(receiver):
                return await self._sweep(asked, receiver)
            case RefundRequest():
                raise Refusal(reason("refund_payload"), "expected an amount and a refundNonce")
        raise Refusal(reason("payload_type"), "its seller keeps a voucher, and later claims it")

    async def give_back(self, call: ChannelCall, caller: str) -> None:
        """Frees a deposit's success, of which no byte was written."""
        with suppress(Outage):
            await calls.give_success_back(self._database, call.id, caller)

    async def _deposit(
        self,
        asked: Presented,
        request: VoucherRequest,
        deposit: Offer,
        caller: str,
        is_connected: Callable[[], bool],
    ) -> Done:
        row, contract = request.row, self.contracts[asked.network]
        if call := await self._repeated(asked, self._deposit_id(request, deposit.payment)):
            await contract.check_voucher(row)
            call = await self.outcomes.of(call)
        else:
            await self._admit(asked)
            channel, payment = await self._check_sale(asked, request, is_served=True)
            # Its voucher counts only once the seller is told, since only then does it serve.
            await self.owners.store(replace(channel, voucher=None, charged=0))
            task = Deposit(channel_id=row.channel_id, payment=payment or deposit.payment)
            call = await self.outcomes.of(self._call(asked, task), is_new=True)
        state = await self._state_after(call, row)
        rules.check_covered(row, state.balance)
        if not is_connected():
            raise TimeoutError
        telling = asyncio.ensure_future(self._tell(Telling(call.id, caller, row)))
        try:
            is_told = await asyncio.shield(telling)
        except (Outage, asyncio.CancelledError):
            # It may commit all the same.
            await asyncio.wait([telling])
            await self.give_back(call, caller)
            raise
        if not is_told:
            raise _duplicate()
        return Done(call=call, amount=deposit.payment.amount, states={row.channel_id: state})

    async def _claim(self, asked: Presented, claim: Claim) -> Done:
        await self._admit(asked)
        call, lost = await self._claims.send(
            asked.merchant, asked.network, claim, _traceparent(), partial(self._call, asked)
        )
        return Done(call=call, lost=lost)

    async def _refund(self, asked: Presented, row: ClaimRow, refund: ChannelRefund) -> Done:
        if call := await self._repeated(asked, call_id(asked.network, refund)):
            if not (isinstance(first := call.task, ChannelRefund) and rules.repeats(refund, first)):
                raise Refusal("payment_conflict", "another refund has used this refundNonce")
            refund, call = first, await self.outcomes.of(call)
        else:
            await self._admit(asked)
            channel, height = await self._look(asked, next(iter(refund.claim.rows), row))
            await self._sales.check_refund(channel, asked.merchant)
            if not refund.signature:
                await self.owners.check_signer(channel, "refundAuthorizerSignature")
            if refund.claim.rows and not refund.claim.signature:
                await self.owners.check_signer(channel, "claimAuthorizerSignature")
            state = channel.state
            if any(each.total > state.claimed for each in refund.claim.rows):
                await self.owners.check_credited(channel)
                # A withdrawal that ends first must leave enough for this claim.
                state = self._for_seller(row, state, state.balance)
            refund = rules.fitted(refund, state)
            rules.check_worth_gas(refund, channel)
            await self.owners.store(replace(channel, traceparent=_traceparent()))
            call = await self.outcomes.of(self._call(asked, refund, height), is_new=True)
        state = await self._state_after(call, row)
        return Done(call=call, amount=refund.amount, states={row.channel_id: state})

    async def _sweep(self, asked: Presented, receiver: str) -> Done:
        await self._admit(asked)
        merchant, network = asked.merchant, asked.network
        standing = await self._payments.addresses.recent(network)
        is_shared = bool(listed_as(standing.network, receiver))
        if not (is_shared or await channels.pays(self._database, merchant.id, network, receiver)):
            detail = f"none of this merchant's channels pays {receiver}"
            raise Refusal(reason("receiver_mismatch"), detail)
        height = await calls.newest_height(self._database, merchant.id, network, self._clock())
        due = await self._lookups.states[network].receivable(receiver, height)
        # A stock seller would ask again for ever, and anyone may have swept before it.
        if due.claimed == due.swept:
            return Done(amount=0)
        sweep = Sweep(receiver=receiver, until=due.claimed)
        call = await self.outcomes.of(self._call(asked, sweep, due.height), is_new=True)
        # A treasury's sweep has other merchants' money in it.
        return Done(call=call, amount=None if is_shared else due.claimed - due.swept)

    async def _check_sale(
        self, asked: Presented, request: VoucherRequest, *, is_served: bool = False
    ) -> tuple[Channel, Payment | None]:
        """Returns the channel, and its checked deposit unless it has none or that is spent."""
        contract, row, offer = self.contracts[asked.network], request.row, request.deposit
        await self._payments.kinds.require(asked.network, SCHEME)
        channel, _ = await self._look(asked, row)
        payment = await contract.check_deposit(offer, asked.terms) if offer else None
        arriving = payment.amount if payment else 0
        if offer and not payment:
            # Someone else has submitted it, perhaps since the channel was read.
            channel, _ = await self._look(asked, row)
        # After the handler, a spent deposit counts until the chain shows that it came to nothing.
        expected = offer.payment.amount if offer and is_served else arriving
        try:
            rules.check_sale(row, channel.state, self._clock().timestamp(), expected)
        except Refusal:
            if not offer and channel.state.withdrawal_started:
                await self._keep_for_earlier_sales(channel, row, asked.terms.amount)
            raise
        await self.owners.check_claimable(channel)
        await self._sales.check(channel, asked.merchant, asked.terms.amount, arriving)
        return channel, payment

    async def _keep_for_earlier_sales(self, channel: Channel, row: ClaimRow, price: int) -> None:
        """This request is not served, but its voucher pays for those before it."""
        known = (await channels.find(self._database, [channel.id])).get(channel.id)
        if not (known and known.voucher and known.voucher.ceiling >= row.total):
            charged = max(row.total - price, known.charged if known else 0)
            await self.owners.store(replace(channel, charged=charged))

    async def _look(self, asked: Presented, row: ClaimRow) -> tuple[Channel, int]:
        return await self._lookups.channel(asked.merchant, asked.network, row)

    async def _state_after(self, call: ChannelCall, row: ClaimRow) -> ChannelState:
        reading = await self._lookups.states[call.network].reportable(row.channel_id, call.height)
        return self._for_seller(row, reading.states[row.channel_id], row.total)

    def _for_seller(self, row: ClaimRow, state: ChannelState, keep: int) -> ChannelState:
        return rules.for_seller(row.config, state, self._clock().timestamp(), keep)

    async def _repeated(self, asked: Presented, id: str) -> ChannelCall | None:
        call = await self.outcomes.standing(id)
        if call and call.merchant_id != asked.merchant.id:
            raise Refusal("merchant_mismatch", "the channel is another merchant's")
        return call

    async def _admit(self, asked: Presented) -> None:
        await self._payments.limiter.meter(asked.merchant.id)
        await self.outcomes.check_room(asked.merchant.id, asked.network)

    def _call(self, asked: Presented, task: Task, height: int = 0) -> ChannelCall:
        call = new_call(asked.network, asked.merchant.id, task, self._clock(), _traceparent())
        return replace(call, height=height)

    def _deposit_id(self, request: VoucherRequest, payment: Payment) -> str:
        return call_id(payment.network, Deposit(channel_id=request.row.channel_id, payment=payment))


def _traceparent() -> str:
    return traceparent_of(trace.get_current_span())


def _duplicate() -> Refusal:
    return Refusal("duplicate_settlement", "its success was already handed out")
