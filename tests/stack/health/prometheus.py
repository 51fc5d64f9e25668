"""Runs the chart's own alert rules on what the services really export.

The rules wait for up to an hour. So two scrapes are carried forward: what grew between them goes on
growing, and the rest stays as it is.
"""

import asyncio
import json
import math
import re
from contextlib import suppress
from time import monotonic

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

from tests.ecosystem.deployment.programs import CHART, run

ALERTS = CHART / "files/alerts.yaml"
WATCHED = set(re.findall(r"tollway_\w+", ALERTS.read_text()))
MINUTES = 70
SCRAPE_SECONDS = 2
# A duration below this is the usual wait between two looks.
STALL_SECONDS = 3


async def scrape(http, pods):
    """By series. A pod that does not answer has none, as in Prometheus."""

    async def samples(pod, url):
        with suppress(aiohttp.ClientError, TimeoutError):
            timeout = aiohttp.ClientTimeout(SCRAPE_SECONDS)
            async with http.get(f"{url}/metrics", timeout=timeout) as reply:
                families = text_string_to_metric_families(await reply.text())
            return [(pod, each) for family in families for each in family.samples]
        return []

    found = await asyncio.gather(*(samples(pod, url) for pod, url in pods.items()))
    return {
        f"{sample.name}{{{_labels(sample.labels | {'pod': pod})}}}": sample.value
        for pod, sample in (each for some in found for each in some)
        if sample.name in WATCHED
    }


def _labels(labels):
    return ", ".join(f'{name}="{value}"' for name, value in sorted(labels.items()))


def carried_forward(series, before, after, seconds):
    name = series.partition("{")[0]
    if name.endswith("_total"):
        return f"0+{60 * max(after - before, 0) / seconds:f}x{MINUTES}"
    if name.endswith("_timestamp_seconds"):
        return f"0+60x{MINUTES}" if after else f"0x{MINUTES}"
    is_duration = re.search("_(stalled|behind|lag)_seconds", name)
    step = 60 if is_duration and after > max(before, STALL_SECONDS) else 0
    return f"{min(after, 1e18) if math.isinf(after) else after:f}+{step}x{MINUTES}"


class Prometheus:
    def __init__(self, world):
        self._world = world
        self._story = world.stack.dir / "story.json"
        self.pods = dict(world.stack.ops)

    async def firing(self):
        """Each alert that would fire if things stayed as they are, with its labels' values."""
        began, before = monotonic(), await scrape(self._world.http, self.pods)
        # The time over which rates are measured.
        await asyncio.sleep(1)
        after = await scrape(self._world.http, self.pods)
        seconds = monotonic() - began
        series = [
            {"series": name, "values": carried_forward(name, before.get(name, 0), value, seconds)}
            for name, value in after.items()
        ]
        # promtool has no way to list alerts but to find that none was expected.
        question = {"expr": 'ALERTS{alertstate="firing"}', "eval_time": f"{MINUTES}m"}
        test = {"interval": "1m", "input_series": series, "promql_expr_test": [question]}
        story = {"rule_files": [str(ALERTS)], "evaluation_interval": "5m", "tests": [test]}
        self._story.write_text(json.dumps(story))
        done = await asyncio.to_thread(run, "promtool", "test", "rules", self._story, check=False)
        said = done.stdout + done.stderr
        assert not done.returncode or "got:" in said, said
        alerts = re.findall(r"\{([^{}]*)\}", said.partition("got:")[2])
        return [set(re.findall(r'="([^"]*)"', alert)) for alert in alerts]
