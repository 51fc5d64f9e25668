"""Works the console by keyboard alone, and checks that a page can be read.

TOLLWAY_SCREENSHOTS names a folder to save each checked page in.
"""

import asyncio
import os
from functools import cache

from playwright.async_api import expect

from tollway.devnet.cache import cached
from tollway.devnet.packages import from_npm

TOKENS = {"on-call": "token-of-on-call", "viewer": "token-of-viewer"}
# For one line of text. A reason from a node may hold `ESCAPE` too.
MARKUP = '"><img src=x onerror=alert(1)><script>alert(1)</script>{{7*7}}\u202e'
AS_TEXT = '"><img src=x onerror=alert(1)><script>alert(1)</script>{{7*7}}\\u202e'
ESCAPE = "\x1b[2J"
MAX_TABS = 400

AXE = "axe-core@4.14.1"
AXE_INTEGRITY = (
    "sha512-FHfa+lmNjQZfJz1q8wKqIDwC6DExcHt/pkjNQb09a3NP"
    "jCKg2rhu5qb2S4r76ASyFNNtuFooJpZe37OgudVGtQ=="
)
# Of a table's rows that differ only in their words and links, axe reads the first two.
_SERIOUS = r"""async () => {
    const exclude = [...document.querySelectorAll("tbody")].flatMap(body => {
        const shapes = [...body.rows].map(row => row.outerHTML
            .replace(/ (href|title|datetime)="[^"]+"/g, " $1")
            .replace(/>\s*[^<\s][^<]*/g, ">words"));
        const isThird = (_, n) => shapes.slice(0, n).filter(each => each === shapes[n]).length > 1;
        return [...body.rows].filter(isThird);
    });
    const slight = axe._audit.rules.filter(rule => ["minor", "moderate"].includes(rule.impact));
    const rules = Object.fromEntries(slight.map(rule => [rule.id, {enabled: false}]));
    return (await axe.run({exclude}, {rules, resultTypes: ["violations"]})).violations
        .filter(rule => ["serious", "critical"].includes(rule.impact))
        .map(rule => `${rule.id}: ${rule.nodes[0].html} ${rule.nodes[0].failureSummary}`);
}"""
# What sticks out of the window, or is cut off or scrolls sideways inside its box.
_OVERFLOWING = """() => [...document.querySelectorAll("body *")]
    .filter(each => !each.closest(".unseen, .skip, thead, svg *, select *"))
    .filter(each => each.checkVisibility())
    .filter(each => each.getBoundingClientRect().right > innerWidth + 1
        || each.getBoundingClientRect().left < -1
        || !each.matches("input, select, svg, :has(svg)") && each.clientWidth
           && each.scrollWidth > each.clientWidth + 1)
    .map(each => each.outerHTML.slice(0, 160)).slice(-3)"""

expect.set_options(timeout=120_000)


@cache
def _axe():
    name = AXE.replace("@", "-")
    folder = cached(name, lambda into: from_npm(AXE, AXE_INTEGRITY, into, ["axe.min.js"]))
    return (folder / "axe.min.js").read_text()


async def check(page, name):
    await page.wait_for_load_state()
    if folder := os.environ.get("TOLLWAY_SCREENSHOTS"):
        path = f"{folder}/{name}-{page.viewport_size['width']}.png"
        await page.screenshot(path=path, full_page=True, caret="initial")
    has_markup = "!!document.querySelector('main img, body script')"
    assert not await page.evaluate(has_markup), f"{name}: text became markup"
    assert await page.evaluate(_OVERFLOWING) == [], name
    if not await page.evaluate("'axe' in window"):
        await page.evaluate(await asyncio.to_thread(_axe))
    assert await page.evaluate(_SERIOUS) == [], name


async def reach(target):
    """Moves the focus there with the Tab key."""
    await expect(target).to_be_visible()
    await target.page.wait_for_load_state()
    # How many stops lie before it is only a guess, which saves asking after each.
    for _ in range(MAX_TABS):
        if not (tabs := await target.evaluate(_TABS_TO)):
            return
        await _hold_tab(target.page.keyboard, tabs)
    raise AssertionError(f"the Tab key does not reach {target}")


async def _hold_tab(keyboard, stops):
    """The key repeats, so the page is not drawn at each stop. Negative stops go backwards."""
    if stops < 0:
        await keyboard.down("Shift")
    await asyncio.gather(*(keyboard.down("Tab") for _ in range(abs(stops))))
    await keyboard.up("Tab")
    if stops < 0:
        await keyboard.up("Shift")


_TABS_TO = """target => {
    if (document.activeElement === target) return 0;
    const stops = [...document.querySelectorAll("a[href], button, input, select, summary")]
        .filter(each => each.checkVisibility());
    const from = stops.indexOf(document.activeElement), to = stops.indexOf(target);
    return from < 0 || to < 0 ? 1 : to - from;
}"""


async def press(target):
    """Follows a link, or sends a form, and waits for the page that comes."""
    await reach(target)
    async with target.page.expect_event("load"):
        await target.page.keyboard.press("Enter")


async def follow(within, name):
    await press(within.get_by_role("link", name=name, exact=True).first)


async def submit(page, name):
    await press(page.get_by_role("button", name=name, exact=True))


async def type_into(field, text):
    await reach(field)
    await field.page.keyboard.press("ControlOrMeta+A")
    await field.page.keyboard.press("Delete")
    await field.page.keyboard.insert_text(text)


async def choose(select, name):
    """Picks an option by typing its name."""
    await reach(select)
    await select.page.keyboard.type(name)
    await expect(select.locator("option:checked")).to_contain_text(name)


async def toggle(target):
    """Ticks a checkbox, or unfolds a summary."""
    await reach(target)
    await target.page.keyboard.press("Space")


def notice(page):
    """What the last action came to."""
    return page.locator(".outcome")


async def sign_in(page, world, path="/", name="on-call"):
    """Opens the page with a session, for a test that is not about signing in."""
    console, form = f"{world.stack.admin}/console", {"token": TOKENS[name]}
    assert (await page.request.post(f"{console}/sign-in", form=form, max_redirects=0)).status == 303
    await page.goto(console + path)
    await expect(page.get_by_role("button", name="Sign out")).to_be_visible()


async def sign_in_by_keyboard(page, world, path="/", name="on-call"):
    await page.goto(f"{world.stack.admin}/console{path}")
    await type_into(page.get_by_label("Admin token"), TOKENS[name])
    await submit(page, "Sign in")
    await expect(page.get_by_role("button", name="Sign out")).to_be_visible()


async def confirm(page, action, within=None, **fields):
    """Opens an action's form, types into the fields with these labels, and says yes."""
    await follow(within or page.locator("main"), action)
    for label, text in fields.items():
        await type_into(page.get_by_label(label), text)
    await press(page.locator("main form button").last)
    await expect(notice(page)).to_be_visible()
