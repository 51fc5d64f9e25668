"""Keys in Google Cloud KMS: `gcpkms:projects/…/cryptoKeys/NAME/cryptoKeyVersions/N`."""

import asyncio
import logging
import re
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from typing import Any, Final

import google.auth
import grpc
from cryptography.hazmat.primitives.serialization import load_pem_public_key
from google.api_core import exceptions as api
from google.auth.exceptions import GoogleAuthError
from google.cloud.kms_v1 import KeyManagementServiceAsyncClient
from google.cloud.kms_v1.services.key_management_service.transports import (
    KeyManagementServiceGrpcAsyncIOTransport as Transport,
)
from yarl import URL

from tollway.chains.ports import Misconfigured, Unavailable
from tollway.chains.remote_keys import Curve, RemoteKey
from tollway.config.connections import Outbound
from tollway.config.proxies import is_loopback
from tollway.config.urls import http_url
from tollway.signers.der import plain_public_key, plain_signature
from tollway.signers.options import name_and_options
from tollway.signers.overlap import CALL_SECONDS, Transient, sign_each

# At the level debug it would log the requests that fetch its tokens.
logging.getLogger("google").setLevel(logging.WARNING)

DEFAULT_ENDPOINT: Final = "https://cloudkms.googleapis.com"
# gRPC's own pause before it connects again grows to two minutes.
MAX_RECONNECT_MILLISECONDS: Final = 2000

_VERSION_FORM: Final = "projects/…/locations/…/keyRings/…/cryptoKeys/…/cryptoKeyVersions/…"
_VERSION: Final = re.compile(_VERSION_FORM.replace("…", r"[\w.:-]+"), re.ASCII)
_ALGORITHMS: Final = {Curve.SECP256K1: "EC_SIGN_SECP256K1_SHA256", Curve.ED25519: "EC_SIGN_ED25519"}
_TRANSIENT: Final = (api.ResourceExhausted, api.Aborted, api.ServerError)
_MISTAKES: Final = (api.NotFound, api.PermissionDenied, api.InvalidArgument)


class GoogleKey:
    def __init__(
        self, kms: KeyManagementServiceAsyncClient, name: str, curve: Curve, public_key: bytes
    ) -> None:
        self._kms = kms
        self._name = name
        self._curve = curve
        self.public_key = public_key

    async def sign(self, messages: Sequence[bytes]) -> list[bytes]:
        return await sign_each(self._sign, messages)

    async def _sign(self, message: bytes) -> bytes:
        # KMS cannot tell that the digest is Keccak's. Checksums would add nothing to our own check
        # of the signature.
        what: dict[str, Any] = {"data": message}
        if self._curve is Curve.SECP256K1:
            what = {"digest": {"sha256": message}}
        with _translating(self._name):
            reply = await self._kms.asymmetric_sign(
                {"name": self._name, **what}, retry=None, timeout=CALL_SECONDS
            )
            return plain_signature(reply.signature, self._curve)


@asynccontextmanager
async def open_key(reference: str, curve: Curve, outbound: Outbound) -> AsyncIterator[RemoteKey]:
    name, options = name_and_options(reference, ("endpoint",))
    if not _VERSION.fullmatch(name := name.lstrip("/")):
        raise Misconfigured(f"gcpkms:{name}: expected one version of a key, {_VERSION_FORM}")
    endpoint = URL(http_url(options.get("endpoint", DEFAULT_ENDPOINT), f"gcpkms:{name}: endpoint"))
    with _translating(name):
        channel = await _channel(name, endpoint, outbound)
    async with channel:
        kms = KeyManagementServiceAsyncClient(transport=Transport(channel=channel))
        with _translating(name, mistake=Misconfigured):
            reply = await kms.get_public_key(name=name, retry=None, timeout=CALL_SECONDS)
            # One that is newer than the client comes as a number.
            if (found := getattr(reply.algorithm, "name", reply.algorithm)) != _ALGORITHMS[curve]:
                raise Misconfigured(f"gcpkms:{name}: expected {_ALGORITHMS[curve]}, not {found}")
            public_key = plain_public_key(load_pem_public_key(reply.pem.encode()), curve)
        yield GoogleKey(kms, name, curve, public_key)


async def _channel(name: str, endpoint: URL, outbound: Outbound) -> grpc.aio.Channel:
    target, is_local = (
        f"{endpoint.host_subcomponent}:{endpoint.port}",
        is_loopback(endpoint.host or ""),
    )
    options = [
        ("grpc.enable_http_proxy", int(outbound.use_proxy and not is_local)),
        ("grpc.max_reconnect_backoff_ms", MAX_RECONNECT_MILLISECONDS),
    ]
    if endpoint.scheme == "https":
        # It reads files, and may ask the metadata service.
        credentials, _ = await asyncio.to_thread(google.auth.default, Transport.AUTH_SCOPES)
        return Transport.create_channel(target, credentials, options=options)
    if not is_local:
        raise Misconfigured(f"gcpkms:{name}: endpoint: expected https://, except on loopback")
    # A sidecar that adds the credentials itself.
    return grpc.aio.insecure_channel(target, options)


@contextmanager
def _translating(name: str, mistake: type[Exception] = Unavailable) -> Iterator[None]:
    where = f"gcpkms:{name}"
    try:
        yield
    except api.GoogleAPICallError as error:
        words = f"{where}: {type(error).__name__}: {str(error.message)[:300]}"
        if isinstance(error, _TRANSIENT):
            raise Transient(words) from None
        raise (mistake if isinstance(error, _MISTAKES) else Unavailable)(words) from None
    except GoogleAuthError as error:
        # A metadata service that is not up yet looks the same as no credentials at all.
        raise Unavailable(f"{where}: no credentials: {str(error)[:300]}") from None
    except ValueError as error:
        raise Transient(f"{where}: an unreadable answer ({type(error).__name__})") from None
