from tollway.chains.evm.keys import MemorySigner
from tollway.chains.evm.node import Invocation
from tollway.chains.evm.schemes.exact.authorization import Authorization
from tollway.chains.evm.transactions import Unsigned
from tollway.chains.evm.usdc import Usdc

WIDEN_AFTER = 16


class Key:
    def __init__(self, secret: str) -> None:
        self._key = MemorySigner(secret)
        self.address = self._key.address

    def sign(self, transaction: Unsigned) -> bytes:
        return transaction.with_signature(self._key.sign_digest(transaction.digest()))


def pull(self: Usdc, authorization: Authorization) -> Invocation:
    return authorization.invocation(self)


def pull_by_bytes(self: Usdc, authorization: Authorization) -> Invocation:
    return authorization.invocation_by_bytes(self)


def is_spent(self: Usdc, authorization: Authorization) -> Invocation:
    return authorization.spent_query(self).state
