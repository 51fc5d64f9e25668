"""What Tollway asks of a chain, and what a chain offers as proof, in terms common to all chains.

Amounts are atomic units of the USDC of the network that the call is made on.
"""

from datetime import datetime

from msgspec import UNSET, Struct, UnsetType


class Payment(Struct, frozen=True, kw_only=True):
    """A buyer's signed promise to pay."""

    network: str
    # Unique on its network, and unchanged by anything that the buyer did not sign.
    identity: str
    payer: str
    pay_to: str
    amount: int
    # All that the chain's adapter needs to submit it, in a form of the adapter's choice.
    authorization: bytes
    # A height that the adapter noted when it checked the payment: where a search for it starts.
    anchor: int = 0
    checked_at: datetime | None = None
    # For people to see: its word in the setting `schemes`, unless that is "exact".
    kind: str | UnsetType = UNSET


class MintTarget(Struct, frozen=True, kw_only=True):
    """How a CCTP burn must be addressed to reach one wallet."""

    recipient: bytes
    caller: bytes = bytes(32)
    hook: bytes = b""


class Pull(Struct, frozen=True, tag="pull"):
    payment: Payment


class Transfer(Struct, frozen=True, kw_only=True, tag="transfer"):
    """From the treasury to a wallet on the same network."""

    recipient: str
    amount: int
    # False waits for a missing token account, where opening one would cost us rent.
    opens_account: bool = True


class Burn(Struct, frozen=True, kw_only=True, tag="burn"):
    """From the treasury into CCTP. Where USDC has seven decimals, both amounts end in zero."""

    amount: int
    destination_domain: int
    target: MintTarget
    max_fee: int = 0
    fast: bool = False


class Mint(Struct, frozen=True, kw_only=True, tag="mint"):
    message: bytes
    attestation: bytes
    wallet: str


class Upkeep(Struct, frozen=True, kw_only=True, tag="upkeep"):
    """An adapter's own call, such as an approval. It moves no USDC and is harmless to repeat."""

    # One name is one effect on its network. Upkeep that recurs needs a new name each time.
    name: str
    data: bytes = b""


Call = Pull | Transfer | Burn | Mint | Upkeep


class Proof(Struct, frozen=True, kw_only=True):
    """The chain event that shows that a call had its effect."""

    tx_hash: str
    # Unique on its network. For USDC that enters or leaves a treasury, its `Movement.event_id`.
    # Up to any colon, it is the hash of what was signed.
    event_id: str
    # The USDC that moved: for a mint, what the wallet received.
    amount: int = 0
    # For a burn: the CCTP message, as the source chain emitted it.
    message: bytes = b""

    @property
    def signed_hash(self) -> str:
        """The hash that we signed. `tx_hash` differs if a stranger wrapped it, as on Stellar."""
        return self.event_id.partition(":")[0]
