"""The one shape that every chain family has. Docstrings state the contract.

`Verifier` serves the gateway and the burner's look at a destination, `Chain` the sender, and
`Treasury` the burner's guard and the audit, and `CostMeter` the fees.
Any coroutine here may raise `Unavailable`, which proves nothing about the chain.
"""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from datetime import datetime
from enum import IntEnum
from typing import Any, Final, NamedTuple, Protocol, Self, TypeVar, runtime_checkable

from msgspec import Struct
from msgspec.structs import replace

from tollway.loops import Outage
from tollway.messages.calls import Call, MintTarget, Payment, Proof, Upkeep
from tollway.saga.costs import StepCosts

Draft = TypeVar("Draft")


class Unavailable(Outage):
    """No node gave a usable answer."""


class SignerUnavailable(Unavailable):
    """A key gave no usable signature. Nothing that it was asked for has been sent."""


class Misconfigured(Exception):
    """The chain or a key is not what the settings say. The message tells how to mend it."""


class Refusal(Exception):
    """A definite no. `code` is the protocol's reason where it has one; `detail` is for people."""

    def __init__(self, code: str, detail: str, *, can_heal: bool = False) -> None:
        super().__init__(f"{code}: {detail}")
        self.code = code
        self.detail = detail
        self.can_heal = can_heal


class TokenBarred(Refusal):
    """USDC itself would refuse the treasury's transfers, and not only CCTP its burns.

    It stops more than a bar of CCTP's, so it is the one to raise when there are both.
    """


class StaleAttestation(Refusal):
    """The attestation expired or its signers were rotated out: Iris must sign again."""

    def __init__(self, detail: str) -> None:
        super().__init__("stale_attestation", detail)


class NeedsUpkeep(Exception):
    """The call can be made once this upkeep has landed."""

    def __init__(self, upkeep: Upkeep) -> None:
        super().__init__(upkeep.name)
        self.upkeep = upkeep


# Accepting payments

# An older deposit may have been returned by the operator, and must not be spent as well.
MAX_STRANGERS_PULL_SECONDS: Final = 600
# State that is older than this cannot clear a burn, which no one can undo.
MAX_STATE_AGE_SECONDS: Final = 60
FEE_PAYER_NOT_MANAGED: Final = "fee_payer_not_managed_by_facilitator"
FACILITATOR_MISMATCH: Final = "upto_facilitator_mismatch"
ALLOWANCE_IN_USE: Final = "permit2_allowance_in_use"
# Kinds, as in `Network.kinds`. x402 calls the first two `exact`.
EXACT: Final = "exact"
PERMIT2: Final = "permit2"
UPTO: Final = "upto"
GAS_SPONSORING: Final = "eip2612GasSponsoring"


class Terms(Struct, frozen=True, kw_only=True):
    """What the seller asks for, whichever protocol carried it."""

    # One of the verifier's `schemes`.
    scheme: str = "exact"
    asset: str
    pay_to: str
    amount: int
    max_timeout_seconds: int
    extra: Mapping[str, Any] = {}
    # The buyer's, from beside its payload.
    extensions: Mapping[str, Any] = {}
    # True at `/settle`, where `upto` has its charge in `amount`, and no longer its maximum.
    is_charge: bool = False


class Offer(Struct, frozen=True):
    """A payment that meets the seller's terms on paper."""

    payment: Payment
    # False when only the chain can judge the signature, as for a smart wallet.
    signature_checked: bool
    # The hash of an MPP challenge, in schemes where the buyer signs it and the seller sends none.
    challenge_hash: str = ""
    # The payload's amounts and times. They name no payment, so an idempotency key may equal one.
    quantity_fields: tuple[str, ...] = ()
    # The gas key that must submit it, in schemes where the buyer names one.
    gas_address: str = ""
    # Which of `Network.kinds` must be on offer.
    kind: str = EXACT
    # What the payer signed and its signature, where `Payment.authorization` holds more than that.
    signed: bytes = b""
    # Whether it draws on an allowance that the payer's other payments need too.
    shares_allowance: bool = False
    # Whether it brings a permit for that allowance.
    is_sponsored: bool = False


class Funds(Struct, frozen=True):
    """One view of a payer's money."""

    balance: int
    # The identities of the payments that can take no more of it: they have landed, or never will.
    spent: frozenset[str] = frozenset()


class BurnTerms(Struct, frozen=True, kw_only=True):
    """What CCTP's contracts ask of the treasury's burns on one network."""

    # The most that one burn may carry, in the network's own units.
    limit: int
    # The least `max_fee` that a burn must offer, in parts of its amount per ten million.
    min_fee_parts: int = 0


