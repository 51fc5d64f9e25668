"""Where keys, EIP-3009 and chain families may be known. import-linter holds the layers."""

import ast
import re
from fnmatch import fnmatch
from graphlib import TopologicalSorter

import grimp
import pytest

from tests.support.paths import ROOT
from tollway.chains.families import FAMILIES

SOURCE = ROOT / "services" / "tollway"
# Released names, some of which take keypairs. No service calls them.
UNUSED_BY_TOLLWAY = ["_moved.py", "_retired/*"]

KEY_LIBRARIES = re.compile(
    r"\b(PrivateKey|SigningKey|Keypair|solders\.keypair|eth_account|eth_keys)\b"
)
# Counting them reveals nothing.
KEY_FIELDS = re.compile(r"(?<!len\()\b_?keys\.(gas|treasury|event_seed)\b")
EIP_3009 = re.compile(
    r"(?i)3009|(transfer|receive)_?With_?Authorization|valid_?(After|Before)"
    r"|authorization(State|Used|Canceled)|authorization is (used|expired|not yet)"
)
FAMILY_NAMES = {*FAMILIES, *(family.settings.__struct_config__.tag for family in FAMILIES.values())}
FAMILY_CLASSES = {family.settings.__name__ for family in FAMILIES.values()}


def private_keys(text):
    return [found[0] for pattern in (KEY_LIBRARIES, KEY_FIELDS) for found in pattern.finditer(text)]


def eip_3009(text):
    return [found[0] for found in EIP_3009.finditer(text)]


def families(text):
    """A family's name or class, and a look at a network's family or namespace."""
    found = []
    for node in ast.walk(ast.parse(text)):
        match node:
            case ast.Constant(str(name)) if name.rstrip(":*%") in FAMILY_NAMES:
                found.append(name)
            case ast.Name(name) | ast.Attribute(attr=name) if name in FAMILY_CLASSES:
                found.append(name)
            case ast.Call(
                ast.Attribute(attr="startswith"), [ast.JoinedStr([_, ast.Constant(":")])]
            ):
                found.append(ast.unparse(node))
    return found


def outside(places, find):
    """What is found in each source file that is in none of these places."""
    names = (file.relative_to(SOURCE).as_posix() for file in sorted(SOURCE.rglob("*.py")))
    places = [*places, *UNUSED_BY_TOLLWAY]
    others = (name for name in names if not any(fnmatch(name, place) for place in places))
    return {name: found for name in others if (found := find((SOURCE / name).read_text()))}


def test_only_a_familys_keys_module_touches_a_private_key():
    # The local stack makes the keys that it funds.
    assert outside(["chains/*/keys.py", "devnet/*"], private_keys) == {}


def test_only_schemes_know_eip_3009():
    # The local stack plays the buyer.
    assert outside(["chains/evm/schemes/*", "devnet/*"], eip_3009) == {}


def test_nothing_outside_chains_and_devnet_tests_for_a_family():
    assert outside(["chains/*", "devnet/*"], families) == {
        # The name of a command, and that of a payment method in MPP.
        "cli/solana.py": ["solana"],
        "gateway/protocols/mpp.py": ["stellar"],
    }


def test_no_module_imports_itself_through_others():
    graph = grimp.build_graph("tollway", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    # It raises `CycleError`, which names the modules.
    assert "tollway.saga.table" in TopologicalSorter(imports).static_order()


@pytest.mark.parametrize(
    ("find", "code"),
    [
        (private_keys, "from coincurve import PrivateKey"),
        (private_keys, "stellar_sdk.Keypair.from_secret(text)"),
        (private_keys, "log.info(self._keys.treasury)"),
        (eip_3009, "selector('authorizationState(address,bytes32)')"),
        (eip_3009, "expiry = signed.valid_before"),
        (families, "network.family == 'evm'"),
        (families, "network.id.startswith('eip155:')"),
        (families, "id.startswith(f'{METHOD}:')"),
        (families, "isinstance(network, settings.StellarNetwork)"),
        (families, "DECIMALS = {'solana': 9}"),
    ],
)
def test_a_breach_is_found(find, code):
    assert find(code)
