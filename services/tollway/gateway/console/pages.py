"""Every page and form, by its path below /console."""

from importlib import import_module
from pkgutil import walk_packages
from typing import Final

from tollway.gateway.console import sections
from tollway.gateway.console.forms import Form
from tollway.gateway.console.request import Page

_SECTIONS: Final = [
    import_module(module.name)
    for module in walk_packages(sections.__path__, f"{sections.__name__}.")
]

PAGES: Final[dict[str, Page]] = {
    path: page for section in _SECTIONS for path, page in getattr(section, "PAGES", {}).items()
}
FORMS: Final[dict[str, Form]] = {
    path: form for section in _SECTIONS for path, form in getattr(section, "FORMS", {}).items()
}
