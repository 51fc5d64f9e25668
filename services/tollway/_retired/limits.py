from tollway.gateway.settle.limits import Limiter
from tollway.gateway.settle.writer import SettlementWriter
from tollway.saga.records import Settlement


async def accept(self: Limiter, settlement: Settlement) -> bool:
    return await SettlementWriter(self._database, self).insert(settlement, None)
