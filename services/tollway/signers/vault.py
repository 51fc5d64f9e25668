"""Ed25519 keys in Vault's Transit engine: `vault:MOUNT/NAME`."""

import asyncio
import os
from base64 import b64decode, b64encode
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from typing import Any, Final, TypeVar

import hvac
import requests
from hvac import exceptions as vault
from yarl import URL

from tollway.chains.ports import Misconfigured, Unavailable
from tollway.chains.remote_keys import Curve, RemoteKey
from tollway.config.connections import Outbound
from tollway.config.proxies import is_loopback
from tollway.config.secrets import ConfigError, is_reference, reveal
from tollway.config.urls import http_url
from tollway.signers.options import name_and_options
from tollway.signers.overlap import CALL_SECONDS

_T = TypeVar("_T")

SERVICE_ACCOUNT_TOKEN: Final = "file:/var/run/secrets/kubernetes.io/serviceaccount/token"
MAX_CALLS_AT_ONCE: Final = 8

_OPTIONS: Final = ("version", "address", "namespace", "token", "role", "auth")
_MISTAKES: Final = (vault.Forbidden, vault.InvalidPath, vault.InvalidRequest)


class _Session:
    """hvac's blocking client, on threads of its own, so that a hung Vault holds up nothing else."""

    def __init__(self, where: str, options: dict[str, str], outbound: Outbound) -> None:
        address = options.get("address") or os.environ.get("VAULT_ADDR", "").strip()
        address = http_url(address, f"{where}: address, or VAULT_ADDR")
        self._role, self._auth = options.get("role"), options.get("auth", "kubernetes")
        usual_token = SERVICE_ACCOUNT_TOKEN if self._role else "env:VAULT_TOKEN"
        self._token = options.get("token", usual_token)
        if not is_reference(self._token):
            raise Misconfigured(f"{where}: token: expected env:NAME or file:PATH")
        self._http = requests.Session()
        self._http.trust_env = outbound.use_proxy and not is_loopback(URL(address).host or "")
        self._http.verify = os.environ.get("VAULT_CACERT") or outbound.ca_file or True
        self.client = hvac.Client(
            address,
            token="",
            namespace=options.get("namespace") or os.environ.get("VAULT_NAMESPACE"),
            timeout=CALL_SECONDS,
            session=self._http,
        )
        self._threads = ThreadPoolExecutor(MAX_CALLS_AT_ONCE, "vault")

    async def run(self, call: Callable[[], _T]) -> _T:
        return await asyncio.wrap_future(self._threads.submit(self._logged_in, call))

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._http.close()

    def _logged_in(self, call: Callable[[], _T]) -> _T:
        if self.client.token:
            try:
                return call()
            except vault.Forbidden:
                pass  # The token has expired, or an agent has written a new one.
        secret = reveal(self._token)
        if self._role:
            self.client.auth.kubernetes.login(self._role, secret, mount_point=self._auth)
        else:
            self.client.token = secret
        return call()


class VaultKey:
    def __init__(self, session: _Session, mount: str, name: str, version: int) -> None:
        self._session = session
        self._transit = session.client.secrets.transit
        self._key = {"name": name, "mount_point": mount}
        self._version = version
        self._where = f"vault:{mount}/{name}"
        self.public_key = b""

    async def read(self) -> None:
        with _translating(self._where, mistake=Misconfigured):
            key = (await self._session.run(partial(self._transit.read_key, **self._key)))["data"]
            if key["type"] != "ed25519" or key["derived"]:
                raise Misconfigured(f"{self._where}: expected an ed25519 key that is not derived")
            if str(self._version) not in key["keys"]:
                raise Misconfigured(f"{self._where}: it has no version {self._version}")
            self.public_key = b64decode(key["keys"][str(self._version)]["public_key"])

    async def sign(self, messages: Sequence[bytes]) -> list[bytes]:
        if not messages:
            return []
        batch = [{"input": b64encode(message).decode()} for message in messages]
        call = partial(
            self._transit.sign_data, batch_input=batch, key_version=self._version, **self._key
        )
        with _translating(self._where):
            results = (await self._session.run(call))["data"]["batch_results"]
            return [self._signature(result) for _, result in zip(messages, results, strict=True)]

    def _signature(self, result: dict[str, Any]) -> bytes:
        if error := result.get("error"):
            raise Unavailable(f"{self._where}: {error}")
        return b64decode(result["signature"].removeprefix(f"vault:v{self._version}:"))


@asynccontextmanager
async def open_key(reference: str, curve: Curve, outbound: Outbound) -> AsyncIterator[RemoteKey]:
    path, options = name_and_options(reference, _OPTIONS)
    mount, _, name = path.strip("/").rpartition("/")
    # Vault would sign with the newest version, which after a rotation is another address.
    version, where = options.get("version", "1"), f"vault:{path}"
    if not (mount and name and version.isdecimal()):
        raise Misconfigured(f"{where}: expected vault:MOUNT/NAME, and a number as any version")
    if curve is not Curve.ED25519:
        raise Misconfigured(f"{where}: Vault has no {curve} keys. Use pkcs11:, awskms: or gcpkms:")
    session = _Session(where, options, outbound)
    try:
        key = VaultKey(session, mount, name, int(version))
        await key.read()
        yield key
    finally:
        session.close()


@contextmanager
def _translating(where: str, mistake: type[Exception] = Unavailable) -> Iterator[None]:
    try:
        yield
    except vault.VaultError as error:
        said = " ".join(" ".join(error.errors or ()).split())[:300]
        if isinstance(error, vault.InvalidPath):
            said = said or "no such key"
        kind = mistake if isinstance(error, _MISTAKES) else Unavailable
        raise kind(f"{where}: {said or type(error).__name__}") from None
    except ConfigError as error:
        raise mistake(f"{where}: {error}") from None
    except OSError as error:
        # The text of a header that requests refuses would quote the token.
        raise Unavailable(f"{where}: no answer ({type(error).__name__})") from None
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise Unavailable(f"{where}: an unreadable answer ({type(error).__name__})") from None
