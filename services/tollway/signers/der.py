"""Turns the DER of the cloud signers into the plain bytes of a `RemoteKey`."""

from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from cryptography.hazmat.primitives.asymmetric.types import PublicKeyTypes
from cryptography.hazmat.primitives.asymmetric.utils import decode_dss_signature
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from tollway.chains.remote_keys import Curve


def plain_public_key(key: PublicKeyTypes, curve: Curve) -> bytes:
    """Raises `ValueError` for a key on another curve."""
    match curve, key:
        case Curve.ED25519, ed25519.Ed25519PublicKey():
            return key.public_bytes_raw()
        case Curve.SECP256K1, ec.EllipticCurvePublicKey(curve=ec.SECP256K1()):
            return key.public_bytes(Encoding.X962, PublicFormat.UncompressedPoint)
    raise ValueError(f"the public key is not on {curve}")


def plain_signature(signature: bytes, curve: Curve) -> bytes:
    """Raises `ValueError` for bytes that are no signature."""
    if curve is Curve.SECP256K1:
        r, s = decode_dss_signature(signature)
        signature = bytes.fromhex(f"{r:064x}{s:064x}")
    if len(signature) != 64:
        raise ValueError(f"a signature of {len(signature)} bytes")
    return signature