class Verifier(Protocol):
    @property
    def schemes(self) -> Sequence[str]:
        """The x402 schemes that `parse` takes. Others are refused."""

    def supported_extra(self) -> Mapping[str, Any]:
        """The `extra` of this network's kind in `/supported`."""

    def address(self, text: str) -> str:
        """The one spelling of an address. Raises `ValueError` with the cause."""

    def wallet(self, text: str) -> str:
        """Like `address`, and also refuses our own and any where a payout would be lost."""

    def mint_target(self, wallet: str) -> MintTarget:
        """How a burn on another chain must be addressed to reach the wallet."""

    def parse(self, payload: Mapping[str, Any], terms: Terms) -> Offer:
        """Every check that needs neither chain nor clock. Raises `Refusal`, and nothing else.

        The gateway knows a repeat by what this returns, however long ago it was settled.
        """

    async def check(self, offer: Offer, terms: Terms) -> Payment:
        """The remaining checks. Returns only if the pull would succeed now, with `anchor` set.

        A pull into the treasury that someone else already submitted passes too, if it matches, is
        recent and has not expired. One that a key of ours submitted does not: the journal lost it.
        """

    async def room(self, wallet: str) -> int:
        """How much the wallet can receive. Raises `Refusal` if it can receive nothing."""

    async def mint_room(self, wallet: str) -> int:
        """As `room`, and refuses while CCTP is paused. A node that lags is `Unavailable`."""

    async def burn_terms(self) -> BurnTerms:
        """Raises `Refusal` while the treasury cannot burn. A node that lags is `Unavailable`."""

    async def burns_to(self, domain: int) -> bool:
        """Whether CCTP's messenger here knows the messenger of that domain."""

    async def funds(self, payer: str, payments: Sequence[Payment] = ()) -> Funds:
        """The payer's balance. Each payment that has already left it is in `spent`."""


@runtime_checkable
class AccountWatcher(Protocol):
    """A verifier is also this in a family that `opens_accounts`."""

    def lacks_account(self, wallet: str) -> bool:
        """Whether `room` or `mint_room` has just found the wallet without a token account."""


@runtime_checkable
class ContractReader(Protocol):
    """A verifier is also this in a family with kinds that need contracts of their own."""

    async def lacking_code(self) -> Mapping[str, list[str]]:
        """For each of `Network.kinds`, its contracts that have no code in a recent block."""


class AllowanceReader(Protocol):
    """A verifier is also this if an offer of its may have `shares_allowance`."""

    async def simplify(self, offer: Offer) -> Offer:
        """Clears that, and drops any permit, if the allowance covers the payer's whole balance."""

    async def check_allowance(self, payment: Payment, earlier: Sequence[Payment]) -> set[str]:
        """Raises `Refusal` unless all can be pulled. Returns the identities that need no more."""


@runtime_checkable
class WalletAsker(Protocol):
    """A verifier is also this where a smart wallet can be asked about a signature alone."""

    async def wallet_accepts(self, payment: Payment) -> bool:
        """Whether the payer's contract takes the payment's signature, be it spent or not."""


class CostMeter(Protocol):
    async def costs(self) -> StepCosts:
        """What each step would cost now, in the smallest unit of the chain's own coin."""


# Sending


class KeySigner(Protocol):
    """One private key, wherever it is kept. Each family's `keys` module has the one in memory."""

    @property
    def address(self) -> str: ...

    async def sign(self, messages: Sequence[bytes]) -> list[bytes]:
        """A signature for each, in order. A batch, so that a remote signer's round trips overlap.

        The family's `keys` module says what a message and a signature are.
        """


class Keys(Struct, frozen=True, kw_only=True):
    """Each is a signer, or a secret in the family's usual text, which only its `keys` reads."""

    gas: tuple[str | KeySigner, ...] = ()
    treasury: str | KeySigner | None = None
    # Solana derives each burn's event account from this. It defaults to the treasury's secret,
    # which a remote signer does not give out. Text is the value of the setting `eventSeed`.
    event_seed: bytes | str | None = None

    @property
    def are_remote(self) -> bool:
        return not all(isinstance(key, str | None) for key in (*self.gas, self.treasury))

    async def mapped(
        self, change: Callable[[str, str | KeySigner], Awaitable[str | KeySigner]]
    ) -> Self:
        """These keys, all changed at once. `change` is given a key's setting, and the key."""
        named = [("gasKeys", key) for key in self.gas]
        named += [("treasuryKey", self.treasury)] if self.treasury else []
        changes = [asyncio.ensure_future(change(*each)) for each in named]
        # All end before a failure is raised, so that none is left half done.
        await asyncio.gather(*changes, return_exceptions=True)
        keys = [each.result() for each in changes]
        treasury = keys.pop() if self.treasury else None
        return replace(self, gas=tuple(keys), treasury=treasury)

    def __repr__(self) -> str:
        return "Keys(…)"


