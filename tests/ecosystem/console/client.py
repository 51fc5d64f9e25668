"""The console over plain HTTP, which is far cheaper than a browser."""

import re
from dataclasses import dataclass
from html import unescape

from tests.ecosystem.console.browsing import TOKENS


@dataclass
class Client:
    world: object
    cookie: str = ""
    form_key: str = ""

    async def send(self, method, path, form=None, headers=None):
        url, headers = self.world.stack.admin + path, {"Cookie": self.cookie, **(headers or {})}
        request = self.world.http.request(
            method, url, data=form, headers=headers, allow_redirects=False
        )
        async with request as response:
            await response.read()
        return response

    async def sign_in(self, name):
        return await self.sign_in_with(TOKENS[name])

    async def sign_in_with(self, token):
        response = await self.send("POST", "/console/sign-in", {"token": f" {token}\n"})
        self.cookie = response.headers["Set-Cookie"].partition(";")[0]
        self.form_key = re.search(r'name="formKey" value="(\w+)"', await self.html("/parked"))[1]
        return self

    async def is_signed_in(self):
        return (await self.send("GET", "/console/parked")).status == 200

    async def html(self, path, status=200):
        """Follows redirects. The path may leave out /console."""
        path = f"/console{path.removeprefix('/console')}"
        while (response := await self.send("GET", path)).status == 303:
            path = response.headers["Location"]
        assert response.status == status, (path, text_of(await response.text()))
        return await response.text()

    async def text(self, path, status=200):
        return text_of(await self.html(path, status))

    async def post(self, path, **fields):
        return await self.send("POST", f"/console{path}", {"formKey": self.form_key, **fields})


def text_of(html):
    """What a page's main part says, on one line."""
    main = re.sub(r'<p id="stale".*', "", html.partition("<main")[2].partition(">")[2])
    inline = re.sub(r"</?(a|span|strong|code|time|small)\b[^>]*>", "", main)
    return " ".join(unescape(re.sub(r"<[^>]+>", " ", inline)).split())


def fields_in(html):
    """What a browser would send of the page's form, untouched."""
    form = html.partition("<main")[2]
    texts = re.findall(r'<input (?:type="hidden" )?name="([\w.]+)" value="([^"]*)"', form)
    ticked = re.findall(r'name="(\w+)" value="(true)" checked', form)
    chosen = re.findall(r'(?s)<select name="(\w+)">.*?value="([^"]*)" selected', form)
    return {name: unescape(value) for name, value in texts + ticked + chosen}
