import gc
import os
import sys
from contextlib import AsyncExitStack, ExitStack

import pytest

from tests.support.forking import forking
from tests.support.receiver import open_receiver
from tests.support.world import open_world
from tollway.cli.main import ALLOCATIONS_PER_COLLECTION
from tollway.devnet.traces import TraceReceiver

# A worker that has used gRPC later forks to start servers. Each child runs another program at once,
# so gRPC need not stop its threads for that, or start them in the child.
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"

gc.set_threshold(ALLOCATIONS_PER_COLLECTION)

FORKING = pytest.StashKey[None]()


def pytest_collection_finish():
    gc.freeze()  # The tests and their modules stay, so no collection need visit them.


def pytest_runtest_setup(item):
    """The fork server starts with the first test that may need it, and lasts to the end."""
    starts_stacks = item.nodeid.startswith(("tests/chains", "tests/ecosystem", "tests/stack"))
    if starts_stacks and sys.platform == "linux" and FORKING not in item.config.stash:
        exits = ExitStack()
        item.config.stash[FORKING] = exits.enter_context(forking())
        item.config.add_cleanup(exits.close)


@pytest.fixture(scope="session")
async def traces():
    async with TraceReceiver() as receiver:
        yield receiver


@pytest.fixture(scope="session")
async def shared(tmp_path_factory, traces):
    """All four networks and two replicas of everything, shared by tests that break nothing."""
    async with open_world(tmp_path_factory.mktemp("shared"), replicas=2, env=traces.env) as world:
        yield world


@pytest.fixture
async def receivers():
    async with AsyncExitStack() as exits:
        yield lambda: exits.enter_async_context(open_receiver())


CONSOLE = "tests/ecosystem/console"
# A test with two of these runs between the tests of each.
CONSOLE_STACKS = ("live", "archive", "empty")

# Long groups start first, so that short ones are left to keep every worker busy to the end.
SLOW_FIRST = (
    CONSOLE,
    "tests/stack/faults/families",
    "tests/stack/faults/evm",
    "tests/stack/health",
    "tests/stack/providers",
    "tests/release/test_upgrade",
    "shared",
    "tests/stack/audit",
    "tests/stack/faults",
    "tests/ecosystem/deployment",
    "tests/stack/chaos",
    "tests/stack/payouts",
    "tests/stack/gateway",
    "tests/stack/safeguards",
    "tests/store",
    "tests/simulation",
    "tests/stack",
    "tests/ecosystem",
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share a stack run on one xdist worker, so that it is started once."""
    groups = {}
    for item in items:
        groups.setdefault(_group_of(item), []).append(item)

    def rank(name):
        return next((n for n, slow in enumerate(SLOW_FIRST) if name.startswith(slow)), len(groups))

    items.clear()
    for name in sorted(groups, key=rank):
        for item in sorted(groups[name], key=_stacks_of):
            item.add_marker(pytest.mark.xdist_group(name))
            items.append(item)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(item, nextitem):
    """An idle stack still takes CPU from the others, so these stop after their last test."""
    yield
    for _, name in set(_stacks_of(item)) - set(_stacks_of(nextitem or item)):
        item._fixtureinfo.name2fixturedefs[name][-1].finish(item._request)


def _stacks_of(item):
    """Those that stop early, each after its place in the order."""
    if _group_of(item) == "shared":
        return [(0, "shared")]
    names = CONSOLE_STACKS if item.nodeid.startswith(CONSOLE) else ()
    return [(place, name) for place, name in enumerate(names) if name in item.fixturenames]


def _group_of(item):
    fixtures = [definitions[-1] for definitions in item._fixtureinfo.name2fixturedefs.values()]
    if any(fixture.argname == "shared" and fixture.scope == "session" for fixture in fixtures):
        return "shared"
    if item.nodeid.startswith(CONSOLE):
        return f"{CONSOLE}/live" if "live" in item.fixturenames else CONSOLE
    shared = (fixture.baseid for fixture in fixtures if fixture.scope == "package")
    return next(shared, item.nodeid.partition("::")[0])
