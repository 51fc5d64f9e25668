"""What is said of keys. It holds addresses and public keys, and nothing of where a key is kept."""

from msgspec import field

from tollway.operations.advice import Advice
from tollway.operations.json_body import Json


class KeyView(Json, kw_only=True):
    # An authorizer has an address for each merchant, so this is its public key.
    address: str
    standing: str
    summary: str
    # Its rotation has begun and not ended, or something is wrong with it.
    is_unfinished: bool = False
    waits_for: str | None = None
    # For one that is not unfinished, how its rotation would begin.
    steps: list[Advice] = field(default_factory=list)


class NetworkKeys(Json, kw_only=True):
    network: str
    treasuries: list[KeyView]
    gas_keys: list[KeyView]
    authorizers: list[KeyView]

    @property
    def unfinished(self) -> int:
        return sum(k.is_unfinished for k in (*self.treasuries, *self.gas_keys, *self.authorizers))


class Rotation(Json):
    items: list[NetworkKeys]
