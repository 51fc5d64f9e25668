"""One audit. Each write is safe to repeat, so any number of them can run at once."""

import asyncio
from collections.abc import Callable, Collection, Mapping
from datetime import datetime, timedelta
from functools import partial
from typing import Final

import msgspec

from tollway.chains.network import Network
from tollway.chains.ports import Misconfigured, Movement, Treasury, Unavailable
from tollway.chains.rpc import RpcError
from tollway.chains.tags import tagged
from tollway.clock import Clock
from tollway.config.settings import Settings
from tollway.messages.calls import Mint, Proof, Pull
from tollway.operations.audit import judge, refunds
from tollway.operations.audit.history import catch_up, with_retries
from tollway.operations.audit.judge import ChainView, ExpectedEffect
from tollway.operations.audit.report import MAX_LISTED, Difference, DifferenceKind, Findings, Report
from tollway.saga.commands import task_for
from tollway.store import attempts, audits, movements, treasuries
from tollway.store.database import Database
from tollway.store.proofs import may_store
from tollway.store.rosters import listed_as

REFERENCES_PER_BATCH: Final = 500
ROWS_PER_SCAN: Final = 20_000
# A run that reads only what is new starts this far back, for rows that committed out of order.
OVERLAP_ROWS: Final = 20_000
MAX_CONCURRENT_QUESTIONS: Final = 16

_CHAIN_TROUBLE: Final = (Unavailable, Misconfigured, RpcError)


