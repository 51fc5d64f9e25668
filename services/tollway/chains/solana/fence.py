"""Counts the wait after a restore on the chain itself, where no clock or lag can shorten it.

The first transaction of the fence bears the database's epoch, so it lands after whatever the
database has forgotten was signed. The second is signed only when every blockhash from before the
first has expired. A guard that has read as far as the second has thus seen all that can ever land.
"""

from solders.instruction import AccountMeta, Instruction

from tollway.chains.ports import Unavailable
from tollway.chains.solana.blocks import LIFE_BLOCKS
from tollway.chains.solana.keys import Signers, address_of
from tollway.chains.solana.node import Node
from tollway.chains.solana.transactions import TransactionPlan, memo
from tollway.messages.calls import Upkeep


async def plan(
    node: Node, network: str, signers: Signers, effect_key: str, call: Upkeep
) -> TransactionPlan:
    treasury = signers.treasury()
    # Any replica finds the first by this address, which no stranger can know before it is sent.
    witness, note = signers.event(network, f"fence {call.data.hex()}"), memo(effect_key)
    if call.name.endswith(":0"):
        signer = AccountMeta(address_of(witness), is_signer=True, is_writable=False)
        signed_note = Instruction(note.program_id, note.data, [signer])
        return TransactionPlan(signers=[treasury, witness], instructions=[signed_note])

    slots = [entry.slot async for entry in node.listing(address_of(witness))]
    if not slots:
        raise Unavailable("the node does not show the first transaction of the fence")
    last = await node.height_at(min(slots)) + LIFE_BLOCKS
    if (await node.tip()).block_height < last:
        raise Unavailable(f"a forgotten transaction can land until height {last}")
    return TransactionPlan(signers=[treasury], instructions=[note])
