import json
import re
from pathlib import Path

import yaml

from tests.ecosystem.deployment.programs import CHART, ROOT, run
from tollway.saga.table import RESUMABLE, State

ALERTS = CHART / "files/alerts.yaml"
STORIES = Path(__file__).with_name("alerts.test.yaml")
RULES = [rule for group in yaml.safe_load(ALERTS.read_text())["groups"] for rule in group["rules"]]


def test_each_alert_fires_when_it_should_and_not_otherwise():
    run("promtool", "test", "rules", STORIES)
    told = set(re.findall(r'alertname="(\w+)"', STORIES.read_text()))
    assert told == {rule["alert"] for rule in RULES}


def test_each_alert_links_to_a_heading():
    codes = [state.value for state in (*RESUMABLE, State.PULL_REVERSED)]
    for rule in RULES:
        page, _, anchor = rule["annotations"]["runbook_url"].partition("#")
        headings = re.findall(r"^#+ (.*)", (ROOT / page).read_text(), re.MULTILINE)
        anchors = {re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings}
        assert set(codes if "$labels.code" in anchor else [anchor]) <= anchors, rule["alert"]


def test_the_dashboards_queries_are_promql(tmp_path):
    panels = json.loads((CHART / "files/dashboard.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel.get("targets", ())]
    queries = [query.replace("$__rate_interval", "1m") for query in queries]
    rules = [{"record": f"q{number}", "expr": query} for number, query in enumerate(queries)]
    file = tmp_path / "rules.yaml"
    file.write_text(json.dumps({"groups": [{"name": "dashboard", "rules": rules}]}))
    assert f"{len(queries)} rules found" in run("promtool", "check", "rules", file).stdout
