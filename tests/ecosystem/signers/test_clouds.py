"""The makers' own clients for AWS KMS and Google Cloud KMS, against stand-ins on loopback."""

import google.auth
import pytest
import trustme
from google.oauth2.credentials import Credentials

from tests.ecosystem.signers.checks import messages, signs
from tests.support.signers import aws, gcp
from tollway.chains.evm.addresses import recover
from tollway.chains.evm.keys import EvmRemoteSigner
from tollway.chains.evm.schemes.batch.authorizers import EvmAuthorizers, authorizer
from tollway.chains.ports import Misconfigured, Unavailable
from tollway.chains.remote_keys import Curve
from tollway.config.connections import Outbound
from tollway.signers import awskms, gcpkms, overlap

SECP256K1, ED25519 = Curve


@pytest.fixture(autouse=True)
def no_real_cloud(monkeypatch):
    for name, value in aws.ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    for name in ("AWS_DEFAULT_REGION", "AWS_REGION", "AWS_PROFILE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(google.auth, "default", lambda *_: (Credentials("right"), None))


@pytest.fixture(params=[aws.aws_kms, gcp.google_kms])
async def kms(request):
    async with request.param() as kms:
        yield kms


@pytest.fixture
async def amazon():
    async with aws.aws_kms() as kms:
        yield kms


def opened(reference, curve):
    client = awskms if reference.startswith("awskms:") else gcpkms
    return client.open_key(reference, curve, Outbound(use_proxy=False))


@pytest.mark.parametrize("curve", Curve)
async def test_a_batch_is_signed_in_order_and_at_once(kms, curve):
    async with opened(kms.create(curve)[0], curve) as key:
        # No call is answered before all have come.
        kms.conditions.gather = 40
        await signs(key, curve, 40)


async def test_one_key_signs_as_each_merchants_authorizer(kms):
    async with opened(kms.create(SECP256K1)[0], SECP256K1) as key:
        held = await EvmAuthorizers.of([EvmRemoteSigner("eip155:1", key)])
        for merchant, digest in zip("abcdef", messages(SECP256K1, 6), strict=True):
            address = authorizer(held.public_keys[0], merchant)
            signature = await held.sign(merchant, address, digest)
            assert recover(digest, signature[:64] + bytes([signature[64] - 27])) == address


async def test_a_batch_above_the_quota_ends_and_nothing_is_signed_twice(kms):
    async with opened(kms.create(SECP256K1)[0], SECP256K1) as key:
        kms.conditions.calls_per_second, kms.conditions.stumbles = 11, 2
        kms.conditions.gather = 14
        await signs(key, SECP256K1, 14)
    assert kms.conditions.throttled
    assert kms.conditions.served == 1 + 14


async def test_throttling_that_never_ends_is_told_in_the_signers_words(kms, monkeypatch):
    monkeypatch.setattr(overlap, "PATIENCE_SECONDS", 0.2)
    reference, _ = kms.create(ED25519)
    async with opened(reference, ED25519) as key:
        kms.conditions.calls_per_second = 0
        with pytest.raises(Unavailable, match="too many calls"):
            await key.sign(messages(ED25519, 3))
    with pytest.raises(Unavailable, match="too many calls"):
        await opened(reference, ED25519).__aenter__()


@pytest.mark.parametrize(("switch", "words"), [("enabled", "disabled"), ("allowed", "no policy")])
async def test_a_key_that_is_taken_away_signs_again_when_it_is_back(kms, switch, words):
    reference, kept = kms.create(ED25519)
    async with opened(reference, ED25519) as key:
        setattr(kept, switch, False)
        with pytest.raises(Unavailable, match=words):
            await key.sign(messages(ED25519, 3))
        setattr(kept, switch, True)
        await signs(key, ED25519)


async def test_a_signer_that_hangs_is_given_up(kms, monkeypatch):
    for client in (awskms, gcpkms):
        monkeypatch.setattr(client, "CALL_SECONDS", 0.1)
    kms.conditions.gather = 2
    with pytest.raises(Unavailable, match=r"Timeout|Deadline"):
        await opened(kms.create(ED25519)[0], ED25519).__aenter__()


@pytest.mark.parametrize("stand_in", [aws.aws_kms, gcp.google_kms])
async def test_a_signer_that_is_away_is_no_mistake_of_the_operators(stand_in):
    async with stand_in() as kms:
        reference, _ = kms.create(ED25519)
    with pytest.raises(Unavailable):
        await opened(reference, ED25519).__aenter__()


async def test_a_wrong_key_stops_the_start(kms):
    reference, kept = kms.create(ED25519)
    with pytest.raises(Misconfigured, match=r"expected \w*256K1\w*.*, not \w*25519"):
        await opened(reference, SECP256K1).__aenter__()
    kept.allowed = False
    with pytest.raises(Misconfigured, match="no policy"):
        await opened(reference, ED25519).__aenter__()
    kms.keys.clear()
    with pytest.raises(Misconfigured, match="no key"):
        await opened(reference, ED25519).__aenter__()


@pytest.mark.parametrize(
    ("reference", "words"),
    [
        ("awskms:alias/treasury?endpoint=http://127.0.0.1:1", "region"),
        ("awskms:?region=eu-west-1&endpoint=http://127.0.0.1:1", "KeyId"),
        ("awskms:alias/treasury?secret=hunter2&endpoint=http://127.0.0.1:1", "only region"),
        (f"gcpkms:{gcp.RING}/cryptoKeys/k?endpoint=http://127.0.0.1:1", "one version"),
    ],
)
async def test_a_mistake_in_a_reference_is_named(reference, words):
    with pytest.raises(Misconfigured, match=words) as raised:
        await opened(reference, ED25519).__aenter__()
    assert "hunter2" not in str(raised.value)


async def test_an_alias_that_is_moved_keeps_its_first_key(amazon):
    amazon.create(SECP256K1), amazon.create(SECP256K1)
    amazon.aliases["alias/treasury"], second = amazon.keys
    reference = f"awskms:alias/treasury?Region={aws.REGION}&endpoint={amazon.url}"
    async with opened(reference, SECP256K1) as key:
        amazon.aliases["alias/treasury"] = second
        await signs(key, SECP256K1)


async def test_aws_needs_the_right_credentials(amazon, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "another")
    with pytest.raises(Unavailable, match="InvalidSignatureException"):
        await opened(amazon.create(ED25519)[0], ED25519).__aenter__()


async def test_google_gets_the_pods_credentials_over_tls(tmp_path, monkeypatch):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    # gRPC reads this once in a process, so only this test may speak TLS.
    monkeypatch.setenv("GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", str(tmp_path / "ca.pem"))
    async with gcp.google_kms(certificate=authority.issue_cert("127.0.0.1"), token="right") as kms:
        reference, _ = kms.create(ED25519)
        async with opened(reference, ED25519) as key:
            await signs(key, ED25519)
        monkeypatch.setattr(google.auth, "default", lambda *_: (Credentials("wrong"), None))
        with pytest.raises(Unavailable, match="no valid credentials"):
            await opened(reference, ED25519).__aenter__()


async def test_a_debug_log_has_no_credentials(amazon, monkeypatch, caplog):
    monkeypatch.setenv("AWS_SESSION_TOKEN", "hunter2")
    caplog.set_level("DEBUG")
    async with opened(amazon.create(ED25519)[0], ED25519) as key:
        await signs(key, ED25519)
    assert "hunter2" not in caplog.text


async def test_a_pod_whose_identity_cannot_be_read_waits(amazon, monkeypatch, tmp_path):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.setenv("AWS_ENDPOINT_URL_STS", amazon.url)
    monkeypatch.setenv("AWS_ROLE_ARN", "arn:aws:iam::111122223333:role/burner")
    monkeypatch.setenv("AWS_WEB_IDENTITY_TOKEN_FILE", str(tmp_path / "identity"))
    with pytest.raises(Unavailable, match=r"no credentials.*identity"):
        await opened(amazon.create(ED25519)[0], ED25519).__aenter__()


async def test_an_endpoint_on_loopback_is_not_asked_through_a_proxy(amazon, monkeypatch):
    async with aws.aws_kms() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        async with awskms.open_key(amazon.create(ED25519)[0], ED25519, Outbound()) as key:
            await signs(key, ED25519)
