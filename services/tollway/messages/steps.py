"""The kinds of work that a saga hands to a worker."""

from enum import StrEnum


class Step(StrEnum):
    PULL = "pull"
    TRANSFER = "transfer"
    BURN = "burn"
    ATTESTATION = "attestation"
    MINT = "mint"
    REFUND = "refund"
    RECORD = "record"


def effect_key(saga_id: str, step: Step) -> str:
    """Returns a step's key. All attempts share it, so a repeat finds the bytes already signed."""
    return f"{saga_id}:{step}"
