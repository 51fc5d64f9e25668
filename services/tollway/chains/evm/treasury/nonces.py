"""How many nonces the treasury had used at an old block, or after a transaction."""

from coincurve.utils import GROUP_ORDER_INT
from msgspec import Struct

from tollway.chains.evm.client import EvmClient
from tollway.chains.evm.node import At, Transaction
from tollway.chains.evm.transactions import signer_of


class SignedNonces(Struct, frozen=True):
    """The nonces that one account has signed for in a transaction."""

    tx_hash: str
    # The transaction's own, if the account sent it.
    own: tuple[int, ...]
    delegated: tuple[int, ...]

    @property
    def highest(self) -> int:
        return max(self.own + self.delegated)

    def used_after(self, used: int) -> int:
        used = max([used, *(nonce + 1 for nonce in self.own)])
        # A node skips a delegation that is not next in line, and runs the transaction all the same.
        for nonce in self.delegated:
            used += nonce == used
        return used


def signed_nonces(transaction: Transaction, account: str, chain_id: int) -> SignedNonces | None:
    """None if it has no signature of the account that this chain could take."""
    own = (transaction.nonce,) if transaction.sender == account else ()
    delegated = tuple(
        each.nonce
        for each in transaction.authorization_list or ()
        if each.chain_id in (0, chain_id)
        and each.s <= GROUP_ORDER_INT // 2
        and signer_of(each) == account
    )
    return SignedNonces(transaction.hash, own, delegated) if own or delegated else None


async def nonces_used_at(client: EvmClient, at: At) -> int:
    """Raises `StatePruned`, also where the node takes the state that it has pruned for empty."""
    if not (used := await client.node.count(client.accounts.treasury, at)):
        await client.node.view(client.calls.usdc.is_paused(), at)
    return int(used)