class Auditor:
    def __init__(
        self,
        settings: Settings,
        database: Database,
        treasuries: Mapping[str, Treasury],
        clock: Clock,
        other_treasury: Callable[[Network], Treasury] | None = None,
    ) -> None:
        """`treasuries` read each network's `treasury`. `other_treasury` makes one for any other."""
        self._other_treasury = other_treasury
        self._networks: Mapping[str, Network] = settings.networks
        self._node_lag = timedelta(seconds=settings.audit.node_lag_seconds)
        self._database = database
        self._treasuries = treasuries
        self._clock = clock
        self._findings = Findings()
        self._reaches: dict[str, datetime] = {}
        self._questions = asyncio.Semaphore(MAX_CONCURRENT_QUESTIONS)

    async def run(self, *, whole: bool) -> Report:
        """Stores and returns a report. With `whole`, rows that passed before are read again."""
        database, findings, began = self._database, self._findings, self._clock()
        newest = await audits.newest_audited_id(database)
        await asyncio.gather(*map(self._read_chain, self._networks.values()))
        await self._check_proofs()
        await self._check_ledger(audits.FIRST_ID if whole else newest - OVERLAP_ROWS)
        if whole:
            await self._check_strays()
            await self._check_gas()
            async for difference in refunds.misstated_reserves(database):
                findings.add(difference)
        books = {}
        for id, network in self._networks.items():
            audited = await audits.audited_books(database, id)
            closed, differences = judge.close_books(network, audited)
            findings.add(*differences)
            if closed:
                books[id] = closed
        report = Report(
            ok=not findings.differences,
            finished_at=self._clock(),
            differences=list(findings.differences),
            counts=dict.fromkeys(self._networks, 0) | findings.counts,
            pending=len(findings.pending),
            networks=books,
        )
        await audits.store_report(
            database, msgspec.json.encode(report).decode(), began, whole=whole
        )
        return report

    async def _read_chain(self, network: Network) -> None:
        treasury, began = self._treasuries[network.id], self._clock()
        opened = (await treasuries.roster(self._database, network)).rows
        unconfirmed: list[Movement] = []
        openings = []
        try:
            await with_retries(treasury.check)
            for row in opened:
                if address := listed_as(network, row.address):
                    one = network.with_treasury(address)
                    unconfirmed += await catch_up(self._database, one, self._reader(one)) or ()
                    openings.append(f"{network.id}/{tagged('opening', row.tag)}")
            self._reaches[network.id] = began - self._node_lag
        except _CHAIN_TROUBLE as error:
            self._mark_unreadable(network.id, error)
        if openings:
            await self._check(openings)
        for outflow in await movements.unexplained_outflows(
            self._database, network.id, unconfirmed, MAX_LISTED
        ):
            detail = f"the treasury is short of {-outflow.amount}, which went to "
            detail += f"{outflow.counterparty} by no attempt in the journal"
            self._findings.add(
                Difference(DifferenceKind.OUTFLOW_UNEXPLAINED, network.id, outflow.tx_hash, detail)
            )

    def _reader(self, network: Network) -> Treasury:
        if network.treasury == self._networks[network.id].treasury:
            return self._treasuries[network.id]
        if self._other_treasury is None:
            raise Misconfigured(f"this audit has no reader for {network.treasury}")
        return self._other_treasury(network)

    def _mark_unreadable(self, network: str, error: Exception) -> None:
        self._reaches.pop(network, None)
        detail = f"the chain cannot be read: {error}"
        self._findings.add(Difference(DifferenceKind.CHAIN_UNREADABLE, network, network, detail))

    async def _check_proofs(self) -> None:
        """Checks the sagas of unaudited proofs, which finds postings that the ledger lacks."""
        after = ""
        while keys := await audits.unaudited_effects(self._database, after, REFERENCES_PER_BATCH):
            upkeeps = {key for key in keys if key.startswith("upkeep:")}
            await self._check({key.split(":")[0] for key in keys if key not in upkeeps}, upkeeps)
            after = keys[-1]

    async def _check_ledger(self, first: int) -> None:
        """Checks the ledger from the row `first` on, for rows that are new, changed or gone."""
        while first <= audits.LAST_ID:
            suspects, last = await audits.unaudited_rows(self._database, first, ROWS_PER_SCAN)
            self._findings.add(*(judge.tampering(row) for row in suspects if row.audited))
            references = sorted({suspect.reference for suspect in suspects})
            for start in range(0, len(references), REFERENCES_PER_BATCH):
                await self._check(references[start : start + REFERENCES_PER_BATCH])
            first = last + 1

    async def _check_strays(self) -> None:
        """Checks the postings of movements that are no saga's, to which no proof leads."""
        for network in self._networks:
            after = ""
            while page := await movements.strays(
                self._database, network, after, REFERENCES_PER_BATCH
            ):
                await self._check([stray.reference for stray in page])
                after = page[-1].event_id

    async def _check_gas(self) -> None:
        after: str | None = ""
        while after is not None:
            wrong, after = await audits.gas_mismatches(self._database, after, ROWS_PER_SCAN)
            for network, tx_hash in wrong:
                detail = "the gas ledger and the journal disagree on what it cost"
                self._findings.add(
                    Difference(DifferenceKind.GAS_MISBOOKED, network, tx_hash, detail, True)
                )

    async def _check(self, references: Collection[str], upkeeps: Collection[str] = ()) -> None:
        evidence = await audits.evidence(self._database, references)
        answers = await self._ask_chains(evidence)
        view = ChainView(networks=self._networks, reaches=self._reaches, answers=answers)
        passed: list[audits.VerifiedPosting] = []
        proofs: dict[str, audits.StoredProof] = {}
        unfounded = await refunds.unfounded(self._database, list(evidence.sagas.values()))
        self._findings.add(*unfounded)
        # They stay unaudited, so that every run finds them again.
        for reference in sorted({*references} - {difference.subject for difference in unfounded}):
            verdict = judge.judge(reference, evidence, view)
            self._findings.add(*verdict.differences)
            if verdict.pending and not verdict.differences:
                self._findings.pending.add(reference)
            else:
                self._findings.pending.discard(reference)
            passed += [each for each in verdict.passed if not each.row.audited]
            proofs |= {key: proven for key, proven in verdict.proofs.items() if not proven.audited}
        if not (passed or proofs or upkeeps):
            return
        async with movements.booking(self._database) as connection:
            await audits.remember(connection, passed, [*proofs, *upkeeps])
            for id, network in self._networks.items():
                if events := [p.inflow_id for p in proofs.values() if p.network == id]:
                    await movements.attribute(connection, network, events)

    async def _ask_chains(self, evidence: audits.Evidence) -> dict[str, Proof | None]:
        """Returns the chains' proofs of effects that no history shows, or whose proof is lost."""
        answers: dict[str, Proof | None] = {}

        async def ask(effect: ExpectedEffect, *, lost: bool) -> None:
            call = task_for(effect.saga, effect.step)
            async with self._questions:
                if effect.network not in self._reaches or not isinstance(call, Pull | Mint):
                    return
                prove = partial(self._treasuries[effect.network].prove, effect.tx_hash, call)
                try:
                    proof = await with_retries(prove)
                except _CHAIN_TROUBLE as error:
                    self._mark_unreadable(effect.network, error)
                    return
                # A result that outlived a restore on the bus tells its saga, and not the journal.
                if lost and proof and not await self._store(effect, proof):
                    proof = None
            answers[effect.key] = proof

        await asyncio.gather(
            *(
                ask(effect, lost=proven is None)
                for saga in evidence.sagas.values()
                for effect in judge.expected_effects(saga)
                if (proven := evidence.proofs.get(effect.key)) is None
                or not (effect.moved or proven.audited)
            )
        )
        return answers

    async def _store(self, effect: ExpectedEffect, proof: Proof) -> bool:
        """Stores a recovered proof, unless this role may not or its event proves another effect."""
        if not await may_store(self._database):
            return False
        async with self._database.transaction() as connection:
            proofs = {effect.key: proof}
            return not await attempts.conclude(
                connection, effect.network, (), proofs, self._clock()
            )
