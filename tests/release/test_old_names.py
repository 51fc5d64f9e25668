"""Released names lead to today's code, and today's code does not use them."""

import ast
import dataclasses
import pickle
import pkgutil
from importlib import import_module

import pytest
from msgspec.structs import asdict, replace

import tollway
from tests.support.paths import ROOT
from tests.support.solana_cluster import NETWORK
from tollway._moved import MODULES, NAMES
from tollway.chains.ports import Chain
from tollway.chains.sender import judge
from tollway.chains.sender.attempts import Effect, EffectRequest
from tollway.chains.solana.settings import SolanaNetwork
from tollway.coordinator.committer import Committer, UnitOfWork
from tollway.gateway.context import GatewayContext
from tollway.messages.calls import Upkeep


def today(module):
    return f"tollway.{MODULES.get(module) or module}"


@pytest.mark.parametrize("old", [old for old, new in MODULES.items() if new])
def test_an_old_path_gives_the_very_same_module(old):
    module = import_module(f"tollway.{old}")
    assert module is import_module(today(old))
    assert module.__name__ == module.__spec__.name == today(old)


def test_a_listing_shows_no_old_path():
    listed = {each.name for each in pkgutil.walk_packages(tollway.__path__, "tollway.")}
    assert "tollway.operations.merchants" in listed
    assert not listed & {f"tollway.{old}" for old in MODULES}


def test_every_form_of_import_works():
    scope = {}
    exec("import tollway.coordinator.desk", scope)
    exec("from tollway.coordinator import desk", scope)
    exec("from tollway.coordinator.desk import *", scope)
    assert (
        scope["tollway"].coordinator.desk.Desk is scope["desk"].Desk is scope["Desk"] is Committer
    )
    assert pickle.loads(b"ctollway.coordinator.desk\nSitting\n.") is UnitOfWork
    with pytest.raises(ImportError, match="Table"):
        exec("from tollway.coordinator.desk import Table")


def test_old_methods_and_keywords_do_what_the_new_ones_do():
    upkeep = Upkeep(name="approve")
    assert EffectRequest.for_chore("eip155:1", upkeep).key == "upkeep:eip155:1:approve"
    assert judge.judge(Effect(), fates={}) == judge.judge(Effect(), statuses={})


def test_replace_takes_a_field_by_its_old_name():
    gateway = GatewayContext(*range(len(dataclasses.fields(GatewayContext))))
    changed = dataclasses.replace(gateway, registry="ours")
    assert changed.registry == changed.merchants == "ours"


async def test_an_override_under_an_old_name_is_what_tollway_calls():
    class Network(SolanaNetwork, frozen=True):
        @property
        def bar_to_mints(self):
            return f"ours, not {super().bar_to_mints}"

    class Idle(Chain):
        async def chores(self, burns):
            return ["ours"]

    network = Network(**asdict(replace(NETWORK, lookup_table="a table")))
    assert network.why_cannot_mint == "ours, not None"
    assert await Idle().due_upkeep([]) == ["ours"]


def test_the_source_imports_nothing_by_an_old_name():
    old = {f"tollway.{module}" for module in MODULES} | {"tollway._retired"}
    old |= {f"{today(key.split(':')[0])}.{key.split(':')[1]}" for key in NAMES}
    used = [
        f"{file.name}: {node.module}.{alias.name}"
        for file in (ROOT / "services").rglob("*.py")
        if "_retired" not in file.parts
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
        if {node.module, node.module.rpartition(".")[0], f"{node.module}.{alias.name}"} & old
    ]
    assert used == []
