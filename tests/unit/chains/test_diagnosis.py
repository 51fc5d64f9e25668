"""What nodes' and providers' errors are taken to mean."""

import json
from pathlib import Path

import pytest

from tollway.chains.rpc.diagnosis import Diagnosis, Trouble, diagnose, revert_data

TABLE = Path(__file__).with_name("node_errors.txt")


def forms(path=TABLE):
    """Each row's source, its arguments to `diagnose` and its meaning."""
    for line in path.read_text().splitlines():
        if line.startswith("## "):
            source = line.removeprefix("## ")
        elif line and not line.startswith("#"):
            meaning, status, code, message, *data = line.split(" | ")
            kind, *figures = meaning.split()
            limit = next((int(each) for each in figures if each.isdigit()), None)
            wait = next((float(each[:-1]) for each in figures if each.endswith("s")), None)
            error = int(code), message, json.loads(data[0]) if data else None, int(status)
            yield source, error, Diagnosis(Trouble[kind], limit, wait)


FORMS = list(forms())
ERROR_STRING = "0x08c379a0" + "00" * 64


@pytest.mark.parametrize("source", sorted({source for source, _, _ in FORMS}))
def test_each_real_form_has_its_meaning(source):
    rows = [(error, meaning) for origin, error, meaning in FORMS if origin == source]
    assert [(error, diagnose(*error)) for error, _ in rows] == rows


@pytest.mark.parametrize(
    "revert",
    [
        lambda text: (3, f"execution reverted: {text}", ERROR_STRING),
        lambda text: (-32000, f"execution reverted: {text}"),
        lambda text: (3, text, "0xdeadbeef"),
        lambda text: (-32000, text, ERROR_STRING),
        lambda text: (-32015, "VM execution error.", f"revert: {text}"),
        lambda text: (-32603, "Internal error", {"message": f"execution reverted: {text}"}),
        lambda text: (
            -32002,
            "Transaction simulation failed: Error processing Instruction 2: custom program error",
            {"logs": [f"Program log: {text}"]},
        ),
        lambda text: (-32000, f"HostError: Error(Contract, #1) Event log: {text}"),
    ],
)
def test_a_contract_cannot_pass_its_failure_off_as_the_nodes(revert):
    for _, (_, text, _, _), _ in FORMS:
        assert diagnose(*revert(text)) == Diagnosis(Trouble.REVERT), text


def test_a_cause_named_only_in_the_data_counts_the_same():
    by_words = {Trouble.RANGE, Trouble.PRUNED, Trouble.BEHIND}
    for _, (code, text, data, status), meaning in FORMS:
        if meaning.kind in by_words and data is None:
            for nested in (text, {"message": text}, {"details": [{"reason": text}]}):
                assert diagnose(code, "invalid params", nested, status) == meaning, text


@pytest.mark.parametrize(
    "error",
    [
        (-32000, "archive node timed out"),
        (-32000, "historical data is temporarily unavailable"),
        (-32000, "EVM error: database error"),
        (-32015, "VM execution error.", "timeout"),
        (-32000, "out of gas: the call exceeds the RPC gas cap"),
        (0, "<html><title>Pruned</title>execution reverted</html>", None, 200),
        (0, "execution reverted", None, 502),
        (0, "missing trie node", None, 503),
        (3, "something new", None, 500),
    ],
)
def test_a_failing_provider_is_not_taken_for_a_revert_or_for_pruning(error):
    assert diagnose(*error).kind is Trouble.OUTAGE


@pytest.mark.parametrize(
    ("status", "kind"),
    [
        (200, Trouble.OTHER),
        (400, Trouble.OTHER),
        (401, Trouble.DENIED),
        (402, Trouble.QUOTA),
        (403, Trouble.DENIED),
        (404, Trouble.OUTAGE),
        (413, Trouble.BATCH),
        (429, Trouble.RATE),
        (502, Trouble.OUTAGE),
    ],
)
def test_the_status_decides_where_the_text_says_nothing(status, kind):
    assert diagnose(0, "", None, status) == diagnose(-1, "no", None, status) == Diagnosis(kind)


@pytest.mark.parametrize("data", [7, 1e999, True, [], [[[[[["x"]]]]]], {"data": {"data": 1}}])
@pytest.mark.parametrize(
    "message", ["", "9" * 9000, "retry in " + "9" * 500 + "s", "0x" + "f" * 31], ids=len
)
def test_any_error_can_be_read(message, data):
    assert diagnose(-32005, message, data) == Diagnosis(Trouble.RATE)
    assert revert_data(message, data) is None


@pytest.mark.parametrize(
    ("message", "data", "expected"),
    [
        ("execution reverted", "0xAF605803", "af605803"),
        ("execution reverted", "0x", ""),
        ("VM execution error.", "Reverted 0xaf605803", "af605803"),
        ("Reverted 0xaf605803", None, "af605803"),
        ("execution reverted: 0xaf605803", None, "af605803"),
        ("Internal error", {"code": 3, "data": "0xaf605803"}, "af605803"),
        ("Internal error", {"originalError": {"code": 3, "data": "0xaf605803"}}, "af605803"),
        ("execution reverted: 0x11", "0xaf605803", "af605803"),
        ("execution reverted", {"txHash": "0xaf605803"}, None),
        ("execution reverted", "0xaf60580", None),
        ("VM execution error.", "revert", None),
        ("block not found: 0x98c8e2", None, None),
    ],
)
def test_revert_bytes_are_found_wherever_a_node_puts_them(message, data, expected):
    found = revert_data(message, data)
    assert (found if found is None else found.hex()) == expected
