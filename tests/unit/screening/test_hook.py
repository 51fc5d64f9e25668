import asyncio
from types import SimpleNamespace

import pytest
from aiohttp import web

from tests.support.screening import down, hangs, open_vendor, publish
from tollway.chains.findings import Verdict
from tollway.chains.ports import Refusal
from tollway.cli.checks.screening import check_screening
from tollway.config.load import settings_from
from tollway.config.screening import Screening
from tollway.config.secrets import ConfigError
from tollway.gateway.settle.screening import PaymentScreening
from tollway.runtime.outbound import http_client
from tollway.screening.hook import MAX_REPLY_BYTES, Hook, HookFailed, Party
from tollway.screening.sources import Sources

BASE = "eip155:84532"
PAYER, WALLET, TREASURY = (f"0x{digit * 40}" for digit in "123")
PARTY = Party(BASE, PAYER)
PAYMENT = SimpleNamespace(network=BASE, payer=PAYER)
MERCHANT = SimpleNamespace(network=BASE, wallet=WALLET)


@pytest.fixture
async def vendor():
    async with open_vendor() as vendor, http_client() as http:
        vendor.http = http
        yield vendor


def hook_of(vendor, **options):
    return Hook(vendor.url, Screening(hook_url=vendor.url, **options), vendor.http)


def answering(**response):
    async def fault(_):
        return web.Response(**response)

    return fault


def settings_with(**screening):
    network = {"rpcUrls": ["http://127.0.0.1:1"], "treasury": TREASURY, "gasAddresses": [WALLET]}
    table = {"database": {"url": "env:URL"}, "nats": {"urls": ["nats://127.0.0.1:1"]}}
    return settings_from(table | {"networks": {BASE: network}, "screening": screening})


@pytest.mark.parametrize(
    ("header", "sent"),
    [(None, ("Authorization", "Bearer s3cret")), ("X-API-Key", ("X-API-Key", "s3cret"))],
)
async def test_the_request_is_as_documented(vendor, monkeypatch, header, sent):
    monkeypatch.setenv("TOKEN", "s3cret\n")
    vendor.flagged = {PAYER}
    answer = await hook_of(vendor, hook_token="env:TOKEN", hook_header=header).ask(PARTY)
    assert (answer.hit, answer.reason) == (True, "mixer")
    assert vendor.asked == [{"network": BASE, "address": PAYER}]
    assert sent in vendor.headers.items()


@pytest.mark.parametrize(
    "fault",
    [
        down,
        hangs,
        answering(status=404, text='{"hit": false}'),
        answering(status=307, headers={"Location": "/screen"}),
        answering(text='{"hit": false}' + " " * MAX_REPLY_BYTES),
        answering(body=b'{"hit": false, "reason": "\xff"}'),
        answering(text='{"x":' + "[" * 50_000),
        *(answering(text=text) for text in ("", "<html>", "{}", '{"hit": null}', '{"hit": "no"}')),
    ],
)
async def test_anything_but_a_verdict_is_a_failure_and_is_not_kept(vendor, fault):
    hook, vendor.fault = hook_of(vendor, hook_timeout_seconds=1), fault
    with pytest.raises(HookFailed):
        await hook.ask(PARTY)
    vendor.fault = None
    assert not (await hook.ask(PARTY)).hit
    assert len(vendor.asked) == 2


async def test_a_failure_does_not_quote_the_url(vendor):
    async with open_vendor() as gone:
        vendor.url = f"{gone.url}?key=s3cret"
    with pytest.raises(HookFailed, match=r"^it cannot be reached \(\w+\)$"):
        await hook_of(vendor).ask(PARTY)


async def test_a_vendors_reason_is_one_short_line(vendor):
    vendor.fault = answering(text='{"hit": true, "reason": "a\\u0000\\n\\u001bb' + "c" * 999 + '"}')
    assert (await hook_of(vendor).ask(PARTY)).reason == "a   b" + "c" * 195


@pytest.mark.parametrize("reason", [b'["mixer"]', b'{"score": 9}', b"9", b'"Caf\xe9"'])
async def test_a_hit_counts_even_if_its_reason_cannot_be_read(vendor, reason):
    vendor.fault = answering(body=b'{"reason": %s, "hit": true}' % reason)
    assert (await hook_of(vendor).ask(PARTY)).hit


@pytest.mark.parametrize(("seconds", "calls"), [(60, 1), (0, 2)])
async def test_an_answer_is_kept_for_the_set_time(vendor, seconds, calls):
    hook = hook_of(vendor, hook_cache_seconds=seconds)
    await hook.ask(PARTY)
    await hook.ask(PARTY)
    assert len(vendor.asked) == calls


async def test_only_so_many_calls_are_open_at_once(vendor):
    hook = hook_of(vendor, hook_concurrency=3, hook_timeout_seconds=10)
    vendor.fault = lambda _: asyncio.sleep(0.02)
    await asyncio.gather(*(hook.ask(Party(BASE, str(n % 12))) for n in range(24)))
    assert vendor.most_at_once <= 3
    assert len(vendor.asked) == 12


@pytest.mark.parametrize(
    ("choice", "flagged", "code"),
    [
        ("refuse", set(), "screening_unavailable"),
        ("allow", set(), None),
        ("refuse", {WALLET}, "kyt_risk_detected"),
        ("allow", {WALLET}, "kyt_risk_detected"),
    ],
)
async def test_the_operator_chooses_what_a_failure_means_before_the_pull(
    vendor, choice, flagged, code
):
    async def fails_for_the_payer(body):
        return await down(body) if body["address"] == PAYER else None

    vendor.fault, vendor.flagged, refused = fails_for_the_payer, flagged, None
    options = Screening(hook_failure_before_pull=choice)
    try:
        await PaymentScreening(options, Sources(hook=hook_of(vendor))).check_hook(PAYMENT, MERCHANT)
    except Refusal as refusal:
        refused = refusal.code
    assert refused == code


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ({"hookUrl": "http://127.0.0.1:1", "hookToken": "s3cret"}, "not the secret itself"),
        ({"hookToken": "env:TOKEN"}, "expected a hookUrl"),
        ({"hookFailureAfterPull": "refund"}, "allow, wait"),
        ({"listFile": " "}, "screening.listFile"),
    ],
)
def test_a_setting_that_cannot_work_is_named(section, message):
    with pytest.raises(ConfigError, match=message):
        settings_with(**section)


async def test_check_reads_the_list_and_asks_the_hook(vendor, tmp_path):
    async def findings(**more):
        settings = settings_with(listFile=str(path), hookUrl=vendor.url, **more)
        return [(f.status, f.detail) async for f in check_screening(settings, vendor.http)]

    publish(path := tmp_path / "list", "address", PAYER)
    assert await findings() == [
        (Verdict.OK, "1 addresses; 1 entries have no EVM, Solana or Stellar address"),
        (Verdict.OK, f"it clears the treasury of {BASE}"),
    ]
    stale, absent = await findings(listStaleSeconds=1e-6, hookToken="env:NOT_ON_THIS_HOST")
    assert (stale[0], absent[0]) == (Verdict.WARNING, Verdict.NOT_CHECKED)
    publish(path, PAYER, WALLET[:-1])
    vendor.fault = down
    assert await findings() == [
        (Verdict.FAILED, f"{path}: line 2: an EVM address has 0x and 40 hex digits"),
        (Verdict.FAILED, "it answered HTTP 503"),
    ]
