"""A merchant's statement, as both APIs send it."""

from aiohttp import web

from tollway.gateway.context import ApiRequest
from tollway.gateway.web.downloads import download, format_of
from tollway.operations import statements
from tollway.operations.statements import Period


async def send_statement(call: ApiRequest, merchant_id: str) -> web.StreamResponse:
    period, database = call.query(Period), call.gateway.database
    format = format_of(call.request, period.format)
    heading = await statements.heading(database, merchant_id, period)
    chunks = (statements.as_csv if format == "csv" else statements.as_json)(database, heading)
    return await download(call.request, "statement", format, chunks, call.reply_headers)
