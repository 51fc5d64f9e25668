import asyncio
import os
import subprocess

import pytest


def refused():
    return pytest.raises(pytest.fail.Exception, match="started a process")


@pytest.fixture(scope="module")
def fixture_that_starts_one():
    with refused():
        subprocess.run(["true"])


@pytest.mark.usefixtures("fixture_that_starts_one")
async def test_neither_a_unit_test_nor_its_fixtures_can_start_a_process():
    with refused():
        await asyncio.create_subprocess_exec("true")
    with refused():
        os.system("true")  # noqa: ASYNC221
