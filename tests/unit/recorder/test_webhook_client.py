"""The address guard. Nothing here connects anywhere but to the test's own receiver."""

from datetime import UTC, datetime

import pytest
from yarl import URL

from tollway.config.webhooks import Webhooks
from tollway.operations.errors import ApiError
from tollway.operations.webhooks import checked_url
from tollway.recorder.webhooks.client import BARRED, EndpointReply, open_client
from tollway.recorder.webhooks.dispatch import after_attempt
from tollway.store.deliveries import DeliveryStatus, WebhookDelivery

LOOPBACK = Webhooks(allow=("127.0.0.1/32",))
NOT_PUBLIC = """
    127.0.0.1 127.9.9.9 0.0.0.0 0.1.2.3 10.0.0.1 172.16.0.1 172.31.255.255 192.168.1.1 100.64.0.1
    169.254.169.254 168.63.129.16 192.0.0.192 198.18.0.1 224.0.0.1 240.0.0.1 255.255.255.255
    :: ::1 fe80::1 fe80::1%eth0 fc00::1 fd00:ec2::254 fec0::1 ff02::1 2001:db8::1 2001::1
    ::ffff:127.0.0.1 ::ffff:a9fe:a9fe ::127.0.0.1 ::ffff:0:10.0.0.1 64:ff9b::10.0.0.1 64:ff9b:1::1
    2002:7f00:1:: 2130706433 0x7f.1 127.1 0177.0.0.1 localhost
"""


@pytest.mark.parametrize("address", NOT_PUBLIC.split())
def test_an_address_that_is_not_public_is_barred(address):
    assert not Webhooks().may_reach(address)


@pytest.mark.parametrize("address", ["172.32.0.1", "2600::1", "::ffff:9.9.9.9", "64:ff9b::9.9.9.9"])
def test_a_public_address_is_not(address):
    assert Webhooks().may_reach(address)


def test_the_operator_allows_a_range_and_no_more():
    settings = Webhooks(allow=(" 10.1.0.0/16", "fd00::/8"))
    assert all(map(settings.may_reach, ["10.1.2.3", "::ffff:10.1.2.3", "fd00::1"]))
    assert not any(map(settings.may_reach, ["10.2.0.1", "127.0.0.1", "fe80::1"]))
    with pytest.raises(ValueError, match="allow"):
        Webhooks(allow=("intranet",))


@pytest.mark.parametrize("url", ["http://10.0.0.1/", "https://[::1]/", "http://[::ffff:10.0.0.1]/"])
def test_a_barred_literal_is_refused_at_registration_too(url):
    with pytest.raises(ApiError, match="not public"):
        checked_url(url, Webhooks())


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "::ffff:127.0.0.1"])
async def test_the_guard_judges_the_address_that_is_connected_to(receivers, host):
    receiver = await receivers()
    url = str(URL(receiver.url).with_host(host))

    async with open_client(Webhooks()) as client:
        assert await client.post(url, b"{}", {}) == EndpointReply(None, BARRED)
    assert not receiver.requests

    if ":" not in host:  # Not every machine has IPv6.
        async with open_client(LOOPBACK) as client:
            assert (await client.post(url, b"{}", {})).status == 204


async def test_a_redirect_is_not_followed(receivers):
    first, second = await receivers(), await receivers()
    first.status, first.headers = 307, {"Location": second.url}
    async with open_client(LOOPBACK) as client:
        assert (await client.post(first.url, b"{}", {})).status == 307
    assert not second.requests


async def test_a_silent_receiver_times_out(receivers):
    receiver = await receivers()
    receiver.open.clear()
    async with open_client(Webhooks(allow=LOOPBACK.allow, timeout_seconds=0.1)) as client:
        assert await client.post(receiver.url, b"{}", {}) == EndpointReply(
            None, "no answer in time"
        )


def test_attempts_go_on_for_days_with_jitter():
    def last_attempt(chance):
        now = start = datetime(2030, 1, 1, tzinfo=UTC)
        for attempts in range(1, 100):
            delivery = WebhookDelivery(
                **dict.fromkeys(("endpoint_id", "event_id", "body", "result"), ""),
                **dict.fromkeys(("created_at", "due_at", "attempted_at"), now),
                number=1,
                status=DeliveryStatus.PENDING,
                attempts=attempts,
            )
            after = after_attempt(
                delivery, EndpointReply(302, ""), LOOPBACK.retry_seconds, now, chance
            )
            if after.status is DeliveryStatus.FAILED:
                break
            now = after.due_at
        return now - start

    assert last_attempt(0).days == last_attempt(0.99).days == 3
    assert last_attempt(0) < last_attempt(0.99)
