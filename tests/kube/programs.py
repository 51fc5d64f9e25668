"""Helm, Kubernetes' own programs and promtool, fetched into the cache when first needed."""

import os
import subprocess
from functools import cache, partial
from pathlib import Path

from tollway.devnet.cache import cached
from tollway.devnet.packages import from_apt, from_conda

ROOT = Path(__file__).parents[2]
CHART = ROOT / "helm/tollway"
EXAMPLE = CHART / "examples/testnet.yaml"

CONDA_PACKAGES = {
    "helm": "kubernetes-helm",
    "kube-apiserver": "kubernetes-server",
    "etcd": "etcd",
    "docker-compose": "docker-compose",
}


@cache
def program(name):
    if name == "promtool":
        return str(cached("prometheus", partial(from_apt, "prometheus")) / "usr/bin/promtool")
    package = CONDA_PACKAGES[name]
    return str(cached(package, partial(from_conda, package)) / "env/bin" / name)


def run(name, *arguments, check=True, kubeconfig=os.devnull, **options):
    """No test may find the cluster of whoever runs it."""
    env = {k: v for k, v in os.environ.items() if not k.startswith(("HELM_", "KUBE"))}
    command = [program(name), *map(str, arguments)]
    env["KUBECONFIG"] = str(kubeconfig)
    done = subprocess.run(command, capture_output=True, text=True, env=env, **options)
    assert not (check and done.returncode), done.stdout + done.stderr
    return done
