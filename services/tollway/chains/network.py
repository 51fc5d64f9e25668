"""The settings that every network has. Each family adds its own in its `settings` module."""

from collections.abc import Mapping
from typing import Annotated, NewType, Self

from msgspec import Meta, Struct
from msgspec.structs import replace

from tollway.chains.remote_keys import Curve

# "env:NAME" or "file:PATH". Only a process that needs the secret reads it.
SecretRef = NewType("SecretRef", str)

Count = Annotated[int, Meta(ge=1)]
Units = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Seconds = Annotated[float, Meta(gt=0, le=10**9)]
CallRate = Annotated[float, Meta(ge=0.2, le=10**6)]


class Section(Struct, frozen=True, kw_only=True, rename="camel", forbid_unknown_fields=True):
    """A table in the configuration file."""


class OtherTreasury(Section, frozen=True, kw_only=True):
    """A treasury that is about to replace the network's, or that has been replaced."""

    address: str
    key: SecretRef | None = None


class Network(Section, frozen=True, kw_only=True, tag_field="family"):
    id: str
    name: str
    testnet: bool
    x402_v1_name: str | None = None
    # Tried in order. An entry may be a secret reference, since providers put keys in URLs.
    rpc_urls: Annotated[tuple[str, ...], Meta(min_length=1)]
    rpc_timeout_seconds: Seconds = 5
    # A plan's limits, where they are known in advance. Lower ones are learned from its refusals.
    rpc_batch_size: Annotated[int, Meta(ge=1, le=1000)] = 100
    rpc_calls_per_second: CallRate | None = None
    rpc_method_calls_per_second: dict[str, CallRate] = {}
    # Two of `rpc_urls` must each show a pull as final, or an attempt as dead.
    require_agreement: bool = False
    # How long one may fail to show it before that counts as a disagreement.
    agreement_seconds: Seconds = 600
    block_seconds: Seconds
    # What pays for gas, by its name in `prices.dollars` and in the feed.
    coin: Annotated[str, Meta(pattern=r"^[a-z0-9-]{1,100}$")] | None = None

    usdc: str
    decimals: Annotated[int, Meta(ge=6, le=7)] = 6
    domain: Annotated[int, Meta(ge=0, lt=2**32)]
    token_messenger: str
    message_transmitter: str
    # The contract through which mints reach wallets, where CCTP cannot pay them directly.
    forwarder: str | None = None
    # The most that one CCTP message may carry, in millionths of a USDC.
    burn_limit: Count = 10_000_000_000_000
    fast_transfers: bool = False
    # The most of the operator's own money, in millionths of a USDC, that may be at risk in payouts
    # made before their pull is final. At 0 none is made.
    advance_limit: Units = 0
    attestation_overdue_seconds: Seconds = 3600
    # How long after a burn its rent can be taken back, on chains that charge any.
    reclaim_after_seconds: Seconds | None = None

    treasury: str
    treasury_key: SecretRef | None = None
    other_treasuries: tuple[OtherTreasury, ...] = ()
    gas_addresses: Annotated[tuple[str, ...], Meta(min_length=1)]
    # Secrets and remote keys, apart by commas or white space. A secret may hold several of either.
    gas_keys: SecretRef | None = None
    # Never wallets. The loader adds the treasuries and gas addresses of the family's networks.
    own_addresses: tuple[str, ...] = ()
    # How long a transaction may linger before it is sent again or repriced.
    resend_seconds: Seconds = 5
    treasury_watch_seconds: Seconds = 5

    @property
    def family(self) -> str:
        return str(self.__struct_config__.tag)

    @property
    def treasury_addresses(self) -> tuple[str, ...]:
        """Every treasury that these settings allow. The database says what each is used for."""
        return (self.treasury, *(other.address for other in self.other_treasuries))

    def with_treasury(self, address: str) -> Self:
        """These settings with one of `treasury_addresses` as `treasury`, for its own adapters."""
        first = OtherTreasury(address=self.treasury, key=self.treasury_key)
        others = {each.address: each for each in (first, *self.other_treasuries)}
        chosen = others.pop(address)
        rest = tuple(others.values())
        return replace(self, treasury=address, treasury_key=chosen.key, other_treasuries=rest)

    def aliases_of(self, wallet: str) -> set[str]:
        """A wallet, and the addresses in which what is sent to it ends up."""
        return {wallet}

    @property
    def seed(self) -> SecretRef | None:
        """The secret that a burner needs beside its key, in a family that has one."""
        return None

    @property
    def why_cannot_mint(self) -> str | None:
        """Why these settings could not deliver a mint here."""
        return None

    @property
    def token_extra(self) -> Mapping[str, str]:
        """What a seller's requirements must say about the token in `extra`."""
        return {}

    @property
    def kinds(self) -> tuple[str, ...]:
        """The ways to pay that are turned on."""
        return ("exact",)

    def pull_cost_percent(self, kind: str, is_sponsored: bool = False) -> int:
        """What a pull of this kind costs, in hundredths of the one that the meter prices."""
        return 100

    def attestation_seconds(self, *, fast: bool) -> float | None:
        """From a burn's block to its attestation. None if Iris is best asked once it is final."""
        return None

    @property
    def gather_seconds(self) -> float:
        """How long a pull may wait for others, to share a transaction."""
        return 0

    @property
    def stale_head_seconds(self) -> float:
        """A newest block that is older shows a node that is behind, or a chain that has stopped."""
        return 120

    @property
    def fence_size(self) -> int:
        """How many empty transactions the treasury sends after a restore. 0 where it only waits."""
        return 0

    @property
    def units_per_millionth(self) -> int:
        return int(10 ** (self.decimals - 6))

    @property
    def advance_limit_units(self) -> int:
        return self.advance_limit * self.units_per_millionth


class Family(Struct, frozen=True, kw_only=True):
    """What code outside `chains/` may know of a chain family. Each `settings` module has one."""

    # The part of a CAIP-2 id before the colon.
    namespace: str
    settings: type[Network]
    # The smallest unit of the chain's own coin, and how many decimals the coin has.
    gas_unit: str
    gas_decimals: int
    curve: Curve = Curve.ED25519
    # False where the gas accounts pay for the treasury's transactions too.
    treasury_pays_gas: bool = True
    # True where a payment says which gas key must submit it.
    buyer_names_gas_key: bool = False
    # False where a transaction whose key cannot pay for it stays valid for ever.
    transactions_expire: bool = True
    addresses_ignore_case: bool = False
    # False where a transfer can pass its dry run and still be lost, as for want of a memo.
    dry_run_clears_wallet: bool = True
    # True where a payout opens the wallet's token account if it is missing, and pays rent for it.
    opens_accounts: bool = False
    # False where its meter knows only part of a cost, so that what was lately paid counts too.
    quotes_whole_cost: bool = True
    # The MPP payment method under which the gateway hosts charges on this family.
    hosted_mpp_method: str | None = None
    # What `tollway init` writes for a network: always, and for each key that networks.toml lacks.
    init_text: str = ""
    init_text_if_missing: Mapping[str, str] = {}
    # The prices that it writes for the coins of the family's known networks.
    example_dollars: Mapping[str, float] = {}
