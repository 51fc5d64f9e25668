"""A real kube-apiserver on loopback. It has no nodes and no controllers."""

import asyncio
import json
import secrets
import ssl
from base64 import b64encode
from contextlib import asynccontextmanager

import aiohttp

from tests.ecosystem.deployment.programs import CHART, program, run
from tests.ecosystem.deployment.servers import issue_certificates
from tests.support.world import until
from tollway.devnet.supervisor import Program, Supervisor

GROUPS = {
    "deployments": "apis/apps/v1",
    "networkpolicies": "apis/networking.k8s.io/v1",
    "jobs": "apis/batch/v1",
    "horizontalpodautoscalers": "apis/autoscaling/v2",
    "scaledobjects": "apis/keda.sh/v1alpha1",
}
# Only their names: what is inside these objects is not held to their makers' schemas.
CUSTOM_KINDS = [
    ("keda.sh", "v1alpha1", "ScaledObject"),
    ("monitoring.coreos.com", "v1", "ServiceMonitor"),
    ("monitoring.coreos.com", "v1", "PrometheusRule"),
]


class Cluster:
    def __init__(self, url, http, kubeconfig):
        self.url = url
        self.http = http
        self.kubeconfig = kubeconfig

    async def call(self, method, path, body=None):
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        options = {"data": json.dumps(body), "headers": {"Content-Type": kind}} if body else {}
        async with self.http.request(method, f"{self.url}/{path}", **options) as response:
            assert response.ok, await response.text()
            return await response.json()

    async def namespace(self, name):
        labels = {"pod-security.kubernetes.io/enforce": "restricted"}
        await self.call("POST", "api/v1/namespaces", {"metadata": {"name": name, "labels": labels}})
        return Namespace(self, name)


class Namespace:
    def __init__(self, cluster, name):
        self.cluster = cluster
        self.name = name

    async def call(self, method, path, body=None):
        group = GROUPS.get(path.partition("/")[0], "api/v1")
        return await self.cluster.call(method, f"{group}/namespaces/{self.name}/{path}", body)

    async def all(self, plural):
        return {
            item["metadata"]["name"]: item for item in (await self.call("GET", plural))["items"]
        }

    async def secret(self, name, **data):
        """Gives a reference to each key."""
        encoded = {key: b64encode(value.encode()).decode() for key, value in data.items()}
        await self.call("POST", "secrets", {"metadata": {"name": name}, "data": encoded})
        return [{"name": name, "key": key} for key in data]

    async def helm(self, verb, *options, values=None):
        arguments = (verb, "tollway", CHART, f"--namespace={self.name}", *options, "--values=-")
        given = {"input": json.dumps(values or {}), "kubeconfig": self.cluster.kubeconfig}
        return await asyncio.to_thread(run, "helm", *arguments, **given)


@asynccontextmanager
async def open_cluster(folder):
    etcd, apiserver = [await asyncio.to_thread(program, n) for n in ("etcd", "kube-apiserver")]
    async with Supervisor(folder) as supervisor:
        store, peers = (f"http://{supervisor.listeners.address(n)}" for n in ("etcd", "peers"))
        tls, token = issue_certificates(folder), secrets.token_hex(16)
        (folder / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
        etcd_command = [
            *(etcd, f"--data-dir={folder}/etcd", f"--listen-peer-urls={peers}"),
            *(f"--listen-client-urls={store}", f"--advertise-client-urls={store}"),
            *(f"--initial-advertise-peer-urls={peers}", f"--initial-cluster=default={peers}"),
        ]
        flags = {
            "etcd-servers": store,
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "endpoint-reconciler-type": "none",
            "secure-port": supervisor.listeners.port("apiserver"),
            "tls-cert-file": tls.certificate,
            "tls-private-key-file": tls.key,
            "service-cluster-ip-range": "10.0.0.0/24",
            "service-account-issuer": "https://localhost",
            "service-account-key-file": tls.key,
            "service-account-signing-key-file": tls.key,
            "token-auth-file": folder / "tokens.csv",
            "authorization-mode": "RBAC",
            "disable-admission-plugins": "ServiceAccount",
        }
        command = [apiserver, *(f"--{name}={value}" for name, value in flags.items())]
        supervisor.add(Program(name="etcd", command=etcd_command, is_server=True, stop_seconds=1))
        supervisor.add(Program(name="apiserver", command=command, stop_seconds=1))

        url = f"https://{supervisor.listeners.address('apiserver')}"
        kubeconfig = folder / "kubeconfig"
        kubeconfig.touch(0o600)
        kubeconfig.write_text(json.dumps(_kubeconfig(url, tls.authority, token)))
        connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=tls.authority))
        headers = {"Authorization": f"Bearer {token}"}
        async with aiohttp.ClientSession(connector=connector, headers=headers) as http:

            async def answers(path):
                try:
                    async with http.get(f"{url}/{path}") as response:
                        return response.ok
                except aiohttp.ClientError:
                    return False

            await supervisor.until("apiserver", lambda: answers("readyz"))
            cluster = Cluster(url, http, kubeconfig)
            for group, version, kind in CUSTOM_KINDS:
                definitions = "apis/apiextensions.k8s.io/v1/customresourcedefinitions"
                await cluster.call("POST", definitions, _definition(group, version, kind))
                path = f"apis/{group}/{version}/{kind.lower()}s"
                await until(lambda path=path: answers(path), kind)
            yield cluster


def _kubeconfig(url, authority, token):
    server = {"server": url, "certificate-authority": str(authority)}
    return {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "test",
        "clusters": [{"name": "test", "cluster": server}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
    }


def _definition(group, version, kind):
    plural = f"{kind.lower()}s"
    anything = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": True, "storage": True, "schema": anything}],
        },
    }
