"""The supervisor and the servers, without Tollway's services."""

import asyncio
import json
import os
import socket
import sys
import tomllib
from signal import SIGKILL

import asyncpg
import nats
import psutil
import pytest

from tests.support.world import holds
from tollway.devnet.chains import BASE
from tollway.devnet.errors import DevnetError
from tollway.devnet.evm.calls import call, transact
from tollway.devnet.listeners import Listeners
from tollway.devnet.stack import Options, Stack
from tollway.devnet.supervisor import Program, Supervisor

HOST_A_STACK = """
import asyncio, pathlib, sys
from tollway.devnet.stack import Options, Stack

async def main():
    async with Stack(Options(pathlib.Path(sys.argv[1]), networks=["eip155:84532"], services=())):
        print("ready", flush=True)
        await asyncio.Future()

asyncio.run(main())
"""


def bare(folder, **options):
    return Stack(Options(folder, **{"networks": [BASE], "services": ()} | options))


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def pid_of(stack, name):
    return int((stack.dir / f"pids/{name}.pid").read_text())


async def sql(stack, query):
    connection = await asyncpg.connect(stack.database)
    try:
        return await connection.fetchval(query)
    finally:
        await connection.close()


async def test_servers_come_back_from_kill_9_and_all_state_survives_a_stop(tmp_path):
    ours = set(psutil.Process().children(recursive=True))
    async with bare(tmp_path) as stack:
        chain = stack.chains[BASE]
        wallet = await chain.new_wallet()
        await transact(chain.rpc, call(chain.network.usdc, "mint(address,uint256)", wallet, 7))
        await sql(stack, "CREATE TABLE kept AS SELECT 42 AS answer")
        async with await nats.connect(stack.nats) as bus:
            await bus.jetstream().add_stream(name="kept", subjects=["kept"])
            await bus.jetstream().publish("kept", b"42")

        for name in ("postgres", "nats"):
            killed = pid_of(stack, name)
            os.kill(killed, SIGKILL)
            await holds(lambda: pid_of(stack, name) != killed, "a restart")  # noqa: B023
            await stack.supervisor.until_ready(name)

        assert await sql(stack, "SHOW fsync") == "on"
        described = json.loads((tmp_path / "devnet.json").read_text())
        started = set(psutil.Process().children(recursive=True)) - ours

    assert len(started) >= 4
    await holds(lambda: all(map(is_gone, started)), "every process to end")
    assert not (tmp_path / "devnet.json").exists()
    assert not any((tmp_path / "pids").iterdir())

    async with bare(tmp_path) as stack:
        assert stack.describe() == described
        assert await stack.chains[BASE].balance(wallet) == 7
        assert await sql(stack, "SELECT answer FROM kept") == 42
        async with await nats.connect(stack.nats) as bus:
            assert (await bus.jetstream().get_msg("kept", 1)).data == b"42"


async def test_a_killed_supervisor_leaves_no_process_and_loses_no_block(tmp_path):
    host = await asyncio.create_subprocess_exec(
        sys.executable, "-c", HOST_A_STACK, tmp_path, stdout=asyncio.subprocess.PIPE
    )
    try:
        assert await host.stdout.readline() == b"ready\n"
        with pytest.raises(DevnetError, match="in use by another"):
            await bare(tmp_path).__aenter__()
        assert (tmp_path / "devnet.json").exists()
        started = psutil.Process(host.pid).children(recursive=True)
    finally:
        host.kill()
        await host.wait()

    async with bare(tmp_path) as stack:
        await holds(lambda: all(map(is_gone, started)), "every process to end")
        chain = stack.chains[BASE]
        assert await chain.balance(chain.local.address_of(chain.genesis.buyer_keys[9])) == 10**10


async def test_a_chain_that_dies_ends_the_stack_and_its_folder(tmp_path):
    async with bare(tmp_path) as stack:
        os.kill(pid_of(stack, "eip155-84532"), SIGKILL)
        assert "eip155-84532 was killed by signal 9" in str(await stack.supervisor.failure())

    with pytest.raises(DevnetError, match="eip155-84532 was not stopped cleanly"):
        await bare(tmp_path).__aenter__()


async def test_overrides_see_the_generated_configuration(tmp_path):
    async def put_a_proxy_first(config):
        urls = ["http://127.0.0.1:1", *config["networks"][BASE]["rpcUrls"]]
        return {"networks": {BASE: {"rpcUrls": urls}}, "fees": {"platformBps": 5}}

    async with bare(tmp_path, overrides=put_a_proxy_first) as stack:
        written = tomllib.loads(stack.config_file.read_text())

    assert written["fees"] == {"platformBps": 5}
    assert written["networks"][BASE]["rpcUrls"] == ["http://127.0.0.1:1", stack.chains[BASE].url]
    assert written["networks"][BASE]["finalDepth"] == 3
    assert {path.stat().st_mode & 0o777 for path in (tmp_path / "secrets").iterdir()} == {0o600}


async def test_a_held_process_stays_down_while_another_is_restarted(tmp_path):
    async with Supervisor(tmp_path) as supervisor:
        for name in ("held", "free"):
            supervisor.add(Program(name=name, command=["sleep", "600"]))

        await supervisor.kill("held", hold=True)
        await supervisor.kill("free")
        await holds(lambda: supervisor.pid("free"), "a restart")
        assert supervisor.pid("held") is None

        supervisor.start("held")
        assert supervisor.pid("held") == int(supervisor.pid_file("held").read_text())


async def test_a_program_that_cannot_start_is_reported_with_its_log(tmp_path):
    async def never():
        return False

    async with Supervisor(tmp_path) as supervisor:
        supervisor.add(Program(name="broken", command=["sh", "-c", "echo bad setting; exit 2"]))

        with pytest.raises(DevnetError, match=r"(?s)broken keeps failing.*bad setting"):
            await supervisor.until("broken", never)


def test_a_port_that_someone_took_is_replaced_and_the_others_are_kept(tmp_path):
    first = Listeners(tmp_path / "ports.json")
    taken, kept = first.port("taken"), first.port("kept")

    with socket.create_server(("127.0.0.1", taken)):
        second = Listeners(tmp_path / "ports.json")
        assert second.port("taken") not in (taken, kept)
        assert second.port("kept") == kept
    first.close()
    second.close()
