from tollway.chains.evm.keys import MemoryKey
from tollway.chains.evm.transactions import Unsigned


class Key:
    def __init__(self, secret: str) -> None:
        self._key = MemoryKey(secret)
        self.address = self._key.address

    def sign(self, transaction: Unsigned) -> bytes:
        return transaction.with_signature(self._key.sign_digest(transaction.digest()))
