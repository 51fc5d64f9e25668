"""The keys that one process holds, checked against the configured addresses."""

import zlib

from solders.keypair import Keypair
from solders.pubkey import Pubkey
from solders.transaction import VersionedTransaction

from tollway.chains.ports import Keys, Misconfigured, Refusal
from tollway.chains.solana.addresses import Addresses, parse_key
from tollway.messages.calls import Payment


def _missing(what: str) -> Refusal:
    return Refusal("key_missing", f"this process does not hold {what}", can_heal=True)


def fee_payer_of(payment: Payment) -> Pubkey:
    return VersionedTransaction.from_bytes(payment.authorization).message.account_keys[0]


class Keyring:
    def __init__(self, keys: Keys, ours: Addresses) -> None:
        self.gas = {key.pubkey(): key for key in map(parse_key, map(str, keys.gas))}
        self._treasury = parse_key(str(keys.treasury)) if keys.treasury else None
        for address in self.gas.keys() - set(ours.gas):
            raise Misconfigured(f"gasKeys holds the key of {address}, which is not in gasAddresses")
        if self.gas:
            # A buyer may name any of them as its fee payer.
            for address in set(ours.gas) - self.gas.keys():
                raise Misconfigured(f"gasKeys lacks the key of {address}, which is in gasAddresses")
        if self._treasury and (address := self._treasury.pubkey()) != ours.treasury:
            raise Misconfigured(f"treasuryKey is the key of {address}, not of {ours.treasury}")

    @property
    def has_treasury(self) -> bool:
        return self._treasury is not None

    def treasury(self) -> Keypair:
        if self._treasury is None:
            raise _missing("the treasury's key")
        return self._treasury

    def fee_payer(self, payment: Payment) -> Keypair:
        if (address := fee_payer_of(payment)) not in self.gas:
            raise _missing(f"the key of the fee payer {address}")
        return self.gas[address]

    def any_gas(self, effect_key: str) -> Keypair:
        """Spreads the effects over the keys."""
        if not self.gas:
            raise _missing("a gas key")
        return list(self.gas.values())[zlib.crc32(effect_key.encode()) % len(self.gas)]
