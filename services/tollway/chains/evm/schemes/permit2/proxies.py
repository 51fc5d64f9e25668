"""x402's two proxies: their calls, and which transfer of a transaction a call made."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Final, NamedTuple

from msgspec import Struct

from tollway.chains.evm import abi, contracts
from tollway.chains.evm.hashing import keccak
from tollway.chains.evm.node import Invocation, Log
from tollway.chains.evm.schemes.eip3009 import AUTHORIZATION_USED
from tollway.chains.evm.usdc import Moved, Usdc

_SETTLED: Final = {(abi.topic("Settled()"),), (abi.topic("SettledWithPermit()"),)}
_PERMIT: Final = "(uint256,uint256,bytes32,bytes32,uint8)"
_PERMIT_BYTES: Final = 5 * 32
_TRANSFER: Final = "((address,uint256),uint256,uint256)"
_TYPE: Final = (
    "PermitWitnessTransferFrom(TokenPermissions permitted,address spender,uint256 nonce,"
    "uint256 deadline,Witness witness)TokenPermissions(address token,uint256 amount)"
)
_NONCE_PLACE: Final = 2


class Sale(NamedTuple):
    """All that the logs of a proxy's call show."""

    payer: str
    pay_to: str
    amount: int


class Proxy(Struct, frozen=True, kw_only=True):
    address: str
    witness_type: str
    # Of `settle`, after the permitted transfer.
    parameters: str
    # Where a `Sale`'s fields stand among the words of `settle`.
    places: tuple[int, int, int]

    @property
    def type_hash(self) -> bytes:
        return abi.topic(_TYPE + self.witness_type)

    def witness_hash(self, witness: bytes) -> bytes:
        return keccak(abi.topic(self.witness_type) + witness)

    def selector(self, with_permit: bool) -> bytes:
        start = f"settleWithPermit({_PERMIT}," if with_permit else "settle("
        return abi.selector(f"{start}{_TRANSFER},{self.parameters},bytes)")

    def call(self, permit: bytes, arguments: bytes, signature: bytes) -> Invocation:
        head = permit + arguments
        tail = abi.words(len(head) + 32, len(signature), signature, bytes(-len(signature) % 32))
        return Invocation(self.address, self.selector(bool(permit)) + head + tail)

    def transfer_of(
        self, usdc: Usdc, sale: Sale, nonce: int, sent: Invocation, logs: Sequence[Log]
    ) -> Moved | None:
        """The transfer that the transaction made for this nonce, if that can be told.

        Equal sales differ only in calldata, and a contract may pass on only some of its calls. So
        they are paired with the transfers, in order, only if there are as many of each.
        """
        nonces = list(dict.fromkeys(self._nonces_named(usdc, sale, sent)))
        # The proxy takes any token, and a false one can submit an EIP-3009 payment as its last act.
        authorized = {
            after.log_index
            for log, after in pairwise(logs)
            if log.address == usdc.address and log.topics[:1] == (AUTHORIZATION_USED,)
        }
        settled = [
            before
            for before, log in pairwise(logs)
            if log.address == self.address
            and log.topics in _SETTLED
            and before.log_index not in authorized
        ]
        moves = [m for m in usdc.moves(settled) if (m.sender, m.recipient, m.amount) == sale]
        if nonce not in nonces or len(nonces) != len(moves):
            return None
        return moves[nonces.index(nonce)]

    def _nonces_named(self, usdc: Usdc, sale: Sale, sent: Invocation) -> Iterator[int]:
        token = abi.word(usdc.address)
        words = (token, abi.word(sale.payer), abi.word(sale.pay_to), abi.word(sale.amount))
        wanted = list(zip((0, *self.places), words, strict=True))
        for start in self._starts(token, sent):
            if all(sent.data.startswith(word, start + 32 * place) for place, word in wanted):
                at = start + 32 * _NONCE_PLACE
                yield int.from_bytes(sent.data[at : at + 32])

    def _starts(self, token: bytes, sent: Invocation) -> Iterator[int]:
        """Where the arguments of `settle` may begin. A call of the proxy itself has one place."""
        if sent.to == self.address:
            yield 4 + _PERMIT_BYTES * sent.data.startswith(self.selector(with_permit=True))
            return
        start = -1
        while (start := sent.data.find(token, start + 1)) >= 0:
            yield start


EXACT: Final = Proxy(
    address=contracts.EXACT_PROXY,
    witness_type="Witness(address to,uint256 validAfter)",
    parameters="address,(address,uint256)",
    places=(4, 5, 1),
)
UPTO: Final = Proxy(
    address=contracts.UPTO_PROXY,
    witness_type="Witness(address to,address facilitator,uint256 validAfter)",
    parameters="uint256,address,(address,address,uint256)",
    places=(5, 6, 4),
)
