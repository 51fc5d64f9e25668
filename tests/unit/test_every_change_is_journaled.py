"""Each admin route, command and console action is shown to journal, or is listed as harmless."""

import argparse
import re

from tests.support.paths import ROOT
from tollway.cli.main import parser
from tollway.gateway.console.actions import Action
from tollway.gateway.console.pages import FORMS
from tollway.gateway.listeners import routes_of
from tollway.gateway.web.http import Access

# The last words of commands that only read.
READING = {"list", "show", "count", "status", "export", "check", "ledger", "can-drop", "report"}
NOT_ADMINISTRATIVE = {
    "audit": "it only books what the chains show, as the recorder does",
    "contracts": "it writes files",
    "demo": "it runs a local stack",
    "dev": "it runs a local stack",
    "health": "it only reads",
    "init": "it writes a file",
    "merchants balance": "it only reads",
    "merchants statement": "it only reads",
    "migrate": "it keeps its own record, and runs before there is a journal",
    "rotation": "it only reads",
    "run": "it runs a service",
    "solana event-seed": "it only prints, and takes effect only through the settings",
    "solana lookup-table": "it uses no database, and takes effect only through the settings",
}


def commands(command, words=()):
    if command.get_default("run") and words[-1] not in READING:
        yield " ".join(words)
    for action in command._actions:
        if isinstance(action, argparse._SubParsersAction):
            for word, inner in action.choices.items():
                yield from commands(inner, (*words, word))


def test_a_test_sees_each_one_journal():
    routes = {f"{r.method} {r.path}" for r in routes_of("admin") if r.method != "GET"}
    forms = {f"console {form}" for form in (*Action, *FORMS)}
    writing = {*routes, *commands(parser()), *forms}
    tests = "".join(file.read_text() for file in (ROOT / "tests").rglob("test_*.py"))
    seen = set(re.findall(r'\bjournaled\w*\(\s*[\w.]+,\s*"([^"]+)"', tests))
    missing = sorted(writing - seen - NOT_ADMINISTRATIVE.keys())
    assert not missing, f"in some test, run {missing} through tests/support/journaling.py"
    assert NOT_ADMINISTRATIVE.keys() <= writing


def test_a_read_only_token_reaches_only_gets():
    routes = routes_of("admin")
    assert [
        r.path for r in routes if r.method != "GET" and r.access is not Access.ADMIN_WRITE
    ] == []
