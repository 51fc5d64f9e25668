"""Reads a case from the database, and gives operators' views their explanation."""

from msgspec.structs import asdict, replace

from tollway.clock import Clock
from tollway.config.settings import Settings
from tollway.operations.controls import pause_kind
from tollway.operations.errors import not_found
from tollway.operations.explanations.case import Case
from tollway.operations.explanations.explanation import Explanation, explain
from tollway.operations.hold_views import Held
from tollway.operations.holds import Holds
from tollway.operations.next_payouts import NextPayout, next_payouts
from tollway.operations.payouts import Payouts, PayoutView
from tollway.operations.refunds import Refunds, RefundView
from tollway.operations.settlements import Settlements
from tollway.operations.views import SettlementView
from tollway.saga.records import Payout, Purpose, Settlement, is_payout_id, is_refund_id
from tollway.saga.table import State
from tollway.store import (
    case_facts,
    controls,
    merchants,
    payouts,
    refunds,
    sagas,
    search,
    treasuries,
)
from tollway.store.channels import sweeps
from tollway.store.controls import Bar
from tollway.store.database import Database


class ExplainedSettlement(SettlementView, kw_only=True):
    explanation: Explanation


class ExplainedPayout(PayoutView, kw_only=True):
    explanation: Explanation


class ExplainedRefund(RefundView, kw_only=True):
    explanation: Explanation


class Cases:
    """For operators only, since a case names holds and pauses. Raises `ApiError`."""

    def __init__(self, settings: Settings, database: Database, clock: Clock) -> None:
        self._settings = settings
        self._database = database
        self._clock = clock
        self._holds = Holds(settings, database, clock)
        self._settlements = Settlements(settings, database, clock)

    async def find(self, reference: str) -> Case:
        """Takes the id of a settlement, a payout or a refund, or a settlement's hash."""
        id = search.canonical_reference(reference)
        if is_refund_id(id):
            return await self._completed(await self._refund(id))
        if is_payout_id(id):
            return await self._completed(await self._payout(id))
        return await self._completed(await self._settlement(reference))

    async def show_settlement(self, reference: str) -> ExplainedSettlement:
        view = await self._settlements.show(reference)
        case = await self.find(view.settlement_id)
        view.held = case.held
        return ExplainedSettlement(**asdict(view), explanation=explain(case))

    async def show_payout(self, id: str) -> ExplainedPayout:
        view = await Payouts(self._settings, self._database, self._clock).show(id)
        case = await self.find(view.payout_id)
        view.held = case.held
        return ExplainedPayout(**asdict(view), explanation=explain(case))

    async def show_refund(self, id: str) -> ExplainedRefund:
        view = await Refunds(self._settings, self._database, self._clock).show(id)
        return ExplainedRefund(**asdict(view), explanation=explain(await self.find(view.refund_id)))

    async def _settlement(self, reference: str) -> Case:
        found = await self._settlements.locate(reference)
        tally = await refunds.tally(self._database, found.settlement.id)
        return Case(
            settlement=found.settlement,
            payout=found.payout,
            refunded=tally.amount,
            open_refunds=tally.unfinished,
            reply_in_doubt=found.reply_in_doubt,
            channel_id=found.channel_id,
        )

    async def _payout(self, id: str) -> Case:
        if not id.isprintable() or (payout := await payouts.get(self._database, id)) is None:
            raise not_found("payout")
        is_void = payout.state is State.VOIDED
        former_members = await case_facts.former_members(self._database, id) if is_void else []
        return Case(payout=payout, former_members=former_members)

    async def _refund(self, id: str) -> Case:
        if not (found := id.isprintable() and await refunds.load(self._database, [id])):
            raise not_found("refund")
        refund = found[0].refund
        loaded = await sagas.load(self._database, [refund.settlement_id])
        payment = next((saga for saga in loaded if isinstance(saga, Settlement)), None)
        return Case(refund=refund, payout=found[0].transfer, payment=payment)

    async def _completed(self, case: Case) -> Case:
        database, subject, active = self._database, case.subject, case.active
        settlement, payout = case.settlement, case.payout
        case = replace(
            case,
            merchant=await merchants.get(database, subject.merchant_id or ""),
            journal=await search.journal(database, subject.id),
            related=await case_facts.related_rows(
                database,
                settlement.id if settlement else None,
                payout.id if payout else None,
                settlement.pull_tx if settlement else None,
            ),
            signed=bool(active and active.step and await case_facts.is_signed(database, active)),
            held=await self._held(case),
            pauses=await self._pauses(case),
            network_names={id: network.name for id, network in self._settings.networks.items()},
        )
        if not case.is_in_treasury:
            return case
        return replace(
            case,
            treasury=await self._treasury_state(case),
            is_unswept=(await sweeps.waiting(database, [(active or subject).id]))[0],
            next_payout=await self._next_payout(case),
        )

    async def _held(self, case: Case) -> Held | None:
        id = case.subject.id
        if case.refund:
            return (await self._holds.of_refunds([case.refund])).get(id)
        return (await self._holds.of_sagas({id: (case.payout or case.subject).id})).get(id)

    async def _pauses(self, case: Case) -> list[Bar]:
        subject = case.subject
        if subject.merchant_id is None:
            return []
        to = subject.seller_network if isinstance(subject, Settlement | Payout) else subject.network
        names = dict.fromkeys((subject.merchant_id, subject.network, to))
        found = [await controls.get(self._database, pause_kind(name), name) for name in names]
        return [bar for bar in found if bar]

    async def _treasury_state(self, case: Case) -> str:
        # A move is sent by a replaced treasury, which the current one's state says nothing of.
        if case.payout and case.payout.purpose is Purpose.MOVE:
            return "open"
        row = (await treasuries.load(self._database)).get(case.subject.network)
        return row.state if row else "open"

    async def _next_payout(self, case: Case) -> NextPayout | None:
        settlement, merchant = case.settlement, case.merchant
        if not (settlement and merchant and settlement.state is State.ACCRUING) or case.held:
            return None
        found = await next_payouts(
            self._database, self._settings, merchant, self._clock(), with_holds=True
        )
        return found.get((settlement.network, settlement.decimals))
