"""Real Vault, from conda-forge, with the Transit engine."""

import asyncio
import os
import secrets
from base64 import b64encode
from contextlib import asynccontextmanager, closing
from functools import partial

import aiohttp
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.padding import MGF1, OAEP
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.keywrap import aes_key_wrap_with_padding
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    load_pem_public_key,
)

from tests.support.world import until
from tollway.devnet.cache import cached
from tollway.devnet.listeners import Listeners
from tollway.devnet.packages import from_conda

# The policy in docs/keys.md.
POLICY = """
path "transit/keys/tollway-*" { capabilities = ["read"] }
path "transit/sign/tollway-*" { capabilities = ["update"] }
"""


class Vault:
    def __init__(self, url, http, folder):
        self.url, self.folder, self._http = url, folder, http
        self.root_token = self.unseal_key = ""

    async def call(self, method, path, body=None):
        headers = {"X-Vault-Token": self.root_token}
        url = f"{self.url}/v1/{path}"
        async with self._http.request(method, url, json=body, headers=headers) as reply:
            assert reply.ok, await reply.text()
            return await reply.json(content_type=None)

    async def unseal(self):
        await self.call("PUT", "sys/unseal", {"key": self.unseal_key})
        await until(partial(self.has_status, 200), "an unsealed Vault")

    async def has_status(self, status):
        try:
            async with self._http.get(f"{self.url}/v1/sys/health") as reply:
                return reply.status == status
        except aiohttp.ClientConnectionError:
            return False

    async def new_token(self):
        created = await self.call("POST", "auth/token/create", {"policies": ["tollway"]})
        return created["auth"]["client_token"]

    async def create(self, secret=None, **options):
        """Makes a key, or imports a secret of 32 bytes. Returns its name."""
        name, options = f"tollway-{secrets.token_hex(4)}", {"type": "ed25519"} | options
        if secret is None:
            await self.call("POST", f"transit/keys/{name}", options)
        else:
            wrapping = (await self.call("GET", "transit/wrapping_key"))["data"]["public_key"]
            options["ciphertext"] = _wrapped(secret, wrapping)
            await self.call("POST", f"transit/keys/{name}/import", options)
        return name

    def reference(self, name, **options):
        options = {"address": self.url, "token": f"file:{self.folder / 'token'}"} | options
        return f"vault:transit/{name}?" + "&".join(f"{k}={v}" for k, v in options.items())


def _wrapped(secret, wrapping_pem):
    key, aes = Ed25519PrivateKey.from_private_bytes(secret), os.urandom(32)
    pkcs8 = key.private_bytes(Encoding.DER, PrivateFormat.PKCS8, NoEncryption())
    padding = OAEP(MGF1(SHA256()), SHA256(), None)
    wrapped_aes = load_pem_public_key(wrapping_pem.encode()).encrypt(aes, padding)
    return b64encode(wrapped_aes + aes_key_wrap_with_padding(aes, pkcs8)).decode()


@asynccontextmanager
async def real_vault(folder):
    """Not in its dev mode, so that it can be sealed and unsealed."""
    program = await asyncio.to_thread(cached, "vault", partial(from_conda, "vault"))
    with closing(Listeners(folder / "ports.json")) as ports:
        address = ports.address("vault")
        (folder / "vault.hcl").write_text(f"""
            storage "inmem" {{}}
            listener "tcp" {{
                address = "{address}"
                tls_disable = true
            }}
            disable_mlock = true
            disable_clustering = true
        """)
        with (folder / "vault.log").open("w") as log:
            server = await asyncio.create_subprocess_exec(
                *(program / "env/bin/vault", "server", f"-config={folder / 'vault.hcl'}"),
                stdout=log,
                stderr=log,
                env={"HOME": str(folder), "DBUS_SESSION_BUS_ADDRESS": "disabled:"},
            )
        try:
            async with aiohttp.ClientSession() as http:
                await _set_up(vault := Vault(f"http://{address}", http, folder))
                yield vault
        finally:
            server.kill()
            await server.wait()


async def _set_up(vault):
    await until(partial(vault.has_status, 501), "Vault")
    made = await vault.call("PUT", "sys/init", {"secret_shares": 1, "secret_threshold": 1})
    vault.root_token, [vault.unseal_key] = made["root_token"], made["keys"]
    await vault.unseal()
    await vault.call("POST", "sys/mounts/transit", {"type": "transit"})
    await vault.call("PUT", "sys/policies/acl/tollway", {"policy": POLICY})
    (vault.folder / "token").write_text(await vault.new_token() + "\n")
