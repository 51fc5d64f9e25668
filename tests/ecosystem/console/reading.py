"""Reads the figures and tables in a page's HTML."""

from dataclasses import dataclass, field
from decimal import Decimal
from html.parser import HTMLParser

_UNCLOSED = {"meta", "link", "input", "img", "br", "hr", "col", "wbr"}


@dataclass(eq=False)
class Element:
    tag: str
    attributes: dict
    parent: "Element | None" = field(default=None, repr=False)
    # Elements and texts.
    children: list = field(default_factory=list, repr=False)

    @property
    def text(self):
        return " ".join("".join(text for _, text in self.texts()).split())

    def texts(self):
        """Each text inside, with the element that holds it."""
        for child in self.children:
            yield from child.texts() if isinstance(child, Element) else [(self, child)]

    def matches(self, selector):
        """Takes a tag, `.class`, `[attribute]` or `[attribute=value]`."""
        if selector.startswith("."):
            return selector[1:] in (self.attributes.get("class") or "").split()
        name, equals, value = selector.strip("[]").partition("=")
        if not selector.startswith("["):
            return self.tag == selector
        return self.attributes.get(name) == value if equals else name in self.attributes

    def all(self, selector):
        found = []
        for child in self.children:
            if isinstance(child, Element):
                found += [child] * child.matches(selector) + child.all(selector)
        return found

    def closest(self, *selectors):
        if any(map(self.matches, selectors)):
            return self
        return self.parent and self.parent.closest(*selectors)


class _Builder(HTMLParser):
    def __init__(self):
        super().__init__()
        self.root = self.open = Element("", {})

    def handle_starttag(self, tag, attributes):
        self.open.children.append(element := Element(tag, dict(attributes), self.open))
        if tag not in _UNCLOSED:
            self.open = element

    def handle_endtag(self, tag):
        if element := self.open.closest(tag):
            self.open = element.parent

    def handle_data(self, text):
        self.open.children.append(text)


def main_of(html):
    builder = _Builder()
    builder.feed(html)
    [main] = builder.root.all("main")
    return main


def figures(within, name):
    return [each.text for each in within.all(f"[data-figure={name}]")]


def number(text):
    return Decimal(text.replace(",", ""))


def column(within, title):
    return [cell.text for cell in within.all(f"[data-title={title}]")]


async def pages_of(client, path):
    """Follows a list to its end."""
    pages = [main_of(await client.html(path))]
    while following := pages[-1].all("[rel=next]"):
        pages.append(main_of(await client.html(following[0].attributes["href"])))
    return pages


def assert_adds_up(pages):
    """Each page states the count and sum of all the rows, and the place of its own."""
    links = [row.all("a")[0].attributes["href"] for page in pages for row in page.all(".row")]
    amount = sum(number(cell) for page in pages for cell in column(page, "USDC"))
    assert len(set(links)) == len(links)
    passed = 0
    for page in pages:
        [totals], shown = page.all(".totals"), len(page.all(".row"))
        stated = [number(text) for name in ("count", "usdc") for text in figures(totals, name)]
        assert stated == [len(links), amount]
        assert "more than" not in totals.text
        place = (
            f"Rows {passed + 1:,} to {passed + shown:,}." if shown > 1 else f"Row {passed + 1:,}."
        )
        assert totals.text.endswith(place) if shown else not links
        passed += shown
    return len(links)
