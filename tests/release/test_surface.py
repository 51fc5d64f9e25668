"""A program written against a release still finds all that it used."""

import pytest

from tests.release import interfaces, names
from tests.release.source import FROZEN, RELEASES


def frozen(release, name):
    return (FROZEN / release / f"{name}.txt").read_text().splitlines()


def test_a_release_is_frozen():
    assert RELEASES


@pytest.mark.parametrize("release", RELEASES)
def test_every_name_resolves_and_takes_the_calls_that_it_took(release):
    broken = list(names.breaks(frozen(release, "names")))
    assert not broken, "\n".join(broken)


@pytest.mark.parametrize("release", RELEASES)
def test_commands_settings_and_routes_are_kept_and_migrations_unchanged(release):
    broken = list(interfaces.breaks(frozen(release, "interfaces"), interfaces.listing()))
    assert not broken, "\n".join(broken)


@pytest.mark.parametrize(
    ("was", "now", "fits"),
    [
        ("a, b=...", "a, b=..., c=..., *, d=...", True),
        ("a, *, b", "a=..., b=...", True),
        ("a, /", "renamed", True),
        ("*, a, b", "*, b, a", True),
        ("a", "a, b", False),
        ("a", "a, *, b", False),
        ("a", "renamed", False),
        ("a", "a, /", False),
        ("a, b", "b, a", False),
        ("a, b", "a, *, b", False),
        ("a, b=...", "a, b", False),
        ("a, b=...", "a", False),
        ("a, b=...", "a, new=..., b=...", False),
        ("a, *rest", "a, new=..., *rest", False),
        ("**rest", "", False),
    ],
)
def test_a_signature_may_only_gain_optional_parameters(was, now, fits):
    assert (names.misfit(was, now) is None) == fits


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("  Stack.launch async(self)", "is gone"),
        ("  Stack.migrate def(self)", "was `def(self)`"),
        ("  Stack.migrate async(self, force)", "does not take"),
        ("  Stack.migrate", "is `async(self"),
        ("  Stack < builtins:Exception", "not <"),
        ("  Options.replicas as copies", "is `as replicas`"),
    ],
)
def test_a_broken_name_is_found(line, problem):
    [found] = names.breaks(["tollway.devnet.stack", "  Stack.chains", line])
    assert problem in found


def test_a_broken_interface_is_found():
    was = ["kept: a! b", "gone:", "lost: a", "stricter: a"]
    now = ["kept: a b c", "lost:", "stricter: a! b!", "new: a!"]
    assert list(interfaces.breaks(was, now)) == [
        "gone: is gone",
        "lost: has lost a",
        "stricter: now requires a",
        "stricter: now requires b",
    ]
