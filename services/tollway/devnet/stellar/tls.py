"""A certificate for loopback, from an authority made for this one chain."""

import ssl
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Final

import trustme

LIFETIME: Final = timedelta(days=3650)


def server_context(ca_file: Path, host: str) -> ssl.SSLContext:
    identity = ca_file.with_name("server.pem")
    if not (ca_file.exists() and identity.exists()):
        # The authority's key is not kept, so trusting it trusts this one certificate.
        authority = trustme.CA(path_length=0, organization_name="Tollway devnet")
        issued = authority.issue_cert(host, "localhost", not_after=datetime.now(UTC) + LIFETIME)
        identity.touch(0o600)
        issued.private_key_and_cert_chain_pem.write_to_path(identity)
        authority.cert_pem.write_to_path(ca_file)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(identity)
    return context
