"""Helm, Kubernetes' own programs, promtool and NATS, fetched into the cache when first needed."""

import os
import re
import shutil
import subprocess
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.support.paths import ROOT
from tollway.devnet.cache import cached
from tollway.devnet.packages import from_apt, from_conda

CHART = ROOT / "helm/tollway"
EXAMPLE = CHART / "examples/testnet.yaml"

CONDA_PACKAGES = {
    "helm": "kubernetes-helm",
    "kube-apiserver": "kubernetes-server",
    "etcd": "etcd",
    "docker-compose": "docker-compose",
}
# Debian 13's 2.10.27 does not always rejoin its cluster: see docs/kubernetes.md.
CLUSTER_NATS = (2, 15, 1)
CLUSTER_NATS_SUITE = "forky"
DEBIAN_KEYS = Path("/usr/share/keyrings/debian-archive-keyring.gpg")


@cache
def program(name):
    if name == "promtool":
        return str(cached("prometheus", partial(from_apt, "prometheus")) / "usr/bin/promtool")
    package = CONDA_PACKAGES[name]
    return str(cached(package, partial(from_conda, package)) / "env/bin" / name)


@cache
def nats_for_clusters():
    if found := shutil.which("nats-server"):
        version = re.findall(r"\d+", _output(found, "--version"))
        if tuple(map(int, version[:3])) >= CLUSTER_NATS:
            return found
    folder = cached(f"nats-server-{CLUSTER_NATS_SUITE}", _nats_from_newer_debian)
    return str(next(folder.glob("usr/*bin/nats-server")))


def _nats_from_newer_debian(into):
    """The package alone, from the Debian mirror that the machine uses. Nothing is installed."""
    cure = f"put nats-server {'.'.join(map(str, CLUSTER_NATS))} or later on PATH"
    assert DEBIAN_KEYS.exists(), cure
    sources = _output("apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)")
    mirrors = [uri for uri in sources.split() if uri.endswith("/debian/")]
    assert mirrors, cure
    with TemporaryDirectory(dir=into) as scratch:
        Path(scratch, "lists/partial").mkdir(parents=True)
        source = Path(scratch, "newer.list")
        source.write_text(f"deb [signed-by={DEBIAN_KEYS}] {mirrors[0]} {CLUSTER_NATS_SUITE} main\n")
        apt = ["apt-get", "-qq", f"-oDir::Etc::SourceList={source}", "-oDir::Etc::SourceParts=-"]
        apt += [f"-oDir::State::Lists={scratch}/lists", f"-oDir::Cache={scratch}"]
        _output(*apt, "update")
        _output(*apt, "download", "nats-server", cwd=scratch)
        _output("dpkg", "-x", *Path(scratch).glob("*.deb"), into)


def _output(*command, **options):
    return subprocess.check_output(command, text=True, **options)


def run(name, *arguments, check=True, kubeconfig=os.devnull, **options):
    """No test may find the cluster of whoever runs it."""
    env = {k: v for k, v in os.environ.items() if not k.startswith(("HELM_", "KUBE"))}
    command = [program(name), *map(str, arguments)]
    env["KUBECONFIG"] = str(kubeconfig)
    done = subprocess.run(command, capture_output=True, text=True, env=env, **options)
    assert not (check and done.returncode), done.stdout + done.stderr
    return done
