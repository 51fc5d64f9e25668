"""Keys in an HSM, named by `pkcs11:` URIs."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, Final

from msgspec import Struct
from pkcs11 import Attribute, KeyType, Mechanism, NoSuchKey, ObjectClass

from tollway.chains.ports import Misconfigured, Unavailable
from tollway.chains.remote_keys import Curve, RemoteKey
from tollway.config.connections import Outbound
from tollway.config.secrets import ConfigError
from tollway.signers.pkcs11_device import Device, Session, device_of
from tollway.signers.pkcs11_uri import KeyUri


class Kind(Struct, frozen=True):
    key_type: KeyType
    mechanism: Mechanism
    # The curve in DER: its object identifier, and any name that devices use instead.
    parameters: tuple[bytes, ...]
    point_length: int


KINDS: Final = {
    Curve.SECP256K1: Kind(KeyType.EC, Mechanism.ECDSA, (bytes.fromhex("06052b8104000a"),), 65),
    Curve.ED25519: Kind(
        KeyType.EC_EDWARDS,
        Mechanism.EDDSA,
        (bytes.fromhex("06032b6570"), b"\x13\x0cedwards25519"),
        32,
    ),
}


class Pkcs11Key:
    def __init__(self, device: Device, uri: KeyUri, curve: Curve, public_key: bytes) -> None:
        self.public_key = public_key
        self._device = device
        self._uri = uri
        self._mechanism = KINDS[curve].mechanism

    async def sign(self, messages: Sequence[bytes]) -> list[bytes]:
        work = (partial(self._sign, message) for message in messages)
        calls = [asyncio.create_task(self._device.call(self._uri, each)) for each in work]
        try:
            return await asyncio.gather(*calls)
        except (ConfigError, Misconfigured) as error:
            raise Unavailable(str(error)) from None
        finally:
            for call in calls:
                call.cancel()

    def _sign(self, message: bytes, session: Session) -> bytes:
        key = _private_key(self._uri, session)
        return bytes(key.sign(message, mechanism=self._mechanism))


@asynccontextmanager
async def open_key(reference: str, curve: Curve, outbound: Outbound) -> AsyncIterator[RemoteKey]:
    uri = KeyUri.parse(reference)
    device = device_of(uri.module)
    async with device.held():
        try:
            public_key = await device.call(uri, partial(_public_key, uri, curve))
        except ConfigError as error:
            raise Misconfigured(f"{uri.name}: {error}") from None
        yield Pkcs11Key(device, uri, curve, public_key)


def _private_key(uri: KeyUri, session: Session) -> Any:
    if uri.name not in session.keys:
        if not (keys := _find(session, ObjectClass.PRIVATE_KEY, uri.label, uri.id)):
            # A login that was lost hides private keys too, and only a new one tells which it is.
            raise NoSuchKey
        if len(keys) > 1:
            raise Misconfigured(f"{uri.name}: {len(keys)} private keys match: add id=")
        session.keys[uri.name] = keys[0]
    return session.keys[uri.name]


def _public_key(uri: KeyUri, curve: Curve, session: Session) -> bytes:
    kind, private = KINDS[curve], _private_key(uri, session)
    if private.key_type != kind.key_type or private[Attribute.EC_PARAMS] not in kind.parameters:
        raise Misconfigured(f"{uri.name}: expected a key on {curve}")
    if not private[Attribute.SIGN]:
        raise Misconfigured(f"{uri.name}: the key may not sign (CKA_SIGN)")
    # The halves of a pair share their id, and often not their label.
    label, id = (None, private.id) if private.id else (private.label, None)
    if len(halves := _find(session, ObjectClass.PUBLIC_KEY, label, id)) > 1:
        halves = [half for half in halves if half.label == private.label]
    if len(halves) != 1:
        raise Misconfigured(f"{uri.name}: expected one public key with the same id, or label")
    # Most devices wrap the point in a DER string, and some do not.
    return bytes(halves[0][Attribute.EC_POINT][-kind.point_length :])


def _find(session: Session, kind: ObjectClass, label: str | None, id: bytes | None) -> list[Any]:
    wanted = {Attribute.CLASS: kind, Attribute.LABEL: label, Attribute.ID: id}
    return list(session.handle.get_objects({k: v for k, v in wanted.items() if v is not None}))
