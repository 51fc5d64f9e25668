"""A certificate for loopback, from an authority made for this one chain."""

import ssl
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path
from typing import Final

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

LIFETIME: Final = timedelta(days=3650)
PEM: Final = serialization.Encoding.PEM


def server_context(ca_file: Path, host: str) -> ssl.SSLContext:
    identity = ca_file.with_name("server.pem")
    if not (ca_file.exists() and identity.exists()):
        _issue(ca_file, identity, host)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(identity)
    return context


def _issue(ca_file: Path, identity: Path, host: str) -> None:
    """The authority's key is not kept, so trusting it trusts this one certificate."""
    ca_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    usage = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
    authority = (
        _certificate("Tollway devnet", ca_key, ca_key)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(usage, critical=True)
    )
    names = [x509.IPAddress(ip_address(host)), x509.DNSName("localhost")]
    server = _certificate(host, key, ca_key).add_extension(
        x509.SubjectAlternativeName(names), critical=False
    )
    secret = key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    identity.touch(0o600)
    identity.write_bytes(secret + server.sign(ca_key, hashes.SHA256()).public_bytes(PEM))
    ca_file.write_bytes(authority.sign(ca_key, hashes.SHA256()).public_bytes(PEM))


def _certificate(
    subject: str, key: ec.EllipticCurvePrivateKey, ca_key: ec.EllipticCurvePrivateKey
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key())
    return (
        x509.CertificateBuilder()
        .subject_name(x509.Name.from_rfc4514_string(f"CN={subject}"))
        .issuer_name(x509.Name.from_rfc4514_string("CN=Tollway devnet"))
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + LIFETIME)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(issuer, critical=False)
    )
