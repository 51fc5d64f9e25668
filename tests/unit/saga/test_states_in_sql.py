"""No SQL in the source has a transition or a state of its own: all come from `saga/table.py`."""

import ast
import re

import pytest

from tests.support.paths import ROOT
from tollway.saga.table import State

SOURCE = ROOT / "services" / "tollway"
MIGRATIONS = {file.name: file.read_text() for file in SOURCE.glob("store/migrations/*.sql")}

LITERAL = r"'([^']*)'"
# The word `state`, and the literals that it is compared with.
COMPARISONS = (
    r"\bstate\)?(?:::\w+)? (?:=|<>|!=|IS (?:NOT )?DISTINCT FROM) '[^']*'",
    r"'[^']*' (?:=|<>|!=) (?:\w+\.)?state\b",
    r"\bstate (?:(?:NOT )?IN|= ANY|<> ALL) ?\((?:ARRAY\[)?'[^)]*\)",
    r"\bCASE (?:\w+\.)?state(?: WHEN '[^']*' THEN \S+)+",
    r"\b(?:nullif|coalesce)\((?:\w+\.)?state, '[^']*'",
)


def comparisons(sql):
    return [found for pattern in COMPARISONS for found in re.findall(pattern, sql, re.I)]


# The planner uses a partial index only for a statement that repeats its condition as a literal.
INDEX_CONDITIONS = {
    found
    for sql in MIGRATIONS.values()
    for index in re.findall(r"CREATE INDEX[^;]*", sql)
    for found in comparisons(index)
}


def strings(code):
    """Every string in the code, on one line. An f-string keeps its `{expressions}`."""
    todo = [ast.parse(code)]
    while todo:
        node = todo.pop()
        if isinstance(node, ast.JoinedStr):
            todo += [part.value for part in node.values if isinstance(part, ast.FormattedValue)]
            yield " ".join("".join(map(_text, node.values)).split())
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield " ".join(node.value.split())
        else:
            todo += ast.iter_child_nodes(node)


def _text(part):
    return part.value if isinstance(part, ast.Constant) else f"{{{ast.unparse(part.value)}}}"


def own_moves(sql):
    """The assignments to a saga's state, and the inserts of sagas, that bypass the table."""
    for assignments in re.findall(r"\bSET (.*)", _outermost(sql), re.I):
        assignments = re.split(r"\b(?:FROM|WHERE|RETURNING)\b", assignments, flags=re.I)[0]
        yield from re.findall(r"(?:^|, ?)(state ?= ?(?! ?\{state_after\().*)", assignments, re.I)
    yield from re.findall(r"\bSET (?:[^;]*?, )?\((?:\w+, )*state(?:, \w+)*\) =", sql, re.I)
    # A saga is inserted only as a whole record, whose state is a `State`.
    whole_record = r"SELECT \* FROM json_populate_recordset"
    yield from re.findall(rf"INSERT INTO (?:settlements|payouts)\b(?! {whole_record}).*", sql, re.I)


def _outermost(sql):
    """Puts each SET on its own line, and drops subqueries, whose FROM would seem to end it."""
    subquery = r"\((?:SELECT|EXISTS)(?:(?!\bSET\b)[^()]|\([^()]*\))*\)"
    return re.sub(r"\b(?=SET )", "\n", re.sub(subquery, "()", sql, flags=re.I), flags=re.I)


def unknown_states(sql):
    for comparison in comparisons(sql):
        for literal in re.findall(LITERAL, comparison):
            if literal not in State.__members__.values() and not literal.startswith("{"):
                yield comparison


def needless_literals(sql):
    for comparison in comparisons(sql):
        is_bare = any(not literal.startswith("{") for literal in re.findall(LITERAL, comparison))
        if is_bare and comparison not in INDEX_CONDITIONS:
            yield comparison


@pytest.fixture(scope="module")
def source():
    files = [file for file in SOURCE.rglob("*.py") if "devnet" not in file.parts]
    return [(file.name, text) for file in files for text in strings(file.read_text())]


@pytest.fixture(scope="module")
def migrations():
    return [
        (name, " ".join(statement.split()))
        for name, sql in MIGRATIONS.items()
        for statement in sql.split(";")
    ]


def faults(check, texts):
    return [f"{name}: {fault}" for name, text in texts for fault in check(text)]


def test_no_statement_sets_a_state_but_by_the_table(source, migrations):
    assert any("SET state = {state_after(" in text for _, text in source)
    assert faults(own_moves, source + migrations) == [], "use store.states.state_after"


def test_every_literal_that_a_state_is_compared_with_is_a_state(source, migrations):
    assert faults(comparisons, source)
    assert faults(unknown_states, source + migrations) == []


def test_only_the_conditions_of_partial_indexes_spell_out_a_state(source):
    assert faults(needless_literals, source) == [], "write '{State.NAME}', or pass a parameter"


@pytest.mark.parametrize(
    ("check", "sql"),
    [
        (own_moves, "UPDATE settlements SET state = 'accruing' WHERE id = $1"),
        (own_moves, "UPDATE payouts SET due_at = NULL, state = '{State.VOIDED}'"),
        (own_moves, "UPDATE settlements SET claim = NULL, state = $2 WHERE id = $1"),
        (own_moves, "UPDATE payouts SET due_at = (SELECT now() FROM t), state='new'"),
        (own_moves, "WITH a AS (UPDATE t SET x = 1 WHERE y) UPDATE payouts SET state = 'new'"),
        (own_moves, "UPDATE payouts SET (phase, state) = ('idle', 'voided')"),
        (own_moves, "INSERT INTO payouts (id, state) VALUES ($1, 'new')"),
        (unknown_states, "SELECT FROM payouts p WHERE p.state <> 'setled'"),
        (unknown_states, "SELECT FROM payouts WHERE state NOT IN ('new', 'void')"),
        (unknown_states, "SELECT CASE state WHEN 'new' THEN 1 WHEN 'claimed' THEN 2 END"),
        (needless_literals, "SELECT FROM payouts WHERE state <> 'voided'"),
    ],
)
def test_a_planted_fault_is_found(check, sql):
    assert faults(check, [("planted", text) for text in strings(f'sql = f"""{sql}"""')])
