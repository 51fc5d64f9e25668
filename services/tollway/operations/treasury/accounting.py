"""The operator's way out of a halt: each unknown transaction is taken into the journal.

Whatever the transaction paid must leave the journal's debts in the same commit that lifts its halt.
"""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from msgspec.structs import replace

from tollway.chains.ports import Movement, Outflow, Signed
from tollway.clock import Clock
from tollway.config.pricing import route_of, rules_of
from tollway.messages.calls import Call, Proof, Transfer, Upkeep
from tollway.messages.steps import effect_key
from tollway.operations.lookups import find_merchant
from tollway.operations.quotes import price_list
from tollway.operations.treasury import disposal, lost_refunds, matching, recovery
from tollway.operations.treasury.matching import OutflowMatcher, is_burn, outgoing, outgoing_hash
from tollway.operations.treasury.transfers import open_transfer, transfer_for
from tollway.saga.engine import Decision, DecisionInputs
from tollway.saga.merchants import Merchant
from tollway.saga.pooling import Accrual, PoolRoute, takes_dust
from tollway.saga.postings import BookedAs
from tollway.saga.records import Payout, Purpose, Saga, Settlement
from tollway.saga.table import State, Trigger
from tollway.store import (
    halts,
    leaks,
    ledger,
    merchants,
    movements,
    sagas,
    treasuries,
)
from tollway.store.channels import backlogs, channels
from tollway.store.database import Connection
from tollway.store.journal import AdminEntry


class AccountingRefused(Exception):
    """Nothing was changed. The message says why, and what to do instead."""


