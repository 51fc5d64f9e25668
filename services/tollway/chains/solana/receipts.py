"""A landed transaction, as `getTransaction` gives it in JSON."""

from collections.abc import Iterator
from typing import Any

from base58 import b58decode
from msgspec import Struct
from solders.pubkey import Pubkey


class Reply(Struct, frozen=True, rename="camel"):
    """A part of a node's reply."""


class _Instruction(Reply, frozen=True):
    program_id_index: int
    data: str


class _Inner(Reply, frozen=True):
    index: int
    instructions: list[_Instruction]


class _Header(Reply, frozen=True):
    num_required_signatures: int


class _Message(Reply, frozen=True):
    header: _Header
    account_keys: list[str]
    instructions: list[_Instruction]


class _Transaction(Reply, frozen=True):
    signatures: list[str]
    message: _Message


class TokenAmount(Reply, frozen=True):
    amount: str


class _TokenBalance(Reply, frozen=True):
    account_index: int
    mint: str
    ui_token_amount: TokenAmount
    owner: str = ""


class _Loaded(Reply, frozen=True):
    writable: list[str] = []
    readonly: list[str] = []


class _Meta(Reply, frozen=True):
    err: Any
    pre_balances: list[int]
    post_balances: list[int]
    pre_token_balances: list[_TokenBalance]
    post_token_balances: list[_TokenBalance]
    inner_instructions: list[_Inner] | None = None
    log_messages: list[str] | None = None
    loaded_addresses: _Loaded = _Loaded()


class Reward(Reply, frozen=True):
    """Lamports that a block gave to an account by no transaction."""

    pubkey: str
    lamports: int
    post_balance: int


class TokenChange(Struct, frozen=True):
    """What a transaction added to one token account, all its instructions taken together."""

    owner: str
    amount: int


class Receipt(Reply, frozen=True):
    slot: int
    transaction: _Transaction
    meta: _Meta

    @property
    def tx_hash(self) -> str:
        return self.transaction.signatures[0]

    @property
    def signers(self) -> list[str]:
        """The addresses that signed, the fee payer first."""
        message = self.transaction.message
        return message.account_keys[: message.header.num_required_signatures]

    @property
    def cost(self) -> int:
        """The lamports that the fee payer lost: in our transactions, both fee and rent."""
        return self.meta.pre_balances[0] - self.meta.post_balances[0]

    def lamports_added(self, address: Pubkey) -> int:
        index = self._keys.index(str(address))
        return self.meta.post_balances[index] - self.meta.pre_balances[index]

    def lamports_after(self, address: Pubkey) -> int:
        return self.meta.post_balances[self._keys.index(str(address))]

    def names(self, address: Pubkey) -> bool:
        return str(address) in self._keys

    def tokens_before(self, account: Pubkey) -> int | None:
        return self._tokens(account, self.meta.pre_token_balances)

    def tokens_after(self, account: Pubkey) -> int | None:
        """The token account's balance afterwards. A node may omit it for one that is only named."""
        return self._tokens(account, self.meta.post_token_balances)

    def _tokens(self, account: Pubkey, balances: list[_TokenBalance]) -> int | None:
        index = self._keys.index(str(account))
        shown = (each for each in balances if each.account_index == index)
        return next((int(each.ui_token_amount.amount) for each in shown), None)

    @property
    def _keys(self) -> list[str]:
        loaded = self.meta.loaded_addresses
        return self.transaction.message.account_keys + loaded.writable + loaded.readonly

    def changes(self, mint: Pubkey) -> dict[str, TokenChange]:
        """The changes in balances of `mint`, by token account. Unchanged ones are left out."""
        keys, wanted = self._keys, str(mint)
        changes: dict[str, TokenChange] = {}
        for sign, side in ((-1, self.meta.pre_token_balances), (1, self.meta.post_token_balances)):
            for balance in side:
                if balance.mint == wanted:
                    key = keys[balance.account_index]
                    so_far = changes[key].amount if key in changes else 0
                    amount = so_far + sign * int(balance.ui_token_amount.amount)
                    changes[key] = TokenChange(balance.owner or key, amount)
        return {key: change for key, change in changes.items() if change.amount}

    def is_one_signers_transfer(self, mint: Pubkey) -> bool:
        """Whether a signer's `mint` went to one account, and no other token account took part.

        Balances show only net changes. In a swap the debited owner may be a market maker, and the
        depositor's own account can end as it began.
        """
        shown = (*self.meta.pre_token_balances, *self.meta.post_token_balances)
        debited = [change.owner for change in self.changes(mint).values() if change.amount < 0]
        is_between_two = len({balance.account_index for balance in shown}) == 2
        # A program's account cannot sign, and a delegate spends without its owner.
        return is_between_two and len(debited) == 1 and debited[0] in self.signers

    def calls(self, *programs: Pubkey) -> Iterator[tuple[Pubkey, bytes]]:
        """Program and data of each instruction to these programs, inner ones too, as they ran."""
        if self.meta.err is not None:
            return
        keys, wanted = self._keys, {str(program): program for program in programs}
        inner = {group.index: group.instructions for group in self.meta.inner_instructions or ()}
        for index, outer in enumerate(self.transaction.message.instructions):
            for instruction in (outer, *inner.get(index, ())):
                if (program := wanted.get(keys[instruction.program_id_index])) is not None:
                    yield program, b58decode(instruction.data)
