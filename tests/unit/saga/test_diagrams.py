import re

from tests.support.paths import ROOT
from tests.unit.saga.diagrams import COMMAND, END, PAGE, START, redrawn
from tollway.saga.table import State, Trigger


def test_the_diagrams_match_the_table():
    page = PAGE.read_text()
    assert page == redrawn(page), f"run: {COMMAND}"


def test_every_trigger_is_explained():
    rows = re.findall(r"(?m)^\| (`.*?`) \|", PAGE.read_text().partition(START)[0])
    assert sorted(re.findall(r"`(\w+)`", " ".join(rows))) == sorted(Trigger)


def test_no_page_draws_states_by_hand():
    state = "|".join(State)
    drawing = rf"stateDiagram|\b(?:{state})\W* (?:─*[→▶]|-+>) \W*(?:{state})\b"
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        by_hand = re.sub(f"(?s){re.escape(START)}.*{re.escape(END)}", "", page.read_text())
        assert not re.findall(drawing, by_hand), f"{page.name}: link to {PAGE.name} instead"
