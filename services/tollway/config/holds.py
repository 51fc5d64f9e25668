"""What stops money besides an operator's own holds."""

from tollway.chains.network import Section


class Holds(Section, frozen=True, kw_only=True):
    # Off, the deny list refuses new payments only, and what a denied address is owed is paid.
    deny_list: bool = False
