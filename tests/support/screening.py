"""Lists as OFAC publishes them, and a vendor's hook on loopback."""

import asyncio
from contextlib import asynccontextmanager

from aiohttp import web

SDN_NAMESPACE = "https://sanctionslistservice.ofac.treas.gov/api/PublicationPreview/exports/XML"


def sdn_entry(number, id_type, id_number):
    return f"""\
  <sdnEntry>
    <uid>{number}</uid>
    <lastName>ENTITY {number} &amp; CO</lastName>
    <sdnType>Entity</sdnType>
    <programList>
      <program>CYBER2</program>
    </programList>
    <idList>
      <id>
        <uid>{number}0</uid>
        <idType>{id_type}</idType>
        <idNumber>{id_number}</idNumber>
      </id>
    </idList>
  </sdnEntry>
"""


def sdn_xml(ids, *, published="12/18/2026", count=None, namespace=SDN_NAMESPACE):
    """`ids` are (idType, idNumber), one for each entry. `publshInformation` is OFAC's spelling."""
    entries = "".join(sdn_entry(number, *id) for number, id in enumerate(ids, 1))
    return f"""\
<?xml version="1.0" standalone="yes"?>
<sdnList xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance" xmlns="{namespace}">
  <publshInformation>
    <Publish_Date>{published}</Publish_Date>
    <Record_Count>{count or len(ids)}</Record_Count>
  </publshInformation>
{entries}</sdnList>
""".replace("\n", "\r\n")


def publish(path, *lines):
    """Replaces a plain list by a rename."""
    fresh = path.with_suffix(".new")
    fresh.write_text("\n".join(lines or ["none"]) + "\n")
    fresh.replace(path)


class Vendor:
    def __init__(self):
        self.url = ""
        self.reset()

    def reset(self):
        self.flagged = set()
        # An async function of the request's body. What it returns, unless None, is the response.
        self.fault = None
        self.asked = []
        self.headers = {}
        self.at_once = self.most_at_once = 0

    async def answer(self, request):
        body = await request.json()
        self.asked.append(body)
        self.headers = request.headers
        self.at_once += 1
        self.most_at_once = max(self.most_at_once, self.at_once)
        try:
            if self.fault and (response := await self.fault(body)) is not None:
                return response
        finally:
            self.at_once -= 1
        hit = body["address"] in self.flagged
        return web.json_response({"hit": hit, "reason": "mixer" if hit else None, "score": 7})


async def down(_):
    return web.Response(status=503)


async def hangs(_):
    await asyncio.Event().wait()


@asynccontextmanager
async def open_vendor():
    vendor, app = Vendor(), web.Application()
    app.router.add_post("/screen", vendor.answer)
    runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        vendor.url = f"http://127.0.0.1:{runner.addresses[0][1]}/screen"
        yield vendor
    finally:
        await runner.cleanup()
