from typing import Any

from stellar_sdk import FeeBumpTransactionEnvelope

from tollway.chains.stellar.transactions import build_fee_bump


def bump(raw: bytes, passphrase: str, payer: Any, bid: int) -> FeeBumpTransactionEnvelope:
    bumped = build_fee_bump(raw, passphrase, payer.public_key, bid)
    bumped.sign(payer)
    return bumped