class SignerState(Struct, frozen=True):
    """What the stored attempts say about one signer's slots."""

    next_slot: int = 0
    # How many of its slots hold an attempt that is neither landed nor dead. For a gas key, which
    # may have very many, the count stops early.
    open_slots: int = 0
    # A gas key that an operator has retired. It finishes what it has.
    is_retired: bool = False


def for_new_work(signers: Sequence[str], lanes: Mapping[str, SignerState]) -> Sequence[str]:
    """The signers that are not retired. A process that has no other goes on with those that are."""
    return [name for name in signers if not lanes.get(name, SignerState()).is_retired] or signers


class Signed(Struct, frozen=True, kw_only=True):
    tx_hash: str
    raw: bytes
    signer: str
    # The signer's turn, at least `SignerState.next_slot`: the account nonce on EVM. Each slot goes
    # to one effect, and at most one transaction of a slot can land. None without turns.
    slot: int | None = None
    # What the adapter needs later to judge or reprice it, such as its expiry.
    notes: dict[str, int | str] = {}
    # It only uses up its slot, and does not make the call.
    filler: bool = False
    # How many pulls it was signed for. See `PullSharer`.
    members: int = 1


class Attempt(Struct, frozen=True, kw_only=True):
    """One signed transaction for an effect, as the journal holds it."""

    effect_key: str
    number: int
    call: Call
    signed: Signed
    signed_at: datetime
    # The treasury whose adapter made it, unless that is its network's first.
    treasury: str = ""
    # Its place among the members of a shared transaction. Only the first has `signed.raw`.
    place: int = 0

    @property
    def is_shared(self) -> bool:
        return self.signed.members > 1

    @property
    def id(self) -> str:
        """Its hash, and its place if that is not the first."""
        return f"{self.signed.tx_hash}/{self.place}" if self.place else self.signed.tx_hash


class Depth(IntEnum):
    INCLUDED = 1
    ANSWER = 2
    FINAL = 3


class Unseen(Struct, frozen=True):
    """No node shows the transaction in a block. It may still land, or may have landed."""

    # Set when its time is up and no evidence says how it ended: what is missing, for the operator.
    doubt: str = ""
    # A node has shown that it is in a final block, and only its receipt is missing.
    is_in_block: bool = False

    # The doubt only explains. The status is the same with it or without.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, Unseen)

    def __hash__(self) -> int:
        return hash(Unseen)


class Mined(Struct, frozen=True, kw_only=True):
    """The transaction is in a block, whether it succeeded or not."""

    depth: Depth
    # The expected event. A success without one is never taken for landed, nor for dead.
    proof: Proof | None = None
    # Why the chain rejected it, if it did.
    failure: str | None = None
    # Gas and rent, in the smallest unit of the chain's own coin. Negative when rent came back.
    cost: int = 0
    final_in_seconds: float = 0
    # The wallet whose token account it opened at our cost, if any.
    opened_for: str | None = None
    # Of its block, in the families that have channels or `Finality`.
    height: int = 0
    block_hash: str = ""


class Void(Struct, frozen=True):
    """Proven at final depth: this has not landed, and never can.

    The proof is something that the chain showed. A null, an empty list or "not found" is none.
    """

    reason: str


TransactionStatus = Unseen | Mined | Void


class DeliveredBurn(Struct, frozen=True, kw_only=True):
    effect_key: str
    message: bytes
    attestation: bytes


@runtime_checkable
class PullSharer(Protocol):
    """A `Chain` is also this where one transaction can make many pulls.

    `sign` gives all the drafts that it joins the same `Signed`, whose `members` counts them.
    `observe` gives each member its own proof or failure, and its part of the cost.
    """

    @property
    def pulls_per_transaction(self) -> int: ...

    def can_share(self, call: Call) -> bool:
        """True only for a call that the chain lets happen once, however often it is sent."""

    async def prepare_shared(self, effect_key: str, call: Call) -> Any:
        """As `prepare`, for a call that can share. `sign` may still send it alone."""


