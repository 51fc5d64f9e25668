"""A stand-in for the two calls of AWS KMS that Tollway makes. It checks their SigV4."""

import hmac
import json
import os
import re
import uuid
from base64 import b64decode, b64encode
from contextlib import asynccontextmanager
from hashlib import sha256

from aiohttp import web
from cryptography.hazmat.primitives.serialization import Encoding

from tests.support.signers.keys import Conditions, Key
from tollway.chains.remote_keys import Curve

REGION = "eu-west-1"
# With these, a client looks for no file of the machine's and no metadata service.
ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": "local",
    "AWS_SECRET_ACCESS_KEY": "only-the-stand-in-takes-this",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
}
CONTENT_TYPE = "application/x-amz-json-1.1"
SPECS = {Curve.SECP256K1: "ECC_SECG_P256K1", Curve.ED25519: "ECC_NIST_EDWARDS25519"}
ALGORITHMS = {Curve.SECP256K1: "ECDSA_SHA_256", Curve.ED25519: "ED25519_SHA_512"}
AUTHORIZATION = re.compile(
    r"AWS4-HMAC-SHA256 Credential=(\w+)/(\S+), SignedHeaders=(\S+), Signature=(\w+)"
)


class Refused(Exception):
    def __init__(self, code, message, status=400):
        self.reply = _reply({"__type": code, "message": message}, status)


class AwsKms:
    def __init__(self):
        self.url = ""
        self.keys, self.aliases = {}, {}
        self.conditions = Conditions()
        # The real fault of another stand-in: it hashes a digest again.
        self.hashes_again = False

    def create(self, curve, secret=None):
        """Returns the new key's reference, and the key."""
        arn = f"arn:aws:kms:{REGION}:111122223333:key/{uuid.uuid4()}"
        self.keys[arn] = Key(curve, secret)
        return f"awskms:{arn}?endpoint={self.url}", self.keys[arn]

    async def handle(self, request):
        body = await request.read()
        calls = {"TrentService.Sign": self._sign, "TrentService.GetPublicKey": self._public_key}
        try:
            _authenticate(request, body)
            call = calls.get(request.headers.get("X-Amz-Target"))
            if call is None or request.content_type != CONTENT_TYPE:
                raise Refused("UnknownOperationException", "")
            match await self.conditions.fault():
                case "throttled":
                    raise Refused("ThrottlingException", "too many calls")
                case "internal":
                    raise Refused("KMSInternalException", "an internal fault", 500)
            fields = json.loads(body)
            arn = self._arn(fields["KeyId"])
            return _reply({"KeyId": arn, **call(self.keys[arn], fields)})
        except Refused as refused:
            return refused.reply

    def _arn(self, name):
        name = self.aliases.get(name, name)
        arn = next((arn for arn in self.keys if name in (arn, arn.partition("/")[2])), None)
        if arn is None:
            raise Refused("NotFoundException", f"no key {name}")
        if not self.keys[arn].allowed:
            raise Refused("AccessDeniedException", f"no policy allows this on {arn}")
        if not self.keys[arn].enabled:
            raise Refused("DisabledException", f"{arn} is disabled")
        return arn

    def _public_key(self, key, _):
        return {
            "PublicKey": b64encode(key.public(Encoding.DER)).decode(),
            "KeySpec": SPECS[key.curve],
            "KeyUsage": "SIGN_VERIFY",
            "SigningAlgorithms": [ALGORITHMS[key.curve]],
        }

    def _sign(self, key, fields):
        message, is_digest = b64decode(fields["Message"]), fields.get("MessageType") == "DIGEST"
        if fields["SigningAlgorithm"] != ALGORITHMS[key.curve]:
            raise Refused("InvalidKeyUsageException", "the algorithm does not suit the key")
        fits = len(message) == 32 and key.curve is Curve.SECP256K1
        if not (fits if is_digest else 1 <= len(message) <= 4096):
            raise Refused("ValidationException", "the message does not suit its type")
        if key.curve is Curve.SECP256K1 and (self.hashes_again or not is_digest):
            message = sha256(message).digest()
        signature = b64encode(key.sign(message)).decode()
        return {"Signature": signature, "SigningAlgorithm": fields["SigningAlgorithm"]}


def _authenticate(request, body):
    if not (found := AUTHORIZATION.fullmatch(request.headers.get("Authorization", ""))):
        raise Refused("MissingAuthenticationTokenException", "no signature")
    key_id, scope, names, signature = found.groups()
    if key_id != ENVIRONMENT["AWS_ACCESS_KEY_ID"]:
        raise Refused("UnrecognizedClientException", "an unknown access key")
    headers = "".join(f"{name}:{request.headers[name].strip()}\n" for name in names.split(";"))
    canonical = "\n".join(["POST", "/", "", headers, names, sha256(body).hexdigest()])
    at = request.headers["X-Amz-Date"]
    text = "\n".join(["AWS4-HMAC-SHA256", at, scope, sha256(canonical.encode()).hexdigest()])
    mac = f"AWS4{ENVIRONMENT['AWS_SECRET_ACCESS_KEY']}".encode()
    for part in (at[:8], REGION, "kms", "aws4_request", text):
        mac = hmac.digest(mac, part.encode(), "sha256")
    if mac.hex() != signature:
        raise Refused("InvalidSignatureException", "the signature does not match")


def _reply(fields, status=200):
    return web.Response(body=json.dumps(fields).encode(), status=status, content_type=CONTENT_TYPE)


@asynccontextmanager
async def aws_kms():
    kms, app = AwsKms(), web.Application()
    app.router.add_post("/", kms.handle)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        kms.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
        yield kms
    finally:
        await runner.cleanup()
