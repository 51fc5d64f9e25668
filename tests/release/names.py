"""Lists the public Python names of `tollway`, and finds those that a later version has broken.

A module's line is followed by its names, one on each indented line, with what a caller relies on:

    claim async(database, id, *, now=...)     a function; `...` stands for any default
    Merchant class(*, id, wallet)             a class and its constructor
    Merchant < tollway.saga.records:Record    a base class
    Merchant.max_age as maxAge                a struct's field, and its stored name
    State.PULLING = 'pulling'                 a member of an enum
    MAX_BODY_BYTES                            anything else
"""

import ast
import enum
import inspect
from functools import cache, reduce
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name

import msgspec

import tollway

Parameter = inspect.Parameter
POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
# Syntax calls these, so they are public in spite of their underscores.
OPERATORS = {"__call__", "__aenter__", "__aexit__", "__enter__", "__exit__", "__iter__", "__len__"}


def listing():
    root = Path(tollway.__file__).parent
    for file in sorted(root.rglob("*.py")):
        parts = file.relative_to(root.parent).with_suffix("").parts
        parts = parts[:-1] if file.stem == "__init__" else parts
        if not all(map(_is_public, parts)):
            continue
        module = import_module(".".join(parts))
        yield module.__name__
        for name in _defined(ast.parse(file.read_text()).body):
            yield f"  {name} {_describe(module, name)}".rstrip()
            value = getattr(module, name)
            if inspect.isclass(value) and value.__module__ == module.__name__:
                for base in value.__bases__:
                    if base.__module__.startswith("tollway") or issubclass(base, Exception):
                        yield f"  {name} < {base.__module__}:{base.__qualname__}"
                for member in _members(value):
                    yield f"  {name}.{member} {_describe(value, member)}".rstrip()


def breaks(lines):
    """What would fail today in a program written against the listing."""
    for line in lines:
        if not line.startswith(" "):
            try:
                module = import_module(line)
            except ImportError as error:
                module = None
                yield f"{line}: {error}"
        elif module:
            path, _, was = line.strip().partition(" ")
            if problem := _break(module, path, was):
                yield f"{module.__name__}:{path}: {problem}"


def misfit(was, now):
    """A call that the old parameters took and the new ones do not take alike, or None."""
    old, new = (inspect.signature(eval(f"lambda {text}: None")) for text in (was, now))
    kinds = {parameter.kind for parameter in new.parameters.values()}
    for parameter in old.parameters.values():
        if parameter.kind in VARIADIC and parameter.kind not in kinds:
            return f"more arguments for {parameter}"
    for args, keywords in _calls(old):
        call = ", ".join([*args, *(f"{name}=..." for name in keywords)])
        try:
            bound = new.bind(*args, **{name: name for name in keywords})
        except TypeError:
            return call
        # Each argument's value is the name of the parameter that used to receive it.
        for name, value in bound.arguments.items():
            moved = new.parameters[name].kind not in VARIADIC and value != name
            if moved and old.parameters[value].kind is not Parameter.POSITIONAL_ONLY:
                return call
    return None


def _calls(signature):
    """Every split into positional and keyword arguments, with and without the optional ones."""
    named = [p for p in signature.parameters.values() if p.kind not in VARIADIC]
    positional = [p.name for p in named if p.kind in POSITIONAL]
    rest = [p.name for p in signature.parameters.values() if p.kind is Parameter.VAR_POSITIONAL]
    for count in range(len(positional) + len(rest) + 1):
        for left in (named, [p for p in named if p.default is Parameter.empty]):
            args = [*positional, *rest][:count]
            left = [p for p in left if p.name not in args]
            if all(p.kind is not Parameter.POSITIONAL_ONLY for p in left):
                yield args, [p.name for p in left]


def _break(module, path, was):
    *owners, name = path.split(".")
    try:
        owner = reduce(getattr, owners, module)
        if was.startswith("< "):
            return None if issubclass(getattr(owner, name), resolve_name(was[2:])) else f"not {was}"
        now = _describe(owner, name)
    except (AttributeError, ImportError):
        return "is gone"
    (old_kind, called, old), (new_kind, _, new) = was.partition("("), now.partition("(")
    # A plain attribute may become a struct's field.
    if old_kind != new_kind and (was or "(" in now):
        return f"was `{was}`, is `{now}`"
    if called and (call := misfit(old[:-1], new[:-1])) is not None:
        return f"`{now}` does not take ({call}) as `{was}` did"
    return None


def _describe(owner, name):
    if inspect.isclass(owner):
        if issubclass(owner, msgspec.Struct) and name in owner.__struct_fields__:
            return f"as {owner.__struct_encode_fields__[owner.__struct_fields__.index(name)]}"
        if issubclass(owner, enum.Enum) and name in owner.__members__:
            return f"= {owner[name].value!r}"
        if any(name in _instance_attributes(base) for base in owner.__mro__):
            return ""
    value = getattr(owner, name)
    if inspect.isclass(value) and value.__module__.startswith("tollway"):
        return f"class({_constructor(value)})"
    if not (inspect.ismethod(value) or inspect.isfunction(inspect.unwrap(value))):
        return ""
    inner = inspect.unwrap(value)
    is_async = inspect.iscoroutinefunction(inner) or inspect.isasyncgenfunction(inner)
    return f"{'async' if is_async else 'def'}({_parameters(value)})"


def _constructor(kind):
    if issubclass(kind, enum.Enum):
        return "value, /"
    if getattr(kind, "_is_protocol", False):
        return ""
    try:
        return _parameters(kind)
    except ValueError:
        # It has the constructor of a built-in type.
        return "*args"


class _AnyDefault:
    def __repr__(self):
        return "..."


def _parameters(function):
    parameters = [
        Parameter(p.name, p.kind, default=p.empty if p.default is p.empty else _AnyDefault())
        for p in inspect.signature(function).parameters.values()
    ]
    return str(inspect.Signature(parameters))[1:-1]


def _is_public(name):
    return not name.startswith("_") or name in OPERATORS


def _defined(statements):
    """The public names that these statements bind, other than by import."""
    names = []
    for statement in statements:
        if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            names.append(statement.name)
        elif isinstance(statement, ast.Assign | ast.AnnAssign):
            targets = getattr(statement, "targets", None) or [statement.target]
            nodes = (node for target in targets for node in ast.walk(target))
            names += [n.id for n in nodes if isinstance(n, ast.Name) and _is_stored(n)]
    return list(filter(_is_public, dict.fromkeys(names)))


def _is_stored(node):
    return isinstance(node.ctx, ast.Store)


def _members(kind):
    inherited = getattr(kind, "__struct_fields__", ())
    own = _defined(_definition(kind).body)
    return list(dict.fromkeys([*own, *inherited, *sorted(_instance_attributes(kind))]))


@cache
def _instance_attributes(kind):
    """What only an instance has: bare annotations, and whatever is assigned to `self`."""
    if not kind.__module__.startswith("tollway"):
        return set()
    assigned = {
        node.attr
        for node in ast.walk(_definition(kind))
        if isinstance(node, ast.Attribute) and _is_stored(node)
        if getattr(node.value, "id", None) == "self"
    }
    return set(filter(_is_public, assigned | inspect.get_annotations(kind).keys()))


def _definition(kind):
    return _classes(kind.__module__)[kind.__name__]


@cache
def _classes(module):
    tree = ast.parse(inspect.getsource(import_module(module)))
    return {node.name: node for node in ast.walk(tree) if isinstance(node, ast.ClassDef)}
