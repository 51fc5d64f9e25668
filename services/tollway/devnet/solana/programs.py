"""The programs that LiteSVM lacks."""

from functools import partial
from typing import Final

from solders.pubkey import Pubkey

from tollway.chains.solana.addresses import LIGHTHOUSE
from tollway.devnet.solana import messenger, transmitter
from tollway.devnet.solana.bank import Frame, ProgramError, ProgramModel
from tollway.devnet.solana.cctp_state import MESSENGER, TRANSMITTER


def lighthouse(frame: Frame) -> None:
    """Lets every assertion pass, so that payments in the shape that wallets give them can land."""
    if not b"\x02" <= frame.instruction.data[:1] <= b"\x0f":
        raise ProgramError("InvalidInstructionData")


MODELS: Final[dict[Pubkey, ProgramModel]] = {
    TRANSMITTER: partial(transmitter.program, receiver=messenger.receive),
    MESSENGER: messenger.program,
    LIGHTHOUSE: lighthouse,
}
