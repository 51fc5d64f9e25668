import msgspec
import pytest

from tests.support.paths import ROOT
from tollway.chains.families import BY_NAMESPACE
from tollway.cli.contracts import documents
from tollway.config.settings import Settings


def test_the_contracts_match_the_types():
    stored = {path.name: path.read_text() for path in (ROOT / "contracts").glob("*.json")}
    assert stored == documents(), "run: tollway contracts contracts"


SECTIONS = [f.type for f in msgspec.structs.fields(Settings) if isinstance(f.type, type)]


@pytest.mark.parametrize("section", [*SECTIONS, *BY_NAMESPACE.values()])
def test_every_setting_is_in_the_docs(section):
    docs = "".join(path.read_text() for path in (ROOT / "docs").glob("*.md"))
    names = set(section.__struct_encode_fields__) - {"id"}
    assert not {name for name in names if f"{name}`" not in docs and f"{name} =" not in docs}
