"""Where released names live now. `_old_names.py` makes each of them still work.

Paths are relative to `tollway`. Tollway itself uses none of the old names.
"""

from typing import Final

# By released path. The old path imports the very same module. "" is for one of which only `NAMES` are left.
MODULES: Final[dict[str, str]] = {}

# By released path and name. The new name has its module in front, unless that is the same.
NAMES: Final[dict[str, str]] = {}

# By today's class and the member's old name. A subclass that overrides it has a line of its own.
MEMBERS: Final[dict[str, str]] = {}

# By today's function: the new name of each parameter that was released under another.
PARAMETERS: Final[dict[str, dict[str, str]]] = {}
