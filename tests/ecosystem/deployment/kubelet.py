"""Runs the pods that an API server describes as plain processes.

Each gets its own command, its own environment and its own volumes, and nothing else. Two things
are translated: a mount path becomes a folder, and a container port a free one on loopback.
"""

import asyncio
import os
import sys
from base64 import b64decode
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from tests.support.world import until
from tollway.devnet.servers import answers
from tollway.devnet.supervisor import Program

# The gateway takes the ports at which the world looks for it.
WORLDS_PORTS = {"seller": "gateway", "admin": "admin"}


@dataclass
class Pod:
    name: str
    root: Path
    env: dict
    # By the port's name.
    addresses: dict

    async def exec(self, *arguments, **env):
        pipe = asyncio.subprocess.PIPE
        process = await asyncio.create_subprocess_exec(
            _in_image("tollway"), *arguments, env=os.environ | self.env | env, stdout=pipe
        )
        out, _ = await process.communicate()
        return process.returncode, out.decode()


class Kubelet:
    def __init__(self, namespace, stack):
        self.namespace = namespace
        self.supervisor = stack.supervisor
        self.http = stack.http
        self.pods = {}

    async def run_hook(self):
        """Waits for the Job that Helm makes, runs it, and tells Helm."""
        [(name, job)] = (await until(lambda: self.namespace.all("jobs"), "the hook")).items()
        assert not await self.namespace.all("deployments")
        _, program = await self._prepare(name, job["spec"]["template"]["spec"])
        await self.supervisor.run(program)
        await complete(self.namespace, name)

    async def run_deployments(self):
        """One pod of each. Returns once every probe of every pod passes."""

        async def start(name, spec):
            pod, program = await self._prepare(name, spec)
            self.pods[name] = pod
            if "args" not in spec["containers"][0]:  # It only waits for commands.
                return
            self.supervisor.add(program)
            for kind in ("startup", "readiness", "liveness"):
                probe = spec["containers"][0][f"{kind}Probe"]["httpGet"]
                url = f"http://{pod.addresses[probe['port']]}{probe['path']}"
                await self.supervisor.until(name, lambda url=url: answers(self.http, url))

        deployments = (await self.namespace.all("deployments")).items()
        await asyncio.gather(*(start(n, d["spec"]["template"]["spec"]) for n, d in deployments))

    async def _prepare(self, name, spec):
        [container] = spec["containers"]
        root = self.supervisor.folder / "pods" / name
        addresses, translations = {}, {}
        for port in container.get("ports", ()):
            listener = WORLDS_PORTS.get(port["name"], f"{name}-{port['name']}")
            addresses[port["name"]] = self.supervisor.listeners.address(listener)
            translations[f"0.0.0.0:{port['containerPort']}"] = addresses[port["name"]]
        mounts = {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}
        translations |= {path: f"{root}{path}" for path in mounts.values()}

        def translated(text):
            for inside, outside in translations.items():
                text = text.replace(inside, outside)
            return text

        for volume in spec["volumes"]:
            folder = Path(translations[mounts[volume["name"]]])
            await asyncio.to_thread(folder.mkdir, parents=True)
            for file, content in (await self._content(volume)).items():
                (folder / file).write_text(translated(content))
        env = {entry["name"]: translated(entry["value"]) for entry in container["env"]}
        command = [_in_image(container["command"][0]), *container.get("args", ())]
        return Pod(name, root, env, addresses), Program(name=name, command=command, env=env)

    async def _content(self, volume):
        if source := volume.get("configMap"):
            return (await self.namespace.call("GET", f"configmaps/{source['name']}"))["data"]
        files = {}
        for source in volume["projected"]["sources"]:
            if given := source.get("configMap"):
                data = await self._content({"configMap": given})
                files |= {item["path"]: data[item["key"]] for item in given["items"]}
                continue
            data = (await self.namespace.call("GET", f"secrets/{source['secret']['name']}"))["data"]
            files |= {
                i["path"]: b64decode(data[i["key"]]).decode() for i in source["secret"]["items"]
            }
        return files


async def complete(namespace, job):
    now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
    conditions = [{"type": t, "status": "True"} for t in ("SuccessCriteriaMet", "Complete")]
    status = {"startTime": now, "completionTime": now, "succeeded": 1, "conditions": conditions}
    await namespace.call("PATCH", f"jobs/{job}/status", {"status": status})


def _in_image(command):
    return str(Path(sys.executable).with_name(command))
