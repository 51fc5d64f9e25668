"""docs/refusals.md and the source must name the same reasons."""

import ast
import re
from fnmatch import filter as matching
from importlib import import_module

from tests.support.paths import ROOT
from tollway.chains.evm import errors as evm
from tollway.chains.evm.schemes.exact import authorization
from tollway.chains.evm.schemes.permit2 import reasons as permit2
from tollway.chains.stellar import errors as stellar

SOURCE = ROOT / "services"
# The calls that name a reason: which argument it is, and what they put before it.
MAKERS = {
    "Refusal": (0, ""),
    "busy": (0, ""),
    "ApiError": (1, ""),
    "refuse": (0, "invalid_exact_stellar_payload_"),
    "reason": (0, "invalid_batch_settlement_evm_"),
    "_invalid": (0, "invalid_exact_svm_payload_"),
}
IN_TABLES = {
    *(v for name, v in vars(evm).items() if name.isupper() and isinstance(v, str)),
    *(v for name, v in vars(permit2).items() if name.isupper() and isinstance(v, str)),
    *(code for _, code, _ in authorization._REVERTS),
    *(code for code, _, _ in stellar._KNOWN.values()),
    # From the puller.
    *("refund_held", "invalid_batch_settlement_evm_*_transaction_failed"),
    *("call_failed", "stale_attestation"),
}


def spelling(node, known):
    """With `*` for what is known only at run time."""
    match node:
        case ast.Constant(str(text)):
            return text
        case ast.JoinedStr(parts):
            return "".join(spelling(part, known) for part in parts)
        case ast.FormattedValue(value) | ast.BoolOp(values=[*_, value]):
            return spelling(value, known)
        case ast.Name(name) if isinstance(known.get(name), str):
            return known[name]
        case ast.Attribute(ast.Name("errors" | "ports" as module), name):
            return getattr(known[module], name)
    return "*"


def reasons_in(file):
    tree = ast.parse(file.read_text())
    known = dict(vars(import_module(".".join(file.relative_to(SOURCE).with_suffix("").parts))))
    for node in ast.walk(tree):
        match node:
            case ast.Assign([ast.Name(name)], ast.Constant(str(text))):
                known[name] = text
    for node in ast.walk(tree):
        match node:
            case ast.Call(ast.Name(name), arguments) if name in MAKERS:
                place, prefix = MAKERS[name]
                yield prefix + spelling(arguments[place], known)


def test_the_page_lists_every_reason_and_no_other():
    folders = (SOURCE / "tollway" / name for name in ("gateway", "operations", "chains"))
    files = [f for d in folders for f in d.rglob("*.py") if "console" not in f.parts]
    passed_on = {"*", *(prefix + "*" for _, prefix in MAKERS.values())}
    reasons = {r for file in files for r in reasons_in(file)} - passed_on | IN_TABLES
    cells = re.findall(r"^\| (`.*?`) \| \S", (ROOT / "docs/refusals.md").read_text(), re.MULTILINE)
    listed = {name for cell in cells for name in re.findall(r"`(\w+)`", cell)}

    assert {reason for reason in reasons if not matching(listed, reason)} == set()
    assert listed - {name for reason in reasons for name in matching(listed, reason)} == set()
