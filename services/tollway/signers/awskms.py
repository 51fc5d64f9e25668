"""Keys in AWS KMS: `awskms:ARN`, `awskms:KEY-ID` or `awskms:alias/NAME`."""

import logging
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from typing import Any, Final

import aiohttp
from aiobotocore.config import AioConfig
from aiobotocore.session import get_session
from botocore import exceptions as aws
from botocore.parsers import ResponseParserError
from cryptography.hazmat.primitives.serialization import load_der_public_key
from yarl import URL

from tollway.chains.ports import Misconfigured, Unavailable
from tollway.chains.remote_keys import Curve, RemoteKey
from tollway.config.connections import Outbound
from tollway.config.proxies import is_loopback
from tollway.config.urls import http_url
from tollway.signers.der import plain_public_key, plain_signature
from tollway.signers.options import name_and_options
from tollway.signers.overlap import CALL_SECONDS, MAX_CALLS_AT_ONCE, Transient, sign_each

# At the level debug they would log session tokens, and the replies that hold secret keys.
for _library in ("aiobotocore", "botocore"):
    logging.getLogger(_library).setLevel(logging.WARNING)

_KEY_SPECS: Final = {Curve.SECP256K1: "ECC_SECG_P256K1", Curve.ED25519: "ECC_NIST_EDWARDS25519"}
_HOW_TO_SIGN: Final = {
    # Without DIGEST, KMS would hash the digest again.
    Curve.SECP256K1: {"SigningAlgorithm": "ECDSA_SHA_256", "MessageType": "DIGEST"},
    Curve.ED25519: {"SigningAlgorithm": "ED25519_SHA_512", "MessageType": "RAW"},
}
_TRANSIENT_CODES: Final = frozenset(
    {
        "ThrottlingException",
        "KeyUnavailableException",
        "DependencyTimeoutException",
        "KMSInternalException",
    }
)
# Only these stop a start. Credentials that expire, or a key that is disabled, can come back.
_MISTAKE_CODES: Final = frozenset(
    {
        "AccessDeniedException",
        "InvalidArnException",
        "NotFoundException",
        "UnsupportedOperationException",
        "ValidationException",
    }
)


class _Mistake(Unavailable):
    """KMS says that the key does not exist, or is not ours to use."""


class AwsKey:
    def __init__(self, kms: Any, arn: str, curve: Curve, public_key: bytes) -> None:
        self._kms = kms
        self._arn = arn
        self._curve = curve
        self.public_key = public_key

    async def sign(self, messages: Sequence[bytes]) -> list[bytes]:
        return await sign_each(self._sign, messages)

    async def _sign(self, message: bytes) -> bytes:
        how = _HOW_TO_SIGN[self._curve]
        with _translating(self._arn):
            reply = await self._kms.sign(KeyId=self._arn, Message=message, **how)
            return plain_signature(reply["Signature"], self._curve)


@asynccontextmanager
async def open_key(reference: str, curve: Curve, outbound: Outbound) -> AsyncIterator[RemoteKey]:
    name, options = name_and_options(reference, ("region", "endpoint"))
    async with AsyncExitStack() as stack:
        try:
            with _translating(name):
                kms = await stack.enter_async_context(_client(name, options, outbound))
                key = await _read_key(kms, name, curve)
        except _Mistake as error:
            raise Misconfigured(str(error)) from None
        yield key


def _client(name: str, options: dict[str, str], outbound: Outbound) -> Any:
    endpoint = options.get("endpoint")
    url = endpoint and http_url(endpoint, f"awskms:{name}: endpoint")
    is_local = url and is_loopback(URL(url).host or "")
    config = AioConfig(
        connect_timeout=CALL_SECONDS,
        read_timeout=CALL_SECONDS,
        retries={"total_max_attempts": 1},
        max_pool_connections=MAX_CALLS_AT_ONCE,
        proxies=None if outbound.use_proxy and not is_local else {},
        # Reads the service's description in a thread.
        warm_up_loader_caches=True,
    )
    arn_region = name.split(":")[3] if name.startswith("arn:") and name.count(":") > 3 else None
    return get_session().create_client(
        "kms",
        region_name=options.get("region", arn_region),
        endpoint_url=url,
        config=config,
    )


async def _read_key(kms: Any, name: str, curve: Curve) -> AwsKey:
    reply = await kms.get_public_key(KeyId=name)
    found, expected = (reply["KeySpec"], reply["KeyUsage"]), (_KEY_SPECS[curve], "SIGN_VERIFY")
    if found != expected:
        raise Misconfigured(
            f"awskms:{name}: expected {' for '.join(expected)}, not {' for '.join(found)}"
        )
    public_key = plain_public_key(load_der_public_key(reply["PublicKey"]), curve)
    # An alias can be moved to another key. The ARN in the reply cannot.
    return AwsKey(kms, reply["KeyId"], curve, public_key)


@contextmanager
def _translating(name: str) -> Iterator[None]:
    where = f"awskms:{name}"
    try:
        yield
    except aws.ClientError as error:
        code, status = error.response["Error"].get("Code"), error.response["ResponseMetadata"]
        words = f"{where}: {code}: {error.response['Error'].get('Message', '')[:300]}"
        if code in _TRANSIENT_CODES or status.get("HTTPStatusCode", 0) >= 429:
            raise Transient(words) from None
        raise (_Mistake if code in _MISTAKE_CODES else Unavailable)(words) from None
    except aws.NoRegionError:
        raise _Mistake(f"{where}: expected an ARN, or ?region=…, or AWS_DEFAULT_REGION") from None
    except (aws.ParamValidationError, aws.InvalidRegionError, aws.ProfileNotFound) as error:
        raise _Mistake(f"{where}: {error}") from None
    except (aws.HTTPClientError, aws.ConnectionError, aiohttp.ClientError, TimeoutError) as error:
        raise Transient(f"{where}: no answer ({type(error).__name__})") from None
    except aws.BotoCoreError as error:
        raise Unavailable(f"{where}: {error}") from None
    except (OSError, RuntimeError) as error:
        # The SDK lets these through: a token's file that is missing, or credentials that are old.
        raise Unavailable(f"{where}: no credentials: {str(error)[:300]}") from None
    except (ResponseParserError, KeyError, ValueError) as error:
        raise Transient(f"{where}: an unreadable answer ({type(error).__name__})") from None
