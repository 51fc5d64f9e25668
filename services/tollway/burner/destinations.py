"""Asks the chain of a wallet whether it can be paid, just before the treasury signs.

A burn cannot be undone, so one that could not be minted must not go out. Until it is signed the
money can be refunded, and the step's retries send it once the wallet can be paid.
"""

import asyncio
import logging
from collections.abc import Sequence
from typing import Any, Final, cast

from cachetools import TTLCache
from msgspec.structs import replace

from tollway.chains.families import adapter_of, family_of
from tollway.chains.network import Network
from tollway.chains.ports import Chain, Misconfigured, Refusal, Unavailable, Verifier
from tollway.config.secrets import ConfigError
from tollway.loops import Batcher, log_failure
from tollway.messages.calls import Burn, Call, Transfer
from tollway.operations.treasury.destinations import why_unlisted
from tollway.runtime.process import Process
from tollway.saga.records import Payout, Purpose, is_payout_id, is_refund_id
from tollway.store import sagas
from tollway.store.rosters import listed_as

log = logging.getLogger(__name__)

# A round waits for all its effects, so it waits no longer than this for another chain.
PATIENCE_SECONDS: Final = 0.5
# An answer that took longer serves a later round, within this time of the question.
ANSWER_LASTS_SECONDS: Final = 15
MAX_WAITING_EFFECTS: Final = 100_000

# How much the wallet can receive, or why it cannot or could not be asked.
_Answer = int | Refusal | Unavailable


class Destination:
    """One network that money is sent to."""

    def __init__(self, process: Process, network: Network) -> None:
        self.network = network
        self._process = process
        self._verifier: Verifier | None = None
        self._connecting = asyncio.Lock()
        self._is_prompt = True
        self._open: dict[tuple[str, bool], asyncio.Task[_Answer]] = {}
        self._awaited: TTLCache[str, asyncio.Task[_Answer]] = TTLCache(
            MAX_WAITING_EFFECTS, ANSWER_LASTS_SECONDS
        )
        # Why this burner can never ask it.
        self.problem: str | None = None
        try:
            self._rpc = process.rpc(network)
        except ConfigError as error:
            self.problem = f"the burner needs the rpcUrls of {network.id} to check a wallet there"
            log.error("%s: %s", self.problem, error)

    async def check(self, effect_key: str, wallet: str, amount: int, *, minted: bool) -> None:
        """Raises `Refusal` if the wallet cannot be paid, and `Unavailable` until that is known."""
        if self.problem:
            raise Refusal("unsupported_route", self.problem, can_heal=True)
        if (question := self._awaited.get(effect_key)) is None:
            question = self._awaited[effect_key] = self._question(wallet, minted)
        if self._is_prompt and not question.done():
            await asyncio.wait([question], timeout=PATIENCE_SECONDS)
        if not question.done():
            self._is_prompt = False
            raise self._unanswered()
        self._awaited.pop(effect_key, None)
        match question.result():
            case Refusal() as bar:
                raise Refusal(bar.code, f"the wallet cannot be paid: {bar.detail}", can_heal=True)
            case Unavailable():
                raise self._unanswered()
            case room if room < amount:
                detail = f"the wallet cannot be paid: {wallet} is at its limit"
                raise Refusal("recipient_cannot_receive", detail, can_heal=True)

    def _question(self, wallet: str, minted: bool) -> asyncio.Task[_Answer]:
        """Asks about a wallet. Effects share an open request, never an earlier answer."""
        key = (wallet, minted)
        if key not in self._open:
            self._open[key] = asyncio.create_task(self._ask(wallet, minted))
            self._open[key].add_done_callback(lambda _: self._open.pop(key))
        return self._open[key]

    async def _ask(self, wallet: str, minted: bool) -> _Answer:
        now = asyncio.get_running_loop().time
        began = now()
        answer: _Answer
        try:
            async with asyncio.timeout(ANSWER_LASTS_SECONDS):
                answer = await self._room(wallet, minted)
        except Refusal as refusal:
            answer = refusal
        except (Unavailable, TimeoutError) as error:
            answer = Unavailable(str(error) or "it took too long")
            log_failure(f"asking {self.network.id} about a wallet", answer)
        self._is_prompt = now() - began < PATIENCE_SECONDS
        return answer

    async def _room(self, wallet: str, minted: bool) -> int:
        if minted and (bar := self.network.why_cannot_mint):
            raise Refusal("unsupported_route", bar)
        try:
            verifier = await self._connect()
        except Misconfigured as error:
            raise Refusal("unsupported_route", str(error)) from None
        try:
            # It may have become one of our own addresses since it was registered.
            verifier.wallet(wallet)
        except ValueError as error:
            raise Refusal("recipient_cannot_receive", str(error)) from None
        return await (verifier.mint_room if minted else verifier.room)(wallet)

    async def _connect(self) -> Verifier:
        """The verifier, made at first use so that a burner loads only the SDKs that it needs."""
        async with self._connecting:
            if self._verifier is None:
                adapter = await asyncio.to_thread(adapter_of, self.network)
                arguments = (self.network, self._rpc, self._process.clock)
                await adapter.treasury(*arguments).check()
                self._verifier = adapter.verifier(*arguments)
        return self._verifier

    def _unanswered(self) -> Unavailable:
        return Unavailable(f"{self.network.id} has not said whether the wallet can be paid")


