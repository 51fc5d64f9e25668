"""Helm, Kubernetes' own programs, promtool and NATS, fetched into the cache when first needed."""

import os
import re
import shutil
import subprocess
from functools import cache, partial

from tests.support.debian import from_debian_suite
from tests.support.paths import ROOT
from tollway.devnet.cache import cached
from tollway.devnet.packages import from_apt, from_conda

CHART = ROOT / "helm/tollway"
EXAMPLE = CHART / "examples/testnet.yaml"
CLOUD_EXAMPLE = CHART / "examples/cloud.yaml"

CONDA_PACKAGES = {
    "helm": "kubernetes-helm",
    "kube-apiserver": "kubernetes-server",
    "etcd": "etcd",
    "docker-compose": "docker-compose",
}
# Debian 13's 2.10.27 does not always rejoin its cluster: see docs/kubernetes.md.
CLUSTER_NATS = (2, 15, 1)
CLUSTER_NATS_SUITE = "forky"


@cache
def program(name):
    if name == "promtool":
        return str(cached("prometheus", partial(from_apt, "prometheus")) / "usr/bin/promtool")
    package = CONDA_PACKAGES[name]
    return str(cached(package, partial(from_conda, package)) / "env/bin" / name)


@cache
def nats_for_clusters():
    if found := shutil.which("nats-server"):
        version = re.findall(r"\d+", subprocess.check_output([found, "--version"], text=True))
        if tuple(map(int, version[:3])) >= CLUSTER_NATS:
            return found
    cure = f"put nats-server {'.'.join(map(str, CLUSTER_NATS))} or later on PATH"
    fetch = partial(from_debian_suite, CLUSTER_NATS_SUITE, ["nats-server"], cure)
    folder = cached(f"nats-server-{CLUSTER_NATS_SUITE}", fetch)
    return str(next(folder.glob("usr/*bin/nats-server")))


def run(name, *arguments, check=True, kubeconfig=os.devnull, **options):
    """No test may find the cluster of whoever runs it."""
    env = {k: v for k, v in os.environ.items() if not k.startswith(("HELM_", "KUBE"))}
    command = [program(name), *map(str, arguments)]
    env["KUBECONFIG"] = str(kubeconfig)
    done = subprocess.run(command, capture_output=True, text=True, env=env, **options)
    assert not (check and done.returncode), done.stdout + done.stderr
    return done
