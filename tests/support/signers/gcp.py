"""A stand-in for the two calls of Google Cloud KMS that Tollway makes, over real gRPC."""

from contextlib import asynccontextmanager
from urllib.parse import unquote

import grpc
from cryptography.hazmat.primitives.serialization import Encoding
from google.cloud import kms_v1

from tests.support.signers.keys import Conditions, Key
from tollway.chains.remote_keys import Curve

RING = "projects/local/locations/europe-west1/keyRings/tollway"
ALGORITHMS = {Curve.SECP256K1: "EC_SIGN_SECP256K1_SHA256", Curve.ED25519: "EC_SIGN_ED25519"}
Code = grpc.StatusCode


class GoogleKms:
    def __init__(self, token):
        self.url = ""
        self.keys = {}
        self.conditions = Conditions()
        self._token = token

    def create(self, curve, secret=None):
        """Returns the new key's reference, and the key."""
        name = f"{RING}/cryptoKeys/key-{len(self.keys)}/cryptoKeyVersions/1"
        self.keys[name] = Key(curve, secret)
        return f"gcpkms:{name}?endpoint={self.url}", self.keys[name]

    async def public_key(self, request, context):
        key = await self._key(request, context)
        pem = key.public(Encoding.PEM).decode()
        return kms_v1.PublicKey(name=request.name, pem=pem, algorithm=ALGORITHMS[key.curve])

    async def sign(self, request, context):
        key = await self._key(request, context)
        if key.curve is Curve.ED25519:
            message = request.data
            fits = 1 <= len(message) <= 65536 and "digest" not in request
        else:
            message = request.digest.sha256
            fits = len(message) == 32 and not request.data
        if not fits:
            await context.abort(Code.INVALID_ARGUMENT, "the input does not suit the algorithm")
        signature = key.sign(message, low_s=True)
        return kms_v1.AsymmetricSignResponse(name=request.name, signature=signature)

    async def _key(self, request, context):
        metadata = dict(context.invocation_metadata())
        if self._token and metadata.get("authorization") != f"Bearer {self._token}":
            await context.abort(Code.UNAUTHENTICATED, "no valid credentials")
        # Google routes a call to its region by this header.
        if unquote(metadata.get("x-goog-request-params", "")) != f"name={request.name}":
            await context.abort(Code.NOT_FOUND, "the call reached another region")
        match await self.conditions.fault():
            case "throttled":
                await context.abort(Code.RESOURCE_EXHAUSTED, "too many calls")
            case "internal":
                await context.abort(Code.INTERNAL, "an internal fault")
        if (key := self.keys.get(request.name)) is None:
            await context.abort(Code.NOT_FOUND, f"no key {request.name}")
        if not key.allowed:
            await context.abort(Code.PERMISSION_DENIED, f"no policy allows this on {request.name}")
        if not key.enabled:
            await context.abort(Code.FAILED_PRECONDITION, f"{request.name} is disabled")
        return key


@asynccontextmanager
async def google_kms(*, certificate=None, token=None):
    """With a trustme certificate it speaks TLS, and with a token it asks for that one."""
    kms, server, method = GoogleKms(token), grpc.aio.server(), grpc.unary_unary_rpc_method_handler
    methods = {
        "GetPublicKey": method(
            kms.public_key, kms_v1.GetPublicKeyRequest.deserialize, kms_v1.PublicKey.serialize
        ),
        "AsymmetricSign": method(
            kms.sign,
            kms_v1.AsymmetricSignRequest.deserialize,
            kms_v1.AsymmetricSignResponse.serialize,
        ),
    }
    service = "google.cloud.kms.v1.KeyManagementService"
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service, methods)])
    if certificate:
        pair = certificate.private_key_pem.bytes(), certificate.cert_chain_pems[0].bytes()
        port = server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([pair]))
        kms.url = f"https://127.0.0.1:{port}"
    else:
        kms.url = f"http://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    await server.start()
    try:
        yield kms
    finally:
        await server.stop(None)
