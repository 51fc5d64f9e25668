"""`tollway dev` and `tollway demo`, run as a user runs them."""

import asyncio
import json
import os
import re
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path
from signal import SIGKILL

import aiohttp
import psutil
import pytest

from tollway.config.load import load_settings
from tollway.devnet.chains import BASE
from tollway.devnet.stack import SERVICES

TOLLWAY = (sys.executable, "-m", "tollway")


def tollway(*arguments, **env):
    return subprocess.run(
        [*TOLLWAY, *arguments], capture_output=True, text=True, env=os.environ | env
    )


@asynccontextmanager
async def dev(folder, *arguments):
    process = await asyncio.create_subprocess_exec(
        *(*TOLLWAY, "dev", "--dir", folder, "--network", "base sepolia", *arguments),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    try:
        await process.stdout.readuntil(b"Ready.")
        yield process, json.loads((folder / "devnet.json").read_text())
    finally:
        if process.returncode is None:
            process.terminate()
        await process.wait()


def pids(folder):
    return {path.stem: int(path.read_text()) for path in (folder / "pids").iterdir()}


async def is_ready(http, url):
    try:
        async with http.get(f"{url}/readyz") as response:
            return response.ok
    except aiohttp.ClientError:
        return False


async def fees(http, devnet):
    query = {"from": BASE, "to": BASE, "amount": "1000000"}
    async with http.get(f"{devnet['gateway']}/bridge/fees", params=query) as response:
        quote = await response.json()
    return quote["platformFee"], quote["pullFee"]


async def test_dev_restarts_a_service_keeps_its_state_and_stops_with_a_dead_chain(tmp_path):
    own = tmp_path / "own.toml"
    own.write_text(
        '[Fees]\nplatform_bps = 25\npull = 7\n[networks."Base Sepolia"]\nfinal-depth = 4'
    )
    async with aiohttp.ClientSession() as http:
        async with dev(tmp_path, "--settings", own) as (process, devnet):
            assert await fees(http, devnet) == ("2500", "7")
            assert load_settings(Path(devnet["config"]), {}).networks[BASE].final_depth == 4
            first = pids(tmp_path)
            servers = {"nats", "postgres", "iris", "eip155-84532"}
            assert first.keys() == servers | {f"{service}-0" for service in SERVICES}
            async with http.post(
                f"{devnet['admin']}/merchants",
                json={"wallet": "0x" + "12" * 20, "network": "eip155:84532"},
                headers={"Authorization": f"Bearer {devnet['adminToken']}"},
            ) as response:
                merchant = await response.json()

            os.kill(first["burner-0"], SIGKILL)
            await process.stdout.readuntil(b"burner-0 was killed by signal 9; starting it again")
            while not await is_ready(http, devnet["ops"]["burner-0"]):  # noqa: ASYNC110
                await asyncio.sleep(0.1)
            running = pids(tmp_path)
            assert running["burner-0"] != first["burner-0"]

        assert process.returncode == 0
        assert not any(map(psutil.pid_exists, running.values()))

        own.write_text("[fees]\npull = 8")
        async with dev(tmp_path, "--settings", own) as (process, again):
            assert await fees(http, again) == ("0", "8")
            assert again == devnet
            listed = await asyncio.to_thread(
                tollway, "merchants", "list", "--config", again["config"]
            )
            assert merchant["merchantId"] in listed.stdout

            running = pids(tmp_path)
            os.kill(running["eip155-84532"], SIGKILL)
            output, _ = await process.communicate()

    assert process.returncode == 1
    assert b"A local chain that dies loses blocks" in output
    assert not any(map(psutil.pid_exists, running.values()))
    assert not (tmp_path / "devnet.json").exists()


def test_the_demo_pays_the_seller_and_shows_one_trace_through_every_service(tmp_path):
    done = tollway("demo", TMPDIR=str(tmp_path))

    assert done.returncode == 0, done.stderr
    [quoted] = re.findall(r"quotes (0\.24\d+) ", done.stdout)
    assert re.search(rf"seller on Arbitrum Sepolia +0\.000000 +{quoted}\n", done.stdout)
    steps = re.findall(r"^ +[\d.]+ s  (\w+)", done.stdout, re.MULTILINE)
    assert steps == ["paying", "served", "pulled", "burned", "attested", "minted", "settled"]
    assert re.findall(r"spans from (\d) services", done.stdout) == ["7"]
    assert not list(tmp_path.glob("tollway-demo-*"))


async def demonstrated(folder, scheme):
    """The steps, and each party's balances."""
    arguments = ("demo", "--scheme", scheme, "--to", BASE)
    done = await asyncio.to_thread(tollway, *arguments, TMPDIR=str(folder))
    assert done.returncode == 0, done.stderr
    rows = re.findall(r"^  (\w+) on Base Sepolia (.*)", done.stdout, re.MULTILINE)
    steps = re.findall(r"^ +[\d.]+ s  (\w+)", done.stdout, re.MULTILINE)
    return " ".join(steps), {name: figures.split() for name, figures in rows}


async def test_the_demo_shows_a_metered_sale_and_a_channel(tmp_path):
    metered, channel = await asyncio.gather(
        demonstrated(tmp_path, "UPTO"), demonstrated(tmp_path, "batch-settlement")
    )

    steps, balances = metered
    assert steps == "paying served pulled transferred settled"
    assert (balances["buyer"][-1], balances["seller"][-1]) == ("9,999.938750", "0.060450")
    steps, balances = channel
    assert steps == "paying deposited served claimed swept credited refunded transferred settled"
    assert balances["channel"] == ["0.000000", "0.050000", "0.000000"]
    assert (balances["buyer"][-1], balances["seller"][-1]) == ("9,999.980000", "0.019200")


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["demo", "--from", "basse"], "unknown network 'basse'"),
        (["demo", "--to", "eip155:8453"], "mainnets alone or testnets alone"),
        (["demo", "--scheme", "upto", "--from", "stellar:testnet"], "needs an EVM network"),
        (["dev", "--dir", "unused", "--replicas", "0"], "--replicas"),
        (["dev", "--dir", "unused", "--block-time", "nan"], "--block-time"),
        (["dev", "--dir", __file__], "cannot write to"),
    ],
)
def test_bad_arguments_are_named(arguments, complaint):
    done = tollway(*arguments)

    assert done.returncode != 0
    assert complaint in done.stderr
    assert "Traceback" not in done.stderr


def test_dev_refuses_bad_settings_before_it_starts_anything(tmp_path):
    (own := tmp_path / "own.toml").write_text("[fees]\nplatformBps = 6000")

    done = tollway("dev", "--dir", tmp_path / "stack", "--settings", own)

    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.startswith(f"tollway: {own}: fees.platformBps: ")
    assert not (tmp_path / "stack").exists()