class Destinations:
    def __init__(self, process: Process) -> None:
        self._settings = process.settings
        self._database = process.database
        self._by_id = {id: Destination(process, n) for id, n in process.settings.networks.items()}
        self._by_domain = {each.network.domain: each for each in self._by_id.values()}
        self._payout = Batcher(self._payouts)

    def guarding(self, source: Network, chain: Chain[Any]) -> Chain[Any]:
        return cast(Chain[Any], _Guarded(self, source, chain))

    async def unreachable(self) -> str | None:
        """Why a destination can never be asked, for `/readyz`."""
        return next((each.problem for each in self._by_id.values() if each.problem), None)

    async def check(self, source: Network, effect_key: str, call: Call) -> None:
        saga_id = effect_key.partition(":")[0]
        if self._settings.changes.withdrawals_are_limited and is_payout_id(saga_id):
            await self._check_listed(source, await self._known_payout(saga_id), call)
        match call:
            case Burn():
                # A burn names a token account or a forwarder, and only its payout the wallet.
                payout = await self._known_payout(saga_id)
                destination = self._by_domain[call.destination_domain]
                millionths = call.amount // source.units_per_millionth
                amount = millionths * destination.network.units_per_millionth
                await destination.check(effect_key, payout.wallet, amount, minted=True)
            # A refund has no other address to go to, and its payer signed for this one itself.
            case Transfer() if is_refund_id(saga_id) or not is_payout_id(saga_id):
                pass
            case Transfer() if not family_of(source.id).dry_run_clears_wallet:
                # A move pays one of our own addresses, which the check refuses as a wallet.
                if listed_as(source, call.recipient) and await self._is_move(saga_id):
                    return
                destination = self._by_id[source.id]
                await destination.check(effect_key, call.recipient, call.amount, minted=False)

    def limited(self, effect_key: str, call: Call) -> Call:
        """Returns the call without the rent that the settings do not let it cost."""
        is_whole_refund = isinstance(call, Transfer) and not is_payout_id(effect_key)
        if is_whole_refund and not self._settings.refunds.whole_opens_account:
            return replace(call, opens_account=False)
        return call

    async def _check_listed(self, source: Network, payout: Payout, call: Call) -> None:
        """Limits every payout without a merchant, since its purpose is only what a row says."""
        if payout.merchant_id is not None:
            return
        if not isinstance(call, Transfer):
            raise Refusal("address_unlisted", "only a merchant is paid across chains")
        if why := why_unlisted(self._settings, source, call.recipient):
            raise Refusal("address_unlisted", why, can_heal=True)

    async def _is_move(self, id: str) -> bool:
        return (await self._known_payout(id)).purpose is Purpose.MOVE

    async def _known_payout(self, id: str) -> Payout:
        if (payout := await self._payout(id)) is None:
            raise Unavailable("the journal does not know its payout")
        return payout

    async def _payouts(self, ids: Sequence[str]) -> list[Payout | None]:
        found = await sagas.load(self._database, ids)
        by_id = {payout.id: payout for payout in found if isinstance(payout, Payout)}
        return [by_id.get(id) for id in ids]


class _Guarded:
    """A `Chain` whose `prepare` checks the destination. What is already signed is not held up."""

    def __init__(self, destinations: Destinations, network: Network, chain: Chain[Any]) -> None:
        self._destinations = destinations
        self._network = network
        self._chain = chain

    async def prepare(self, effect_key: str, call: Call) -> Any:
        await self._destinations.check(self._network, effect_key, call)
        return await self._chain.prepare(effect_key, self._destinations.limited(effect_key, call))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._chain, name)
