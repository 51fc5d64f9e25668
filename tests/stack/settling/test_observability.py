import json
import secrets

from tests.support.world import ARBITRUM, BASE, until
from tollway.devnet.stack import SERVICES


async def test_one_settlement_is_one_trace_through_all_seven_services(shared, traces):
    seller = await shared.seller(ARBITRUM)
    payment = await shared.sign(seller, BASE)
    trace_id = secrets.token_hex(16)
    headers = {"traceparent": f"00-{trace_id}-{secrets.token_hex(8)}-01"}
    await shared.request("POST", f"{seller.url}/settle", seller.key, payment.body, headers)
    await payment.answer()
    status = await payment.reaches("settled")

    async def whole_trace():
        spans = [span for span in traces.spans if span.trace_id == trace_id]
        # Each process exports on a timer of its own, so the last step's span may come first.
        burns = [s for s in spans if s.name == "burn" and "tollway.tx_hash" in s.attributes]
        return {span.service for span in spans} == {f"tollway-{s}" for s in SERVICES} and burns

    [burn, *_] = await until(whole_trace, "the burn's span, and spans from every service")
    assert {key: str(burn.attributes[f"tollway.{key}"]) for key in EXPECTED} == {
        "settlement_id": payment.id,
        "buyer_network": BASE,
        "seller_network": ARBITRUM,
        "protocol": "x402",
        "step": "burn",
        "tx_hash": status["burnTxHash"],
    }


EXPECTED = ("settlement_id", "buyer_network", "seller_network", "protocol", "step", "tx_hash")


async def test_every_process_answers_probes_and_scrapes(shared):
    assert len(shared.stack.ops) == 2 * len(SERVICES)
    for url in shared.stack.ops.values():
        assert await shared.request("GET", f"{url}/healthz") == (200, {"status": "ok"})
        assert await shared.request("GET", f"{url}/readyz") == (200, {"status": "ready"})
        async with shared.http.get(f"{url}/metrics") as response:
            assert "process_resident_memory_bytes" in await response.text()
    assert (await shared.request("GET", f"{shared.stack.gateway}/metrics"))[0] == 404


async def test_logs_are_json_lines_with_trace_ids_and_without_secrets(shared):
    seller = await shared.seller(BASE)
    payment = await shared.pay(seller, BASE)
    await payment.reaches("settled")
    trace_id = (await shared.admin("GET", f"/settlements/{payment.id}"))[1]["traceId"]

    async def logs():
        text = "".join(shared.stack.supervisor.log(name).read_text() for name in shared.stack.ops)
        return trace_id in text and text

    text = await until(logs, "a log line of the settlement")
    assert all({"time", "level", "message"} <= json.loads(x).keys() for x in text.splitlines())
    keys = shared.chains[BASE].keys
    signature = payment.body["paymentPayload"]["payload"]["signature"]
    for secret in (seller.key, shared.stack.admin_token, signature, keys.treasury, *keys.gas):
        assert secret.removeprefix("0x") not in text
