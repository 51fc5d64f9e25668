"""An operator who replaces each network's treasury and a gas key, by the book, during the storm."""

import asyncio
from collections import Counter
from dataclasses import dataclass

from tests.support import spares
from tests.support.world import STELLAR, until

# Longer than any run. The operator ends it once no seller uses the old addresses.
OVERLAP_SECONDS = "86400"
# On each network, to the old addresses and to the new, before the overlap ends.
PAYMENTS_TO_EACH = 4
PATIENCE_SECONDS = 600


@dataclass
class Change:
    old_treasury: str
    new_treasury: str
    old_gas: str
    new_gas: str


class Rotation:
    def __init__(self, world, traffic, channels, killer, say, *, drops):
        """Without `drops`, the old treasuries and keys stay in the settings."""
        self.changes = {}
        self._world = world
        self._traffic = traffic
        self._channels = channels
        self._killer = killer
        self._say = say
        self._drops = drops

    async def run(self):
        world, killer = self._world, self._killer
        # After each restart of the database, Solana's treasuries sign nothing for longer than the
        # storm leaves before the next. So until the old ones close, it is killed only once.
        killer.spared.add("postgres")
        for network, chain in world.chains.items():
            spare = await spares.add_treasury(world, network)
            gas, first = await spares.add_gas_account(world, network), chain.genesis
            self.changes[network] = Change(
                first.treasury, spare.address, first.gas_addresses[0], gas.address
            )
        await killer.deploy()
        self._say("  deployed: a new treasury and gas key on each network")

        await asyncio.gather(*map(self._replace, self.changes))
        self._say("  replaced and retired")
        await killer.kill("postgres")
        await asyncio.gather(*map(self._sees_both_paid, self.changes))
        await self._traffic.update_all_sellers()
        await asyncio.gather(*map(self._end_overlap, self.changes))
        self._say("  overlaps ended")
        # These channels pay the new treasury.
        await asyncio.gather(self._channels.round(), *map(self._sees_closed, self.changes))
        self._say("  the old treasuries have closed")
        killer.spared.clear()
        if self._drops:
            await self._drop_the_old()

    async def _drop_the_old(self):
        world = self._world
        for network, change in self.changes.items():
            await self._command("gas", "can-drop", change.old_gas, "--network", network)
            spares.drop_gas_account(world, network, change.old_gas)
            spares.promote_treasury(world, network, change.new_treasury)
        await self._killer.deploy()
        self._say("  deployed: settings without the old ones")

    async def _command(self, *arguments, also_done=None):
        """Repeats it until it succeeds. `also_done` is its refusal if a cut-off try had worked."""
        said = ""

        async def succeeds():
            nonlocal said
            status, said = await self._world.cli(*arguments)
            if status == 0 or (also_done and also_done in said):
                return True
            await asyncio.sleep(2)
            return False

        await until(succeeds, lambda: f"{arguments}: {said}", PATIENCE_SECONDS)

    async def _rows(self, what, query, *arguments):
        """Waits until the query returns some."""

        async def found():
            try:
                return await self._world.sql_or_none(query, *arguments)
            finally:
                await asyncio.sleep(0.4)

        return await until(found, what, PATIENCE_SECONDS)

    async def _replace(self, network):
        change, options = self.changes[network], ("--network", network, "--overlap-seconds")
        await self._command(
            *("treasury", "replace", "--to", change.new_treasury, *options, OVERLAP_SECONDS),
            also_done="is the current treasury already",
        )
        await self._command("gas", "retire", change.old_gas, *options, OVERLAP_SECONDS)

    async def _sees_both_paid(self, network):
        change, start = self.changes[network], len(self._traffic.signed)

        async def both_are_paid():
            since = {id(payment) for payment in self._traffic.signed[start:]}
            paid = Counter(
                payment.body["paymentRequirements"]["payTo"]
                for payment in self._traffic.paid
                if id(payment) in since
            )
            return min(paid[change.old_treasury], paid[change.new_treasury]) >= PAYMENTS_TO_EACH

        await until(both_are_paid, f"payments to both treasuries on {network}", PATIENCE_SECONDS)

    async def _end_overlap(self, network):
        change = self.changes[network]
        # As time would.
        query = """UPDATE treasury_standings SET accepted_until = now()
                   WHERE network = $1 AND address = $2 RETURNING true"""
        await self._rows("the overlap's end", query, network, change.old_treasury)
        if network != STELLAR:
            options = ("--network", network, "--overlap-seconds", "0")
            await self._command("gas", "retire", change.old_gas, *options)

    async def _sees_closed(self, network):
        change = self.changes[network]
        query = "SELECT FROM treasury_standings WHERE address = $1 AND closed_at IS NOT NULL"
        await self._rows(f"the old treasury on {network} to close", query, change.old_treasury)

    async def differences(self):
        """What is wrong once all is at rest, beyond what any run checks."""
        world, traffic, problems = self._world, self._traffic, []
        if refused := {a: n for a, n in traffic.answers.items() if a not in traffic.SERVED}:
            problems.append(f"payments were refused: {refused}: {traffic.refusals[:5]}")
        _, supported = await world.request("GET", f"{world.stack.gateway}/supported")
        seller = traffic.immediate[0]
        _, shown = await world.admin("GET", f"/merchants/{seller.id}")
        for network, change in self.changes.items():
            if left := await world.chains[network].balance(change.old_treasury):
                problems.append(f"the old treasury on {network} still holds {left}")
            if shown["facilitatorAddresses"][network] != change.new_treasury:
                problems.append(f"the new treasury on {network} is not advertised")
            if change.old_gas in str(supported):
                problems.append(f"the old gas key on {network} is still advertised")
            late = await world.sign(
                seller, network, pay_to=change.old_treasury, fee_payer=traffic.fee_payer
            )
            reply = await late.answer()
            if reply["success"] or change.new_treasury not in reply["errorMessage"]:
                problems.append(f"a payment to the closed treasury on {network} got {reply}")
        query = (
            "SELECT FROM journal WHERE event = 'gas_keys_changed' AND detail LIKE '%' || $1 || '%'"
        )
        for network, change in self.changes.items():
            if not await world.sql(query, f"added {change.new_gas}"):
                problems.append(f"the journal lacks the new gas key on {network}")
        return problems
