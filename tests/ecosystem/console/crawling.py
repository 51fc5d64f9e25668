"""Finds the console's pages as a reader does: by following links from the first one."""

import re
from collections import Counter, deque
from html import unescape
from urllib.parse import parse_qsl, urlsplit

from tollway.gateway.console.actions import Action
from tollway.gateway.console.pages import FORMS, PAGES

FORM_ROUTES = [*FORMS, *(f"/{action}/{{subject}}" for action in Action)]
# A fixed path comes before a pattern that also fits it.
ROUTES = sorted([*PAGES, *FORM_ROUTES], key=lambda route: route.count("{"))
STARTS = ("/console/", "/console/find?q=nothing-has-this")
# Filters whose values lead to pages of different kinds.
TELLING = ("status", "error", "kind")
MAX_ALIKE = 2


def route_of(url):
    path = urlsplit(url).path.removeprefix("/console")
    fitting = (r for r in ROUTES if re.fullmatch(re.sub(r"\{[^}]+\}", "[^/]+", r), path))
    return next(fitting, None)


def _kind_of(url):
    query = parse_qsl(urlsplit(url).query)
    return route_of(url), frozenset((k, v if k in TELLING else "") for k, v in query)


def _links(html):
    """A form that only asks, such as a filter or a download, counts as a link."""
    link = r'(?:<a [^>]*href|<form (?!method="post")[^>]*action)="(/console/[^"#]*)'
    return list(dict.fromkeys(map(unescape, re.findall(link, html))))


async def crawl(client):
    """Gives the HTML of the pages that it opened, by URL. A download or redirect has none.

    Of the links on a list, it follows a few for each badge, since those lead to different states.
    """
    pages, waiting, seen, alike = {}, deque(STARTS), set(STARTS), Counter()
    while waiting:
        url = waiting.popleft()
        response = await client.send("GET", url)
        assert response.status in (200, 303), (url, response.status, await response.text())
        pages[url] = await response.text() if response.content_type == "text/html" else ""
        found = [(response.headers["Location"], "")] if response.status == 303 else []
        for part in pages[url].split("<tr"):
            badge = re.search(r'class="badge[^>]*>([^<]*)', part.partition("</tr>")[0])
            found += [(link, badge[1] if badge else "") for link in _links(part)]
        for link, badge in found:
            assert route_of(link), f"{url} links to {link}, which is no page"
            kind = (_kind_of(link), badge if "{" in route_of(link) else "")
            if link not in seen and alike[kind] < MAX_ALIKE:
                seen.add(link)
                alike[kind] += 1
                waiting.append(link)
    return pages


def fullest_by_route(pages):
    """Of each route's pages, the URL of one with text from outside, and else of the longest."""
    ranked = sorted(pages, key=lambda url: ("onerror" in pages[url], len(pages[url])))
    return {route_of(url): url for url in ranked if pages[url]}