class Chain(Protocol[Draft]):
    @property
    def signers(self) -> Sequence[str]:
        """The accounts whose `SignerState` `sign` needs."""

    async def next_block(self) -> None:
        """Returns once there may be something new to observe, and at worst in a few seconds."""

    async def prepare(self, effect_key: str, call: Call) -> Draft:
        """Finds out whether the call would succeed now, and what it needs.

        Raises `Refusal`, `StaleAttestation` or `NeedsUpkeep`. Signs and sends nothing.
        """

    async def sign(
        self, drafts: Sequence[Draft], lanes: Mapping[str, SignerState]
    ) -> Sequence[Signed | None]:
        """One answer per draft; None while no signer has a free turn for it.

        Sends nothing and remembers nothing: the caller commits all the bytes first, or none.
        Raises `Refusal` if the chain shows that the treasury used a slot that is not stored.
        """

    async def replace(self, attempt: Attempt) -> Signed | None:
        """A better candidate for the slot of an attempt that lingers, or None to send it again."""

    async def broadcast(self, transactions: Sequence[Signed]) -> Mapping[str, str]:
        """Safe to repeat. Gives the node's complaints by hash; none proves that it was not sent."""

    async def observe(self, attempts: Sequence[Attempt]) -> Mapping[str, TransactionStatus]:
        """The status of each, by `id`. An empty answer from a node is `Unseen`, never `Void`."""

    async def find(self, call: Call) -> Mined | Void | None:
        """Whether anyone at all has made this pull or mint. None for other calls, and for not yet.

        `Mined` comes with its proof. `Void` is for a pull that no one can make any more.
        """

    async def due_upkeep(self, burns: Sequence[DeliveredBurn]) -> Sequence[Upkeep]:
        """What the treasury should do while idle, such as renewing an allowance.

        `burns` are older than the network's `reclaim_after_seconds`. The upkeep that takes back
        the rent of one is named `reclaim:` and its effect key.
        """


class BlockId(NamedTuple):
    height: int
    hash: str


class Finality(Protocol):
    """For a family whose blocks become final later. Its answers wake effects, and prove nothing."""

    async def final_height(self) -> int: ...

    async def standing(self, blocks: Collection[BlockId]) -> set[BlockId]:
        """Those of the blocks that the node shows at their heights."""


# Watching the treasury


class Movement(Struct, frozen=True, kw_only=True):
    """USDC that entered (positive) or left (negative) the treasury."""

    event_id: str
    tx_hash: str
    amount: int
    counterparty: str


class History(Struct, frozen=True, kw_only=True):
    """One bounded page of final movements, oldest first."""

    movements: Sequence[Movement] = ()
    cursor: str
    # The balance at `cursor`, read from the chain's state. None until the last page.
    balance: int | None = None
    # On the last page: what has moved since `cursor`, and is not final yet.
    unconfirmed: Sequence[Movement] = ()
    # From `opening`: the treasury's first unused slot, where the chain counts them.
    next_slot: int = 0


class SignedHashes(Struct, frozen=True, kw_only=True):
    """One bounded page of final transactions that the treasury's key authorized, not just named."""

    tx_hashes: Sequence[str] = ()
    cursor: str
    caught_up: bool


class Outflow(Struct, frozen=True, kw_only=True):
    """What one final transaction did with the treasury."""

    amount: int
    # A wallet or token account; for a burn, the mint recipient in hex. Empty if no USDC left.
    recipient: str = ""
    # The treasury's own slot that it used up, if any.
    slot: int | None = None


class Origin(Struct, frozen=True, kw_only=True):
    """How USDC came into the treasury."""

    # One key's account sent all of it. A mint, or a contract, may be unable to take it back.
    is_from_wallet: bool
    # It may have spent a buyer's authorization, which `Verifier.check` passes while it is recent.
    may_be_payment: bool


class KnownSignings(Protocol):
    """What the journal has of a treasury, against which a glance at the chain is held."""

    async def have_landed(self, tx_hashes: Sequence[str]) -> bool: ...

    async def next_slot(self, signer: str) -> int: ...


class Treasury(Protocol):
    async def check(self) -> None:
        """Raises `Misconfigured` unless the nodes serve the configured chain and token."""

    async def opening(self) -> History:
        """The final balance now, and a cursor from which both kinds of page can start."""

    async def history(self, cursor: str) -> History: ...

    async def signings(self, cursor: str) -> SignedHashes:
        """The next page of what the treasury signed, failed transactions and approvals too."""

    async def wait_out(self) -> None:
        """Returns once no earlier transaction of the treasury can land beside a new one."""

    async def outflow(self, tx_hash: str) -> Outflow | None:
        """What the transaction took from the treasury. None unless it is final."""

    async def origin(self, inflow: Movement) -> Origin | None:
        """None unless the node shows its transaction as final."""

    async def prove(self, tx_hash: str, call: Call) -> Proof | None:
        """The final event in that transaction that does what the call asks, under any key."""

    async def account_flaw(self, address: str) -> str | None:
        """Why the account is unfit to be a treasury, though it exists and is funded."""

    async def head_time(self) -> float:
        """The Unix time of the newest block that the node shows."""

    async def gas_balance(self, address: str) -> int:
        """What the account can spend above any rent or reserve, in its coin's smallest unit."""


@runtime_checkable
class GasQuoter(Protocol):
    """A `Treasury` is also this where what a transaction needs goes by the fees of the moment."""

    async def least_gas(self, *, is_treasury: bool, max_age_seconds: float) -> int:
        """The balance below which a gas key can pay for no pull, or a treasury for no transfer."""
