import json
import os
import re
import runpy
import shutil
import subprocess
import sys

import pytest

from tests.ecosystem.deployment.programs import ROOT, run
from tests.support.world import BASE

DEPLOY = ROOT / "deploy"


def test_the_compose_file_is_valid_and_listens_on_loopback_alone():
    run("docker-compose", "--file", DEPLOY / "compose.yaml", "config", "-q")
    shown = run("docker-compose", "--file", DEPLOY / "compose.yaml", "config", "--format=json")
    services = json.loads(shown.stdout)["services"].values()
    assert {port["host_ip"] for service in services for port in service["ports"]} == {"127.0.0.1"}


@pytest.fixture(scope="module")
def target(tmp_path_factory):
    """Runs the Dockerfile's COPY and its install here, with no container."""
    tmp_path = tmp_path_factory.mktemp("image")
    dockerfile = (DEPLOY / "Dockerfile").read_text().replace("\\\n", "")
    source, target = tmp_path / "source", tmp_path / "tollway"
    source.mkdir()
    for names in re.findall(r"^COPY (?!--from)(.*) \S+$", dockerfile, re.MULTILINE):
        for name in names.split():
            assert f"!{name}" in (DEPLOY / "Dockerfile.dockerignore").read_text().split()
            (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / name)
    [install] = re.findall(r"^RUN --mount=\S+ +(uv .*)", dockerfile, re.MULTILINE)
    install = install.replace("/opt/tollway", str(target)).replace("python3", sys.executable)
    install = install.replace(" --no-cache --compile-bytecode", "")  # They take most of the time.
    env = os.environ | {"PATH": f"{os.environ['PATH']}:{ROOT}/.tools/bin"}
    subprocess.run(install, shell=True, cwd=source, env=env, check=True)
    return target


def test_the_dockerfiles_install_gives_every_service_at_the_locks_pins(target, tmp_path):
    found = (path.stem.partition("-") for path in target.glob("lib/*/site-packages/*.dist-info"))
    installed = {name.lower().replace("_", "-"): version for name, _, version in found}
    pins = re.findall(r"^([\w-]+)==(\S+)", (ROOT / "requirements.lock").read_text(), re.MULTILINE)
    del installed["tollway"]
    assert set(installed.items()) <= set(pins)
    assert not {"pytest", "mypy", "vyper", "x402"} & installed.keys()
    subprocess.run([target / "bin/python", "-c", IMPORT_ALL], cwd=tmp_path, check=True)


async def test_the_image_scripts_check_passes_on_that_install(target, tmp_path):
    """All of scripts/image but buildah, which takes minutes and root."""
    subprocess.check_call(["bash", "-n", ROOT / "scripts/image"])  # noqa: ASYNC221
    script = runpy.run_path(DEPLOY / "smoke.py")
    assert f"\nUSER {script['IMAGES_USER']}:" in (DEPLOY / "Dockerfile").read_text()

    def launcher(_, env):
        return ["env", *(f"{name}={value}" for name, value in env.items()), f"{target}/bin/tollway"]

    assert await script["smoke"](launcher, tmp_path, [BASE]) == os.geteuid()


IMPORT_ALL = """
import importlib, pkgutil, tollway
signers = [f"signers.{extra}" for extra in ("pkcs11", "awskms", "gcpkms", "vault")]
left_out = tuple(f"tollway.{name}" for name in ("__main__", "devnet", *signers))
for module in pkgutil.walk_packages(tollway.__path__, "tollway.", onerror=print):
    if not module.name.startswith(left_out):
        importlib.import_module(module.name)
"""
