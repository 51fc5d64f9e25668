"""What an answer from Iris means for one burn. Pure."""

from datetime import datetime
from typing import Final

from tollway.chains.cctp import Message
from tollway.chains.iris import Answer
from tollway.messages.envelopes import Attest
from tollway.messages.outcomes import Attested, Failed

SIGNATURE_BYTES: Final = 65
MIN_POLL_SECONDS: Final = 0.5
MAX_POLL_SECONDS: Final = 60


def attestation_in(answer: Answer, task: Attest) -> Attested | Failed | None:
    """The attestation of exactly our burn, or None while there is none yet."""
    sent = Message.decode(task.burn.message)
    ours = [attested for attested in answer.ready if _attests(attested, sent)]
    if answer.ready and not ours:
        return Failed("Iris attested a message that is not our burn")
    # After a request to attest again, "complete" may still be the old bytes.
    return next((attested for attested in ours if attested != task.outdated), None)


def poll_pause_seconds(task: Attest, now: datetime) -> float:
    """The pause before the next poll. A burn that has waited long is likely to wait longer."""
    age = (now - task.burned_at).total_seconds()
    return min(max(age / 8, MIN_POLL_SECONDS), MAX_POLL_SECONDS)


def _attests(attested: Attested, sent: Message) -> bool:
    if not attested.attestation or len(attested.attestation) % SIGNATURE_BYTES:
        return False
    try:
        return Message.decode(attested.message).attests(sent)
    except ValueError:
        return False
