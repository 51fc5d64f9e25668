"""Finds the client for a key reference. A client's library is imported only when it is used."""

from contextlib import AbstractAsyncContextManager
from importlib import import_module
from typing import Protocol, cast

from tollway.chains.ports import Misconfigured
from tollway.chains.remote_keys import Curve, RemoteKey
from tollway.config.connections import Outbound


class Client(Protocol):
    """A module of this package. It has the name of its scheme, and so does its extra."""

    def open_key(
        self, reference: str, curve: Curve, outbound: Outbound
    ) -> AbstractAsyncContextManager[RemoteKey]:
        """Raises `Misconfigured` for what an operator must mend, and else `Unavailable`."""


def client_of(reference: str) -> Client:
    """Blocks while the library loads. The reference is one that `is_remote_key` accepts."""
    scheme = reference.partition(":")[0]
    try:
        return cast(Client, import_module(f"tollway.signers.{scheme}"))
    except ImportError as error:
        cure = f"install Tollway with its {scheme} extra, as in `pip install '.[{scheme}]'`"
        raise Misconfigured(f"a {scheme}: key needs {error.name}: {cure}") from None
