"""No test here may start a process, itself or through a fixture. That keeps the quick run quick."""

import os
import subprocess

import pytest


def _refuse(*_, **__):
    pytest.fail("a test in unit/ started a process: move it to store/, chains/ or stack/")


def _without_processes():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(subprocess.Popen, "__init__", _refuse)
        for name in ("fork", "posix_spawn", "posix_spawnp", "system"):
            patch.setattr(os, name, _refuse)
        return (yield)


# Hooks, because an autouse fixture would come after the fixtures of a wider scope.
@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup():
    return (yield from _without_processes())


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    return (yield from _without_processes())
