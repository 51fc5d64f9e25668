"""NATS and PostgreSQL as a platform team runs them: clustered, or behind TLS and credentials."""

import asyncio
import json
import os
import secrets
import shutil
import time
from base64 import urlsafe_b64encode
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path
from signal import SIGINT

import nats
import nkeys
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.ecosystem.deployment.programs import nats_for_clusters
from tests.support.world import until
from tollway.bus.publisher import NATS_ERRORS
from tollway.devnet import programs
from tollway.devnet.servers import answers
from tollway.devnet.supervisor import Program


@dataclass
class Certificates:
    authority: Path
    # For 127.0.0.1, as a server and as a client.
    certificate: Path
    key: Path


def issue_certificates(folder):
    ca_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    pem, now = serialization.Encoding.PEM, datetime.now(UTC)

    def certify(name, key, *extensions):
        builder = x509.CertificateBuilder(
            issuer_name=x509.Name.from_rfc4514_string("CN=authority"),
            subject_name=x509.Name.from_rfc4514_string(f"CN={name}"),
            public_key=key.public_key(),
            serial_number=x509.random_serial_number(),
            not_valid_before=now - timedelta(days=1),
            not_valid_after=now + timedelta(days=1),
        )
        for extension in (
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(ca_key.public_key()),
            *extensions,
        ):
            builder = builder.add_extension(extension, isinstance(extension, x509.BasicConstraints))
        return builder.sign(ca_key, hashes.SHA256()).public_bytes(pem)

    made = Certificates(*(folder / name for name in ("ca.crt", "tls.crt", "tls.key")))
    signs = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
    loopback = x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))])
    made.authority.write_bytes(certify("authority", ca_key, x509.BasicConstraints(True, 0), signs))
    made.certificate.write_bytes(certify("loopback", key, loopback))
    plain = (serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption())
    made.key.write_bytes(key.private_bytes(pem, *plain))
    return made


def run_nats(supervisor, program, name, **config):
    """Gives its address for clients, and the URL of its monitor."""
    address, monitor = (supervisor.listeners.address(f"{name}{end}") for end in ("", "-monitor"))
    store = {"store_dir": str(supervisor.folder / name)}
    file = supervisor.folder / f"{name}.conf"
    common = {"server_name": name, "listen": address, "http": monitor, "jetstream": store}
    file.write_text(json.dumps(common | config, indent=2, ensure_ascii=False))
    command = [str(program), "--config", str(file)]
    supervisor.add(Program(name=name, command=command, stop_signal=SIGINT, is_server=True))
    return address, f"http://{monitor}"


async def start_nats_cluster(supervisor, http):
    """Three servers, whose processes go by their server names. Gives their URLs."""
    program = await asyncio.to_thread(nats_for_clusters)
    names = [f"nats-{number}" for number in range(3)]
    routes = {name: supervisor.listeners.address(f"{name}-route") for name in names}
    peers = [f"nats://{route}" for route in routes.values()]
    servers = {
        name: run_nats(
            supervisor, program, name, cluster={"name": "c", "listen": route, "routes": peers}
        )
        for name, route in routes.items()
    }
    for name, (_, monitor) in servers.items():
        await supervisor.until(name, lambda url=f"{monitor}/healthz": answers(http, url))
    urls = [f"nats://{address}" for address, _ in servers.values()]
    await _until_three_copies_fit(urls)
    return urls


async def _until_three_copies_fit(urls):
    """Servers are healthy before their leader has heard from all of them."""

    async def placed():
        with suppress(*NATS_ERRORS):
            return await client.jetstream().add_stream(name="TRIAL", num_replicas=3)

    async with await nats.connect(urls) as client:
        await until(placed, "room for a stream on all three servers")


async def start_secure_nats(supervisor, http, tls):
    """It wants TLS, a client certificate and a user's JWT. Gives its URL and the credentials."""
    prefixes = (
        nkeys.PREFIX_BYTE_OPERATOR,
        *[nkeys.PREFIX_BYTE_ACCOUNT] * 2,
        nkeys.PREFIX_BYTE_USER,
    )
    operator, system, account, user = (
        nkeys.from_seed(nkeys.encode_seed(secrets.token_bytes(32), prefix)) for prefix in prefixes
    )
    free = dict.fromkeys(("subs", "data", "payload"), -1)
    more = dict.fromkeys(("conn", "mem_storage", "disk_storage", "streams", "consumer"), -1)
    address, monitor = run_nats(
        supervisor,
        programs.nats_server(),
        "secure-nats",
        operator=_jwt(operator, operator, type="operator"),
        system_account=system.public_key.decode(),
        resolver="MEMORY",
        resolver_preload={
            system.public_key.decode(): _jwt(operator, system, type="account"),
            account.public_key.decode(): _jwt(
                operator, account, type="account", limits=free | more
            ),
        },
        tls={
            "cert_file": str(tls.certificate),
            "key_file": str(tls.key),
            "ca_file": str(tls.authority),
            "verify": True,
            "timeout": 30,
        },
        authorization={"timeout": 30},
    )
    await supervisor.until("secure-nats", lambda: answers(http, f"{monitor}/healthz"))
    parts = {"NATS USER JWT": _jwt(account, user, type="user", **free)}
    parts["USER NKEY SEED"] = user.seed.decode()
    blocks = (f"-----BEGIN {k}-----\n{v}\n------END {k}------\n" for k, v in parts.items())
    return f"tls://{address}", "\n".join(blocks)


def _jwt(issuer, subject, **claims):
    def encoded(data):
        return urlsafe_b64encode(data).rstrip(b"=").decode()

    header = {"typ": "JWT", "alg": "ed25519-nkey"}
    body = {"iss": issuer.public_key.decode(), "sub": subject.public_key.decode()}
    body |= {"iat": int(time.time()), "nats": claims | {"version": 2}}
    signed = ".".join(encoded(json.dumps(part).encode()) for part in (header, body))
    return f"{signed}.{encoded(issuer.sign(signed.encode()))}"


async def offer_tls_on_postgres(world, tls):
    await asyncio.to_thread(install_certificate, tls, world.stack.dir / "postgres/data")
    await world.sql("ALTER SYSTEM SET ssl = on")
    await world.sql("SELECT pg_reload_conf()")
    await until(lambda: world.sql("SELECT FROM pg_stat_ssl WHERE ssl"), "TLS on PostgreSQL")


def install_certificate(tls, data):
    for source, name in ((tls.certificate, "server.crt"), (tls.key, "server.key")):
        shutil.copy(source, data / name)
        os.chown(data / name, data.stat().st_uid, data.stat().st_gid)
        (data / name).chmod(0o600)
