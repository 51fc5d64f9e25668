"""What USDC does with any EIP-3009 authorization, be it to transfer or to receive."""

from typing import Final

from coincurve.utils import GROUP_ORDER_INT

from tollway.chains.evm import abi, addresses
from tollway.chains.evm.logs import log_filter
from tollway.chains.evm.node import Log
from tollway.chains.evm.schemes.ports import SpentQuery
from tollway.chains.evm.usdc import Moved, Usdc, first_move

AUTHORIZATION_USED: Final = abi.topic("AuthorizationUsed(address,bytes32)")
AUTHORIZATION_CANCELED: Final = abi.topic("AuthorizationCanceled(address,bytes32)")


def is_signed_by(signer: str, digest: bytes, signature: bytes) -> bool:
    """Whether the signer's own key signed. Like the token, refuses a high s or v of 0 or 1."""
    if len(signature) != 65 or signature[64] not in (27, 28):
        return False
    if int.from_bytes(signature[32:64]) > GROUP_ORDER_INT // 2:
        return False
    return addresses.recover(digest, signature[:64] + bytes([signature[64] - 27])) == signer


def spent_query(usdc: Usdc, payer: str, nonce: bytes) -> SpentQuery:
    events, padded = (AUTHORIZATION_USED, AUTHORIZATION_CANCELED), addresses.padded(payer)
    wanted = {(usdc.address, (event, padded, nonce)) for event in events}
    return SpentQuery(
        state=usdc.call("authorizationState(address,bytes32)", padded, nonce),
        filter=log_filter(usdc.address, events, padded, nonce),
        is_event=lambda log: (log.address, log.topics) in wanted,
    )


def transfer_in(
    usdc: Usdc, logs: tuple[Log, ...], payer: str, nonce: bytes, to: str, amount: int
) -> Moved | None:
    """The transfer among one receipt's logs that this authorization made, if any."""
    used = (AUTHORIZATION_USED, addresses.padded(payer), nonce)
    # One nonce can be signed for two payees: only the very next log tells which won.
    places = {
        log.log_index + 1 for log in logs if log.topics == used and log.address == usdc.address
    }
    moves = usdc.moves([log for log in logs if log.log_index in places])
    return first_move(moves, payer, to, amount)
