"""schemathesis on both listeners, with valid credentials, against their own /openapi.json.

For a longer run, set FUZZ_EXAMPLES (requests per route), FUZZ_SEED and FUZZ_PHASES.
"""

import asyncio
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.receiver import LOOPBACK_WEBHOOKS
from tests.support.world import BASE, QUICK, open_world, until

EXAMPLES = os.environ.get("FUZZ_EXAMPLES", "10")
SEED = os.environ.get("FUZZ_SEED", "402")
CHECKS = (
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_schema_conformance",
)
# A 503 is the refusal that a busy machine may rightly give. The log shows if one hid a fault.
CONFIG = '[checks.not_a_server_error]\nexpected-statuses = ["2xx", "3xx", "4xx", "503"]\n'


@pytest.fixture(scope="module")
async def fuzzed(tmp_path_factory):
    """Only the recorder calls a webhook's URL, so with none no made-up URL is ever called."""
    async with open_world(
        tmp_path_factory.mktemp("fuzzed"),
        networks=[BASE],
        services=("gateway", "coordinator", "puller", "burner"),
        settings=QUICK | LOOPBACK_WEBHOOKS,
    ) as world:
        yield world


async def real_values(world):
    """A merchant with a payment, a payout and a webhook, and the values that name them."""
    seller = await world.seller(BASE)
    payment, unspent = await world.pay(seller, BASE), await world.sign(seller, BASE)
    url = f"{world.stack.gateway}/nowhere"
    _, endpoint = await seller.api("POST", "/webhooks", {"url": url})

    async def payout():
        return (await payment.status()).get("payoutId")

    paths = {
        **dict.fromkeys(("m", "merchants"), seller.id),
        **dict.fromkeys(("settlements", "status"), payment.id),
        "payouts": await until(payout, "a payout"),
        "webhooks": endpoint["endpointId"],
        "networks": BASE,
        "denied": await world.chains[BASE].new_wallet(),
    }
    fields = {
        **dict.fromkeys(("network", "from", "to", "buyerNetwork", "sellerNetwork"), BASE),
        **unspent.body,
        "merchantId": seller.id,
        "wallet": seller.wallet,
        "amount": "100000",
        "url": url,
    }
    return seller, {"paths": paths, "fields": fields}


@pytest.mark.parametrize("listener", ["seller", "admin"])
async def test_no_request_gives_a_500_or_a_reply_outside_the_schema(fuzzed, tmp_path, listener):
    stack, (seller, real) = fuzzed.stack, await real_values(fuzzed)
    url, token = {
        "seller": (stack.gateway, seller.key),
        "admin": (stack.admin, stack.admin_token),
    }[listener]
    log = stack.supervisor.log("gateway-0")
    logged = log.stat().st_size
    (tmp_path / "schemathesis.toml").write_text(CONFIG)

    process = await asyncio.create_subprocess_exec(
        *(Path(sys.executable).with_name("schemathesis"), "run", f"{url}/openapi.json"),
        f"--header=Authorization: Bearer {token}",
        f"--checks={','.join(CHECKS)}",
        f"--max-examples={EXAMPLES}",
        f"--seed={SEED}",
        f"--phases={os.environ.get('FUZZ_PHASES', 'fuzzing')}",
        *("--generation-database=none", "--no-shrink", "--suppress-health-check=all"),
        *("--max-redirects=0", "--request-timeout=120", "--warnings=off", "--no-color"),
        # Nothing else, so that no proxy setting reaches it.
        env={
            "SCHEMATHESIS_HOOKS": str(Path(__file__).with_name("hooks.py")),
            "REAL_VALUES": json.dumps(real),
        },
        cwd=tmp_path,
        start_new_session=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    try:
        report = (await process.communicate())[0].decode()
    finally:
        if process.returncode is None:
            process.kill()

    print(report)
    # /verify and /settle answer a fault with a refusal, which only the log tells from others.
    lines = map(json.loads, log.read_bytes()[logged:].splitlines())
    faults = {line["error"] for line in lines if line["level"] == "error" and "error" in line}
    assert not faults, "\n\n".join(faults)
    assert process.returncode == 0
    selected, described = re.search(r"Selected: (\d+)/(\d+)", report).groups()
    assert selected == described == re.search(r"Tested: (\d+)", report)[1]
    served = set((tmp_path / "served").read_text().splitlines())
    print(f"{len(served)} of {described} routes gave a 2xx")
    assert len(served) > int(described) / 2