class Accountant:
    """Books unknown transactions, and returns what each was. Run `catch_up` first."""

    def __init__(self, matcher: OutflowMatcher, signer: str, sender: str, clock: Clock) -> None:
        self._matcher = matcher
        self._database = matcher.database
        self._network = matcher.network
        # The treasury's address, as the sender spells it.
        self._signer = signer
        self._sender = sender
        self._clock = clock

    async def as_saga(self, tx_hash: str, saga_id: str) -> str:
        """Books the transaction as a payout's transfer or burn, or as a settlement's refund."""
        found = await sagas.load(self._database, [saga_id])
        if not found or found[0].network != self._network.id:
            raise AccountingRefused(f"there is no {saga_id} on {self._network.id}")
        if not self._matcher.may_have_sent(found[0]):
            raise AccountingRefused(f"{saga_id} is another treasury's to send")
        step, call = outgoing(found[0])
        if (proof := await self._matcher.prove(tx_hash, call)) is None:
            raise AccountingRefused(
                f"{tx_hash} is not the {step} of {call.amount} that {saga_id} needs"
            )
        meaning = f"the {step} of {saga_id}"
        credited = await self._matcher.credited_to(tx_hash)
        async with self._lifting(tx_hash, meaning) as (connection, outflow):
            if credited and credited.id == saga_id:
                return meaning
            [saga] = await sagas.load(connection, [saga_id], lock=True)
            unstarted = saga.state is State.NEW and not isinstance(saga, Settlement)
            if not (saga.step is step or unstarted or outgoing_hash(saga) == proof.tx_hash):
                advice = f": first run `tollway settlements refund {saga_id}`"
                if outgoing_hash(saga) or not isinstance(saga, Settlement):
                    advice = ""
                raise AccountingRefused(
                    f"{saga_id} is {saga.state}, and waits for no {step}{advice}"
                )
            if await halts.has_lost_member(connection, saga):
                raise AccountingRefused(
                    f"a payment has left {saga_id}, and would be refunded too: "
                    f"use --merchant {saga.merchant_id} --with-unclaimed"
                )
            await self._credit(connection, tx_hash, outflow, saga, proof)
        return meaning

    async def as_merchant(
        self, tx_hash: str, merchant_id: str, *, with_unclaimed: bool, force: bool
    ) -> str:
        """Books the transaction as a payout that the journal lost, which resumes from there."""
        matcher, network = self._matcher, self._network.id
        merchant = await merchants.get(self._database, merchant_id)
        if merchant is None:
            raise AccountingRefused(f"there is no merchant {merchant_id}")
        if (proof := await matcher.paid(tx_hash, merchant)) is None:
            raise AccountingRefused(
                f"{tx_hash} does not pay {merchant.wallet} on {merchant.network}"
            )
        await self._refuse_matches(tx_hash)
        await self._refuse_uncredited(tx_hash, merchant_id, force=force)
        earlier = await self._earlier_to_same_recipient(tx_hash)
        refund = None if force else await self._possible_refund(tx_hash, merchant_id)
        prices = replace(await price_list(self._database, matcher.settings), rates={})
        route = prices.route(network, merchant.network, merchant)

        meaning = f"a payout to {merchant_id}"
        async with self._lifting(tx_hash, meaning) as (connection, outflow):
            await merchants.get(connection, merchant_id, lock=True)
            if pulling := await halts.being_pulled(connection, merchant_id, network):
                raise AccountingRefused(
                    f"{pulling} may be part of it: wait until its pull has ended"
                )
            await self._void_payouts(connection, merchant, tx_hash)
            reserved = await lost_refunds.gather(connection, merchant, network, None, self._clock())
            deposits = (await movements.unowed_funds(connection, network)).deposits
            if most_fee := prices.most_payout_fee(network, merchant):
                owed = await halts.lock_accruals(connection, merchant.id, network, unclaimed=False)
                if takes_dust(merchant, owed):
                    route = recovery.with_fee_then(route, owed, outflow.amount, most_fee)
            members = await self._members(
                connection, merchant, route, outflow.amount, deposits, with_unclaimed, force
            )
            if members and earlier:
                raise AccountingRefused(
                    f"batches take the oldest payments: account for {earlier} first"
                )
            if (lost := recovery.lost_part(members, outflow.amount)) and refund:
                raise AccountingRefused(
                    f"{refund} pays one of its buyers, and a refund makes a payout smaller: "
                    "account for that first, or use --force"
                )
            # It may have paid the reserve out, which must then not be paid again.
            if rest := lost - (from_reserve := min(lost, reserved)):
                await self._charge_lost(
                    connection, tx_hash, outflow, rest, merchant_id, force=force
                )
            batch = recovery.rebuild_payout(
                merchant,
                network,
                route,
                members,
                amount=outflow.amount,
                tx_hash=tx_hash,
                sequence=await halts.next_sequence(connection, merchant_id, network),
                now=self._clock(),
            )
            await halts.stop_timers(connection, [member.settlement_id for member in members])
            payout = await lost_refunds.store(connection, batch, from_reserve, self._clock())
            await self._credit(connection, tx_hash, outflow, payout, proof)
        found = f"{meaning}: {payout.id}, with {len(members)} known payments and {lost} more"
        return found + f", {from_reserve} of it from its reserve" * bool(from_reserve)

    async def as_part(self, tx_hash: str, settlement_id: str, *, force: bool) -> str:
        """Books the transaction as a refund that the journal lost, or has not funded yet."""
        network, now = self._network.id, self._clock()
        match await sagas.load(self._database, [settlement_id]):
            case [Settlement() as found] if found.network == network:
                amount = (await self._matcher.outflow(tx_hash)).amount
            case _:
                raise AccountingRefused(f"there is no {settlement_id} on {network}")
        call = Transfer(recipient=found.payment.payer, amount=amount)
        if not amount or (proof := await self._matcher.prove(tx_hash, call)) is None:
            raise AccountingRefused(f"{tx_hash} is not one transfer to {call.recipient}")
        await self._refuse_matches(tx_hash)
        await self._refuse_uncredited(tx_hash, found.merchant_id, force=force)

        meaning = f"a refund of {amount} of {settlement_id}"
        async with self._lifting(tx_hash, meaning) as (connection, outflow):
            merchant = await find_merchant(connection, found.merchant_id, lock=True)
            if pulling := await halts.being_pulled(connection, merchant.id, network):
                raise AccountingRefused(f"{pulling} may have paid for it: wait until its pull ends")
            inputs = DecisionInputs(now=now, rules=rules_of(self._matcher.settings))
            target = await lost_refunds.as_sold(connection, found.id, inputs, self._sender)
            request = await lost_refunds.request(
                connection, target, amount, tx_hash, self._sender, now
            )
            if isinstance(request, str):
                raise AccountingRefused(request)
            covered = await lost_refunds.gather(connection, merchant, network, request, now)
            if covered < amount:
                await self._void_payouts(connection, merchant, tx_hash)
                covered = await lost_refunds.gather(connection, merchant, network, request, now)
            if lost := max(amount - covered, 0):
                # Those that are left are held, or about to be refunded whole.
                left = await halts.lock_accruals(connection, merchant.id, network, unclaimed=False)
                if (unused := [each.settlement_id for each in left if each.net > 0]) and not force:
                    raise AccountingRefused(
                        f"{unused[0]} may have paid for it: release it first, or use --force"
                    )
                await self._charge_lost(
                    connection, tx_hash, outflow, lost, merchant.id, force=force
                )
            route = route_of(self._matcher.settings, network, network, {})
            transfer = await lost_refunds.open_transfer(connection, request, lost, route, now)
            await self._credit(connection, tx_hash, outflow, transfer, proof)
        return f"{meaning}: {transfer.id}, with {lost} from payments that the journal lacks"

    async def as_withdrawal(self, tx_hash: str) -> str:
        """Books the transaction as a withdrawal of fees, so that they cannot be taken again."""
        outflow = await self._matcher.outflow(tx_hash)
        call = Transfer(recipient=outflow.recipient, amount=outflow.amount)
        if is_burn(outflow) or not call.amount:
            raise AccountingRefused(f"{tx_hash} is no transfer of USDC")
        if (proof := await self._matcher.prove(tx_hash, call)) is None:
            raise AccountingRefused(f"{tx_hash} is not one transfer to one wallet")
        await self._refuse_matches(tx_hash)
        meaning = "a withdrawal of fees"
        async with self._lifting(tx_hash, meaning) as (connection, outflow):
            await self._refuse_alike(connection, outflow)
            count, _ = await ledger.withdrawals(connection, self._network.id)
            payout = recovery.withdrawal(self._network, call, count + 1, self._clock())
            await sagas.insert(connection, Payout, [payout])
            await self._credit(connection, tx_hash, outflow, payout, proof)
        return f"{meaning}: {payout.id}"

    async def as_return(self, tx_hash: str, reference: str) -> str:
        """Books the transaction as a deposit's return, so that it cannot be disposed of again."""
        outflow, network = await self._matcher.outflow(tx_hash), self._network
        deposit = await disposal.find(self._database, [network.id], reference)
        call = Transfer(recipient=outflow.recipient, amount=deposit.amount)
        if is_burn(outflow) or (proof := await self._matcher.prove(tx_hash, call)) is None:
            raise AccountingRefused(f"{tx_hash} is not one transfer of {deposit.amount}")
        await self._refuse_matches(tx_hash)
        meaning = f"the return of the deposit {deposit.event_id}"
        async with self._lifting(tx_hash, meaning) as (connection, outflow):
            await self._refuse_alike(connection, outflow)
            await disposal.take(connection, deposit, None, force=True)
            payout = await disposal.open_return(
                connection, network, deposit, call.recipient, self._clock()
            )
            await self._credit(connection, tx_hash, outflow, payout, proof)
        return f"{meaning}: {payout.id}"

    async def as_move(self, tx_hash: str) -> str:
        """Books the transaction as a move to another of the network's treasuries."""
        matcher, network = self._matcher, self._network
        if (recipient := await matcher.successor_paid(tx_hash)) is None:
            raise AccountingRefused(f"{tx_hash} pays none of the treasuries in the settings")
        call = Transfer(recipient=recipient, amount=(await matcher.outflow(tx_hash)).amount)
        if (proof := await matcher.prove(tx_hash, call)) is None:
            raise AccountingRefused(f"{tx_hash} is not one transfer to one treasury")
        await self._refuse_matches(tx_hash)
        row = (await treasuries.roster(self._database, network)).find(recipient)
        if row is None or not await movements.has_event(self._database, row, proof.event_id):
            raise AccountingRefused(
                f"the books of {recipient} do not show it: try again. If they were opened after "
                "it, this backup is too old to know what that treasury has paid"
            )
        meaning = f"a move to {recipient}"
        async with self._lifting(tx_hash, meaning) as (connection, outflow):
            move = transfer_for(
                Purpose.MOVE, network, call, self._clock(), treasury=network.treasury, cause=tx_hash
            )
            await open_transfer(connection, move, self._sender)
            await self._credit(connection, tx_hash, outflow, move, proof)
        return f"{meaning}: {move.id}"

    async def as_operator(self, tx_hash: str, *, force: bool) -> str:
        """Books the transaction as the operator's own, which paid nothing that is owed."""
        network, amount = self._network.id, (await self._matcher.outflow(tx_hash)).amount
        if amount:
            await self._refuse_matches(tx_hash, only_certain=force)
        meaning = "the operator's" if amount else "a transaction that moved no USDC"
        async with self._lifting(tx_hash, meaning) as (connection, outflow):
            deposits = (await movements.unowed_funds(connection, network)).deposits
            if amount and not force:
                await self._refuse_risks(connection, outflow, deposits)
            for movement in await self._movements(connection, tx_hash, outflow):
                stray = recovery.charge_outflow(network, movement, -movement.amount, deposits)
                await movements.charge(connection, self._network, stray)
                deposits -= stray.from_deposits
            key = f"operator:{network}:{tx_hash}"
            await self._adopt(connection, tx_hash, outflow, key, Upkeep(name="operator"))
        return f"{meaning}. Tollway will not mint this burn" if is_burn(outflow) else meaning

    async def as_theft(self, tx_hash: str, *, force: bool) -> str:
        """Books a leaked treasury's transaction as the operator's loss."""
        network, amount = self._network.id, (await self._matcher.outflow(tx_hash)).amount
        if amount:
            await self._refuse_matches(tx_hash)
            # A thief can send a successor dust, and itself the rest, in one transaction.
            successor = await self._matcher.successor_paid(tx_hash)
            if successor and await self._matcher.prove(
                tx_hash, Transfer(recipient=successor, amount=amount)
            ):
                raise AccountingRefused(
                    f"it paid {successor}: use `tollway treasury account --move`"
                )
        async with self._lifting(tx_hash, leaks.THEFT) as (connection, outflow):
            if (
                amount
                and not force
                and (debt := await leaks.debt_like(connection, network, outflow))
            ):
                raise AccountingRefused(
                    f"it may be our own payment of {debt}, which a restore forgot: use "
                    "`tollway treasury account`, or --force if it is not"
                )
            for movement in await self._movements(connection, tx_hash, outflow):
                # Not to the deposits, which are other people's too.
                stray = recovery.charge_outflow(network, movement, -movement.amount, deposits=0)
                await movements.charge(
                    connection, self._network, replace(stray, booked_as=BookedAs.STOLEN)
                )
            key = f"theft:{network}:{tx_hash}"
            await self._adopt(connection, tx_hash, outflow, key, Upkeep(name="theft"))
        return f"{leaks.THEFT} of {amount}"

    @asynccontextmanager
    async def _lifting(
        self, tx_hash: str, meaning: str
    ) -> AsyncIterator[tuple[Connection, Outflow]]:
        outflow, network = await self._matcher.outflow(tx_hash), self._network.id
        async with movements.booking(self._database) as connection:
            if not await halts.lift(connection, network, tx_hash, self._sender, meaning):
                raise AccountingRefused(f"{tx_hash} is already accounted for")
            yield connection, outflow
            await self._journal(connection, network, tx_hash, meaning)

    async def _credit(
        self, connection: Connection, tx_hash: str, outflow: Outflow, saga: Saga, proof: Proof
    ) -> None:
        """Stores the transaction as the saga's proof, so that the burner signs nothing for it."""
        step, call = outgoing(saga)
        key = effect_key(saga.id, step)
        if rival := await halts.rival(connection, key, outflow.slot):
            raise AccountingRefused(
                f"the {step} of {saga.id} is {rival}, which has landed or still can"
            )
        await self._adopt(connection, tx_hash, outflow, key, call, proof)
        await self._journal(connection, saga.id, tx_hash, f"its {step} was found on chain")

    async def _adopt(
        self,
        connection: Connection,
        tx_hash: str,
        outflow: Outflow,
        key: str,
        call: Call,
        proof: Proof | None = None,
    ) -> None:
        signed = Signed(tx_hash=tx_hash, raw=b"", signer=self._signer, slot=outflow.slot)
        adoption = halts.UnjournaledTransaction(
            key=key, call=call, signed=signed, proof=proof, tag=self._matcher.tag
        )
        if not await halts.adopt(
            self._database, connection, self._network, adoption, self._clock()
        ):
            raise AccountingRefused(f"{tx_hash} already proves another effect")

    async def _journal(self, connection: Connection, id: str, tx_hash: str, detail: str) -> None:
        entry = AdminEntry(
            saga_id=id,
            at=self._clock(),
            event="accounted",
            detail=detail,
            tx_hash=tx_hash,
            sender=self._sender,
            before={"accountedAs": None},
            after={"accountedAs": detail},
        )
        await sagas.write_journal(connection, [entry])

    async def _movements(
        self, connection: Connection, tx_hash: str, outflow: Outflow
    ) -> Sequence[Movement]:
        found = await movements.outflows_in(
            connection, self._network.id, tx_hash, self._matcher.tag
        )
        if sum(movement.amount for movement in found) != -outflow.amount:
            raise AccountingRefused(f"the node's history does not show {tx_hash} yet: try again")
        return found

    async def _charge_lost(
        self,
        connection: Connection,
        tx_hash: str,
        outflow: Outflow,
        lost: int,
        merchant_id: str,
        *,
        force: bool,
    ) -> None:
        """Credits a merchant with what the outflow took from payments that the journal lost."""
        [movement] = await self._movements(connection, tx_hash, outflow)
        deposits = (await movements.unowed_funds(connection, self._network.id)).deposits
        if lost > deposits and not force:
            raise AccountingRefused(_uncovered(lost, deposits))
        stray = recovery.charge_outflow(self._network.id, movement, lost, deposits, merchant_id)
        await movements.charge(connection, self._network, stray)

    async def _possible_refund(self, tx_hash: str, merchant_id: str) -> str | None:
        """Returns another unknown transaction that could be a lost refund of the merchant's."""
        row = (await treasuries.roster(self._database, self._network)).tagged(self._matcher.tag)
        for other in row.unknown if row else ():
            outflow = await self._matcher.outflow(other)
            if other == tx_hash or not outflow.amount or await self._matcher.matches(other):
                continue
            if await halts.partly_refunded(
                self._database, self._network.id, outflow, 1, merchant_id
            ):
                return other
        return None

    async def _refuse_matches(self, tx_hash: str, *, only_certain: bool = False) -> None:
        for match in await self._matcher.matches(tx_hash):
            if match.certain or not only_certain:
                raise AccountingRefused(
                    f"{tx_hash} matches {match.id}, which would then be paid twice: "
                    f"use --{match.kind} {match.id}"
                )

    async def _refuse_uncredited(self, tx_hash: str, merchant_id: str, *, force: bool) -> None:
        """A claim that a restore forgot is credited anew from the chain, and so paid again."""
        network = self._network.id
        if not force and (
            ids := await backlogs.behind(self._database, merchant_id, network, tx_hash)
        ):
            await channels.hurry(self._database, network, ids, self._clock())
            raise AccountingRefused(
                f"it may have paid a claim on {ids[0]} that is not credited yet: try again once "
                "a puller has read that channel, or use --force"
            )

    async def _refuse_alike(self, connection: Connection, outflow: Outflow) -> bool:
        """Refuses an outflow that could be a debt's money. Returns whether there is any debt."""
        debts = await halts.debts(connection, self._network.id, outflow, matching.MAX_NAMED)
        if alike := [f"{debt.id} ({debt.state}, {debt.amount})" for debt in debts if debt.alike]:
            raise AccountingRefused(
                f"it could be the same money as {', '.join(alike)}, which would then be paid "
                "twice: use --merchant, --refund or --part-of, or --operator --force if it is not"
            )
        return bool(debts)

    async def _refuse_risks(self, connection: Connection, outflow: Outflow, deposits: int) -> None:
        has_debts = await self._refuse_alike(connection, outflow)
        if is_burn(outflow):
            raise AccountingRefused(
                "it is a burn, and nothing would mint it: use --merchant, or --force if it was "
                "minted or you will mint it yourself"
            )
        if has_debts and outflow.amount > deposits:
            raise AccountingRefused(_uncovered(outflow.amount, deposits))

    async def _earlier_to_same_recipient(self, tx_hash: str) -> str | None:
        recipient = (await self._matcher.outflow(tx_hash)).recipient
        row = (await treasuries.roster(self._database, self._network)).tagged(self._matcher.tag)
        for other in row.unknown if row else ():
            if other == tx_hash:
                break
            if (await self._matcher.outflow(other)).recipient == recipient:
                return other
        return None

    async def _void_payouts(self, connection: Connection, merchant: Merchant, tx_hash: str) -> None:
        """Voids the merchant's unsent payouts. Members that were not paid form new ones."""
        payouts = await halts.lock_unsent_payouts(connection, merchant.id, self._network.id)
        signed = await sagas.signed(connection, payouts)
        for payout in (each for each in payouts if each.id in signed):
            key = effect_key(payout.id, outgoing(payout)[0])
            is_live = await halts.rival(connection, key, None)
            # A halted one that has lost a member keeps the rest for a `--merchant` of its own.
            if is_live or not await halts.has_lost_member(connection, payout):
                raise AccountingRefused(
                    f"a transaction of {payout.id} can still land: wait until it ends"
                )
        payouts = [each for each in payouts if each.id not in signed]
        inputs = DecisionInputs(now=self._clock(), rules=rules_of(self._matcher.settings))
        for payout in payouts:
            decision = Decision(payout, inputs)
            decision.fire(Trigger.VOID, f"{tx_hash} may have paid its members", sender=self._sender)
            await sagas.update(connection, [decision])
            await sagas.write_journal(connection, decision.entries)
        voided = [payout.id for payout in payouts]
        await halts.release_at_once(connection, merchant.id, self._network.id, voided)

    async def _members(
        self,
        connection: Connection,
        merchant: Merchant,
        route: PoolRoute,
        amount: int,
        deposits: int,
        with_unclaimed: bool,
        force: bool,
    ) -> list[Accrual]:
        network = self._network.id
        # In the order that a settlement goes through them, so that none slips between the two.
        unclaimed = await halts.lock_accruals(connection, merchant.id, network, unclaimed=True)
        claimed = await halts.lock_accruals(connection, merchant.id, network, unclaimed=False)
        members = recovery.paid_accruals(merchant, claimed, amount, route, deposits)
        with_them = recovery.paid_accruals(merchant, claimed + unclaimed, amount, route, deposits)
        if with_unclaimed:
            return with_them
        if (doubtful := set(unclaimed).intersection(with_them)) and not force:
            first = min(accrual.settlement_id for accrual in doubtful)
            raise AccountingRefused(
                f"{first} is unclaimed or due a refund, but this "
                "may have paid it out: use --with-unclaimed if it did, or --force"
            )
        return members


def _uncovered(amount: int, deposits: int) -> str:
    return (
        f"{amount} of it is explained by no payment, and unattributed deposits are {deposits}, so "
        "it may be money that the journal would send again: use --force if it was your own"
    )
