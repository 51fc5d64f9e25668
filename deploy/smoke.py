"""Runs Tollway from a buildah container against local servers and chains. scripts/image calls it.

It migrates an empty database, registers a merchant, and sees the gateway become ready and stop.
"""

import asyncio
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from secrets import token_hex
from tempfile import TemporaryDirectory

import psutil
import tomli_w

from tollway.devnet import files
from tollway.devnet.chains import NETWORKS
from tollway.devnet.errors import DevnetError
from tollway.devnet.servers import answers
from tollway.devnet.stack import Options, Stack
from tollway.devnet.supervisor import Program

IMAGES_USER = 65532
STOP_SECONDS = 60

# Gives the command line of `tollway`, with this folder readable and these variables set.
Launcher = Callable[[Path, Mapping[str, str]], list[str]]


def in_container(container: str) -> Launcher:
    def launcher(folder: Path, env: Mapping[str, str]) -> list[str]:
        options = [f"--volume={folder}:{folder}:ro", *(f"--env={k}={v}" for k, v in env.items())]
        return ["buildah", "run", "--network=host", *options, container, "--", "tollway"]

    return launcher


async def smoke(launcher: Launcher, folder: Path, networks: Sequence[str] = NETWORKS) -> int:
    """Returns the user as which the gateway ran. Raises `DevnetError` if a step fails."""
    options = Options(folder / "stack", networks=networks, services=(), progress=print)
    async with Stack(options) as stack:
        supervisor, tollway = stack.supervisor, launcher(*_configure(stack, folder / "config"))
        wallet = await stack.chains[networks[0]].new_wallet()
        for command in (
            ["migrate"],
            ["merchants", "add", "--network", networks[0], "--wallet", wallet],
        ):
            await supervisor.run(Program(name=command[0], command=[*tollway, *command]))

        supervisor.add(Program(name="gateway", command=[*tollway, "run", "gateway"]))
        await supervisor.until("gateway", lambda: answers(stack.http, f"{stack.gateway}/readyz"))
        if not await answers(stack.http, f"{stack.admin}/console/static/console.css"):
            raise DevnetError("the image lacks the console's files")
        launched = psutil.Process(supervisor.pid("gateway"))
        gateway = [launched, *launched.children(recursive=True)][-1]
        user = gateway.uids().effective
        await stack.stop("gateway")
        if (await asyncio.to_thread(psutil.wait_procs, [gateway], STOP_SECONDS))[1]:
            raise DevnetError("the gateway did not stop")
        return user


def _configure(stack: Stack, folder: Path) -> tuple[Path, dict[str, str]]:
    """Writes a configuration that any user can read. Its secrets go in the environment."""
    secrets = {"database": {"url": "env:DATABASE_URL"}, "gateway": {"adminToken": "env:TOKEN"}}
    secrets["webhooks"] = {"encryptionKeys": "env:WEBHOOK_KEY"}
    keyless = {"networks": {id: {"treasuryKey": None, "gasKeys": None} for id in stack.chains}}
    folder.mkdir()
    file = folder / "tollway.toml"
    file.write_text(tomli_w.dumps(files.merged(stack.config, secrets | keyless)))
    for path in (folder, file):
        path.chmod(0o755)
    env = {"DATABASE_URL": stack.database, "TOKEN": stack.admin_token, "WEBHOOK_KEY": token_hex(32)}
    return folder, env | {"TOLLWAY_CONFIG": str(file)}


def main(container: str) -> None:
    with TemporaryDirectory(prefix="tollway-image-") as folder:
        Path(folder).chmod(0o755)
        try:
            user = asyncio.run(smoke(in_container(container), Path(folder)))
        except DevnetError as error:
            sys.exit(str(error))
    print(f"The gateway was ready, as user {user}")
    if user != IMAGES_USER:
        sys.exit(f"expected user {IMAGES_USER}")


if __name__ == "__main__":
    main(sys.argv[1])
