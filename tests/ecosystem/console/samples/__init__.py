"""Rows for the archive beside its settlements, so that every page has something to show."""

from importlib import import_module
from pkgutil import iter_modules


async def add_samples(world):
    for module in iter_modules(__path__):
        await import_module(f"{__name__}.{module.name}").add(world)
