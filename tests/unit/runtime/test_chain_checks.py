"""One network's fault holds back that network alone."""

import asyncio
from types import SimpleNamespace

import pytest

from tests.support.world import holds
from tollway.chains.ports import Misconfigured, Refusal, Unavailable
from tollway.config.secrets import ConfigError
from tollway.gateway.settle.own_faults import NodesAway, OwnFaults
from tollway.runtime import chain_checks
from tollway.runtime.chain_checks import UNUSABLE, ChainChecks
from tollway.runtime.clocks import Clocks

WRONG = Misconfigured("a: rpcUrls[0] serves chain 1")


@pytest.fixture(autouse=True)
def hasty(monkeypatch):
    monkeypatch.setattr(chain_checks, "FIRST_PAUSE_SECONDS", 0.01)


def checking(checks, errors, network, **options):
    async def check():
        if error := errors.get(network):
            raise error

    return asyncio.create_task(checks.until_passed(network, check, **options))


def shown(network):
    samples = UNUSABLE.collect()[0].samples
    return [s.labels["cause"] for s in samples if s.value and s.labels["network"] == network]


@pytest.mark.parametrize(
    ("error", "cause", "raised", "said"),
    [
        (WRONG, "wrong", Refusal, "unsupported_route: a is not served.*serves chain 1"),
        (Unavailable("HTTP 502"), "down", NodesAway, "no node of a gave a usable answer"),
        (KeyError("result"), "odd", NodesAway, "a node of a answers oddly"),
    ],
)
async def test_a_faulty_network_is_named_and_taken_up_once_mended(error, cause, raised, said):
    checks, errors = ChainChecks(["a", "b"]), {"a": error}
    faults = OwnFaults(checks, Clocks(None, None))
    faulty = checking(checks, errors, "a")
    await checking(checks, errors, "b")
    assert (shown("a"), shown("b"), faulty.done()) == ([cause], [], False)
    with pytest.raises(raised, match=said), faults.named("a", "b"):
        raise error
    with faults.named("b", "b"):
        pass

    errors.clear()
    await faulty
    with faults.named("a", "a"):
        assert shown("a") == []


async def test_a_process_ends_only_once_every_network_is_wrong():
    checks, errors = ChainChecks(["a", "b"]), {"a": WRONG, "b": Unavailable("HTTP 502")}
    tasks = [checking(checks, errors, network) for network in "ab"]
    await holds(lambda: len(checks.faults) == 2, "both faults")
    assert not any(task.done() for task in tasks)
    errors["b"] = Misconfigured("b: check usdc")
    for error in await asyncio.gather(*tasks, return_exceptions=True):
        assert isinstance(error, ConfigError)
        assert str(error) == "a: rpcUrls[0] serves chain 1; b: check usdc"


async def test_a_process_that_needs_no_chain_outlives_them_all():
    checks, errors = ChainChecks(["a"]), {"a": WRONG}
    task = checking(checks, errors, "a", is_needed=False)
    await holds(lambda: checks.faults, "the fault")
    errors.clear()
    await task
    assert not checks.faults


@pytest.mark.parametrize(
    ("ahead_seconds", "error", "said"),
    [
        (180, Refusal("challenge_expired", "too late"), "unready: .* 180 s fast"),
        (180, Unavailable("the newest block is 181 s old"), "unready: .* 180 s fast"),
        (180, Refusal("insufficient_funds", "too little"), "insufficient_funds"),
        (-180, Refusal("challenge_expired", "too late"), "challenge_expired"),
        (5, Refusal("challenge_expired", "too late"), "challenge_expired"),
    ],
)
def test_a_fast_clock_is_named_where_it_may_be_the_cause(ahead_seconds, error, said):
    faults = OwnFaults(ChainChecks("a"), SimpleNamespace(error_seconds=ahead_seconds))
    with pytest.raises(Refusal, match=said), faults.named("a", "a"):
        raise error
