"""An import finder that serves the released names in `_moved.py`.

There are no stub files, so a listing of a package shows only today's modules.
"""

import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import reduce, wraps
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from operator import attrgetter
from pkgutil import resolve_name
from types import ModuleType
from typing import Any, Final, TypeVar

from tollway._moved import DECORATORS, MEMBERS, MODULES, NAMES, PARAMETERS

_T = TypeVar("_T")


def _by_module(table: Mapping[str, _T]) -> dict[str, dict[str, _T]]:
    """Groups a table by the module that its old paths import today."""
    grouped: dict[str, dict[str, _T]] = {}
    for key, new in table.items():
        module, _, name = key.partition(":")
        grouped.setdefault(f"tollway.{MODULES.get(module) or module}", {})[name] = new
    return grouped


_NAMES: Final = _by_module(NAMES)
_MEMBERS: Final = _by_module(MEMBERS)
_PARAMETERS: Final = _by_module(PARAMETERS)
_DECORATORS: Final = _by_module(DECORATORS)


class OldNameFinder(MetaPathFinder, Loader):
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name.startswith("tollway.") and name.removeprefix("tollway.") in MODULES:
            return ModuleSpec(name, self, is_package=True)
        if not any(name in table for table in (_NAMES, _MEMBERS, _PARAMETERS, _DECORATORS)):
            return None
        if (spec := PathFinder.find_spec(name, path)) and spec.origin:
            spec.loader = _LoaderWithOldNames(name, spec.origin)
        return spec

    def exec_module(self, module: ModuleType) -> None:
        if new := MODULES[module.__name__.removeprefix("tollway.")]:
            sys.modules[module.__name__] = import_module(f"tollway.{new}")
        else:
            _add_old_names(module)


class _LoaderWithOldNames(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _add_old_names(module)


def _add_old_names(module: ModuleType) -> None:
    names = _NAMES.get(module.__name__, {})

    # Looked up late, since the new place may be in a module that imports this one.
    def old_name(name: str) -> Any:
        if name == "__all__":
            return [each for each in (*vars(module), *names) if not each.startswith("_")]
        if (new := names.get(name)) is None:
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
        return resolve_name(f"tollway.{new}") if ":" in new else getattr(module, new)

    vars(module)["__getattr__"] = old_name
    for path, keywords in _PARAMETERS.get(module.__name__, {}).items():
        owner, name = _split(module, path)
        setattr(owner, name, _with_old_keywords(getattr(owner, name), keywords))
    for path, new in _MEMBERS.get(module.__name__, {}).items():
        owner, old = _split(module, path)
        alias = _RetiredMethod(new) if ":" in new else property(attrgetter(new))
        setattr(owner, old, inspect.getattr_static(owner, new, alias))
        if new.isidentifier():
            _honour_overrides(owner, old, new)
    for path, decorator in _DECORATORS.get(module.__name__, {}).items():
        owner, name = _split(module, path)
        setattr(owner, name, resolve_name(f"tollway.{decorator}")(getattr(owner, name)))


def _honour_overrides(owner: Any, old: str, new: str) -> None:
    """Tollway calls a method by its new name, and a subclass may define it under the old."""
    earlier = vars(owner).get("__init_subclass__")

    def init_subclass(cls: Any, /, **options: Any) -> None:
        (earlier.__get__(None, cls) if earlier else super(owner, cls).__init_subclass__)(**options)
        if old in vars(cls) and new not in vars(cls):
            setattr(cls, new, vars(cls)[old])

    owner.__init_subclass__ = classmethod(init_subclass)


class _RetiredMethod:
    """A function in `_retired` that serves as a method. It is imported only when it is used."""

    def __init__(self, path: str) -> None:
        self._path = path

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return resolve_name(f"tollway.{self._path}").__get__(instance, owner)


def _split(module: ModuleType, path: str) -> tuple[Any, str]:
    *owners, name = path.split(".")
    return reduce(getattr, owners, module), name


def _with_old_keywords(function: Callable[..., Any], new_by_old: Mapping[str, str]) -> Any:
    """Returns a function that takes both keywords, and whose signature shows the released one."""

    def call(*args: Any, **kwargs: Any) -> Any:
        # `dataclasses.replace` passes a field under both names, and means the old one.
        renamed = {new: kwargs.pop(old) for old, new in new_by_old.items() if old in kwargs}
        return function(*args, **kwargs | renamed)

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        return await call(*args, **kwargs)

    old_by_new = {new: old for old, new in new_by_old.items()}
    signature = inspect.signature(function)
    released = [
        p.replace(name=old_by_new.get(p.name, p.name)) for p in signature.parameters.values()
    ]
    wrapper = wraps(function)(call_async if inspect.iscoroutinefunction(function) else call)
    vars(wrapper)["__signature__"] = signature.replace(parameters=released)
    return wrapper
