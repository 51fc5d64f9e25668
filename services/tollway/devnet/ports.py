"""The one shape of a local chain. Each family's `local` module offers one as `LOCAL`."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from msgspec import Struct

from tollway.chains.ports import KeySigner
from tollway.chains.rpc import JsonRpc

BUYERS = 10
BUYER_USDC = 10_000


class Site(Struct, frozen=True, kw_only=True):
    """Where and how one local chain runs."""

    network: str
    # The chain's own folder. Its state here survives a stop and a start.
    folder: Path
    # Plain HTTP, on loopback.
    port: int
    # Free for the family's own use, such as a TLS listener.
    spare_port: int
    block_seconds: float
    # The devnet's other networks, which CCTP must know.
    peers: tuple[str, ...]
    # The EVM-style addresses whose signatures make an attestation, ascending.
    attesters: tuple[str, ...]


class Account(Struct, frozen=True):
    address: str
    key: str


class Genesis(Struct, frozen=True, kw_only=True):
    """The funded accounts of a local chain, and how Tollway should be set up for it."""

    treasury: str
    # Each key is a secret, or else the URI of a key in the stack's SoftHSM, without its query.
    treasury_key: str
    gas_addresses: tuple[str, ...]
    gas_keys: tuple[str, ...]
    buyer_keys: tuple[str, ...]
    # More keys for the network's table in the configuration file, such as `blockSeconds`.
    settings: dict[str, Any] = {}
    # Made later, for rehearsing a replacement. The settings list them as `otherTreasuries`.
    spare_treasuries: tuple[Account, ...] = ()
    # Only one in SoftHSM. Without it, an EVM chain's is in a file.
    authorizer_key: str | None = None


class LocalChain(Protocol):
    def command(self, site: Site, progress: Callable[[str], None]) -> Sequence[str]:
        """The process that serves the chain until SIGTERM. May block to fetch a program."""

    async def is_up(self, rpc: JsonRpc) -> bool: ...

    async def genesis(self, site: Site, rpc: JsonRpc) -> Genesis:
        """Deploys and funds what is needed. Called once per folder, on the running chain."""

    def details(self, site: Site) -> Mapping[str, Any]:
        """More keys for the network's entry in `devnet.json`."""

    async def burn_messages(self, network: str, rpc: JsonRpc, tx_hash: str) -> Sequence[bytes]:
        """For Iris: the CCTP messages that a landed transaction sent, as the chain emitted them."""

    async def height(self, rpc: JsonRpc) -> int:
        """What an attestation's `expirationBlock` is compared with."""

    async def min_fee_parts(self, network: str, rpc: JsonRpc) -> int:
        """For Iris: the minimum fee of a burn, in parts of its amount per ten million."""

    async def balance(self, network: str, rpc: JsonRpc, wallet: str) -> int:
        """USDC in atomic units, straight from the chain."""

    async def new_wallet(self, network: str, rpc: JsonRpc) -> str:
        """The address of a new, empty wallet that can receive USDC."""

    async def new_account(self, network: str, rpc: JsonRpc, *, holds_usdc: bool) -> Account:
        """A new account with gas. With `holds_usdc` it can be a treasury."""

    async def open_accounts(
        self, network: str, rpc: JsonRpc, signers: Sequence[KeySigner], *, holds_usdc: bool
    ) -> None:
        """As `new_account`, for keys that are kept elsewhere."""

    def address_of(self, key: str) -> str: ...

    async def sign_payment(
        self, rpc: JsonRpc, key: str, requirements: Mapping[str, Any]
    ) -> dict[str, Any]:
        """The `payload` that a stock buyer would make for these x402 v2 requirements."""
