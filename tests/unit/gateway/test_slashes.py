from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer
from yarl import URL

from tollway.gateway.web.slashes import merge_slashes


async def test_a_doubled_slash_changes_neither_route_nor_query_nor_body():
    async def echo(request):
        return web.json_response(
            [request.match_info["id"], request.query["q"], await request.text()]
        )

    app = web.Application(middlewares=[merge_slashes])
    app.router.add_post("/m/{id}/verify", echo)
    async with TestClient(TestServer(app)) as client:
        root = str(client.make_url("")).rstrip("/")

        async def post(path):
            url = URL(f"{root}{path}?q=a//b", encoded=True)
            async with client.session.post(url, data="body") as reply:
                return await reply.json() if reply.ok else reply.status

        for path in ("/m/a%2Fb/verify", "//m/a%2Fb/verify", "/m/a%2Fb///verify"):
            assert await post(path) == ["a/b", "a//b", "body"]
        assert await post("//m/a/other") == await post("/m//verify") == 404
