"""Refunds, as a seller asks for them."""

from dataclasses import dataclass

from tests.support.world import Payment, until


@dataclass
class Refund:
    payment: Payment
    id: str

    async def view(self):
        status, view = await self.payment.seller.api("GET", f"/refunds/{self.id}")
        assert status == 200, view
        return view

    async def reaches(self, *wanted):
        """Waits for one of these statuses, or of the things that a refund waits for."""
        seen = {}

        async def arrived():
            seen.clear()
            seen.update(await self.view())
            return seen["status"] in wanted or seen.get("waitsFor") in wanted

        await until(arrived, lambda: f"{wanted}; it is {seen}")
        return seen

    async def cancel(self):
        return await self.payment.seller.api("POST", f"/refunds/{self.id}/cancel")


async def ask(payment, body, key=None):
    """Gives the status and the reply."""
    seller, headers = payment.seller, {"Idempotency-Key": key} if key else {}
    url = f"{seller.url}/settlements/{payment.id}/refunds"
    return await payment.world.request("POST", url, seller.key, body, headers)


async def refund(payment, amount, key=None, **more):
    status, made = await ask(payment, {"amount": str(amount), **more}, key)
    assert status == 201, made
    return Refund(payment, made["refundId"])
