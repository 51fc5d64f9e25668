"""The `ChannelContract` port on EVM."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Final

from tollway.chains.channel_ports import Authorizers, ChannelRequest, reason
from tollway.chains.evm import addresses
from tollway.chains.evm.client import EvmClient
from tollway.chains.evm.keys import signer_of
from tollway.chains.evm.logs import LogReader, log_filter
from tollway.chains.evm.node import Block, NodeBehind
from tollway.chains.evm.schemes.batch import claim, wire
from tollway.chains.evm.schemes.batch.authorizers import EvmAuthorizers, authorizer
from tollway.chains.evm.schemes.batch.deposit import DepositAuthorization
from tollway.chains.evm.schemes.batch.payload import PayloadParser
from tollway.chains.evm.verifier import EvmVerifier
from tollway.chains.ports import BlockId, KeySigner, Offer, Refusal, Terms
from tollway.messages.calls import Payment, Upkeep
from tollway.saga.channels.calls import ChannelRefund, Claim, ClaimRow, Sweep
from tollway.saga.channels.contract import ChannelConfig, Claimed, Reading, Receivable, Search

# After a longer gap, only the newest blocks are read for hints. State shows the rest.
MAX_HINT_BLOCKS: Final = 200


class EvmChannelContract:
    def __init__(self, client: EvmClient) -> None:
        self._client = client
        self._chain_id = client.network.chain_id
        self._parser = PayloadParser(client.network, client.accounts)
        self._verifier = EvmVerifier(client)
        self._logs = LogReader(client.node, client.network.log_span_blocks)
        self._hinted_height: int | None = None

    def parse(self, payload: Mapping[str, Any], terms: Terms) -> ChannelRequest:
        return self._parser.parse(payload, terms)

    def id_of(self, config: ChannelConfig) -> str:
        return wire.channel_id(self._chain_id, config)

    def authorizer(self, public_key: str, merchant_id: str) -> str:
        return authorizer(public_key, merchant_id)

    async def authorizers(self, keys: Sequence[str | KeySigner]) -> Authorizers:
        where = f"{self._client.network.id}: authorizerKeys"
        return await EvmAuthorizers.of([signer_of(key, where) for key in keys])

    async def check_voucher(self, row: ClaimRow) -> None:
        if not row.config.payer_signs:
            return
        if await self._client.node.has_code(payer := row.config.payer):
            digest = wire.voucher_digest(self._chain_id, row)
            signature = row.voucher.signature
            is_signed = await self._verifier.is_valid_signature(payer, digest, signature)
        else:
            is_signed = wire.is_voucher_of(payer, self._chain_id, row)
        if not is_signed:
            detail = f"the voucher of {row.channel_id} is not signed by its payer"
            raise Refusal(reason("voucher_signature"), detail)

    async def check_deposit(self, deposit: Offer, terms: Terms) -> Payment | None:
        try:
            return await self._verifier.check(deposit, terms)
        except Refusal as refusal:
            if refusal.code != DepositAuthorization.codes.spent:
                raise
        return None

    async def read(self, ids: Collection[str]) -> Reading:
        return await self._read(list(ids), await self._head())

    async def read_deep(self, newest: Reading) -> Reading:
        if self._client.network.answer_depth == 1:
            return newest
        return await self._read(list(newest.states), await self._deep_under(newest.height))

    async def receivable(self, receiver: str, *, deep: bool = False) -> Receivable:
        block = await self._head()
        if deep and self._client.network.answer_depth > 1:
            block = await self._deep_under(block.number)
        question = wire.receivable_question(addresses.address(receiver), self._client.accounts.usdc)
        claimed, swept = wire.numbers(await self._client.node.answer(question, block), 2)
        return Receivable(
            height=int(block.number), claimed=claimed, swept=swept, block_hash=block.hash
        )

    async def final_height(self) -> int:
        return int((await self._client.heads.tips()).final.number)

    async def is_final(self, block: BlockId) -> bool:
        final = (await self._client.heads.tips()).final
        if final.number < block.height:
            raise NodeBehind(f"the node does not have block {block.height} as final")
        return await self._client.ancestry.is_under(final, *block)

    async def height_of(self, tx_hash: str) -> int:
        if (receipt := (await self._client.node.receipts([tx_hash])).get(tx_hash)) is None:
            raise NodeBehind(f"the node has no receipt for {tx_hash}")
        return int(receipt.block_number)

    async def changed(self) -> set[str]:
        head = await self._client.heads.latest()
        seen = self._hinted_height or 0
        blocks = range(max(seen, head.number - MAX_HINT_BLOCKS) + 1, head.number + 1)
        filters = [log_filter(wire.CONTRACT, wire.CHANNEL_EVENTS)]
        # A slow plan must not keep the watcher from reading state.
        _, logs = await self._logs.page(filters, blocks, head, from_end=True)
        self._hinted_height = head.number
        return {"0x" + log.topics[1].hex() for log in logs}

    async def final_claims(self, ids: Collection[str], first_height: int) -> Search:
        final = (await self._client.heads.tips()).final
        filters = [log_filter(wire.CONTRACT, wire.CLAIMED, list(map(wire.id_bytes, ids)))]
        read, logs = await self._logs.pages(filters, range(first_height, final.number + 1), final)
        hashes = await self._client.ancestry.hashes(final, (log.block_number for log in logs))
        on_chain = (log for log in logs if hashes.get(log.block_number) == log.block_hash)
        return Search(wire.claims_in(on_chain), read[-1] if read else int(final.number))

    def payment_of(self, config: ChannelConfig, event: Claimed) -> Payment:
        return claim.payment_of(self._chain_id, config, event)

    async def upkeep(
        self,
        name: str,
        work: Claim | ChannelRefund | Sweep,
        merchant_id: str,
        authorizers: Authorizers,
    ) -> Upkeep:
        if isinstance(work, Sweep):
            receiver = addresses.address(work.receiver)
            return Upkeep(name=name, data=wire.sweep(receiver, self._client.accounts.usdc))
        claiming = work if isinstance(work, Claim) else work.claim
        calls = []
        if rows := claiming.rows:
            digest, address = wire.claim_digest(self._chain_id, rows), _signer(rows[0])
            signature = claiming.signature or await authorizers.sign(merchant_id, address, digest)
            calls.append(wire.claim(rows, signature))
        if isinstance(work, ChannelRefund):
            digest, address = wire.refund_digest(self._chain_id, work), _signer(work)
            signature = work.signature or await authorizers.sign(merchant_id, address, digest)
            calls.append(wire.refund(work, signature))
        return Upkeep(name=name, data=wire.in_turn(calls))

    async def _head(self) -> Block:
        head = await self._client.heads.latest()
        self._verifier.require_fresh(head, self._client.network.max_head_age_seconds)
        return head

    async def _deep_under(self, height: int) -> Block:
        return await self._client.node.block(max(0, height - self._client.network.answer_depth + 1))

    async def _read(self, ids: Sequence[str], block: Block) -> Reading:
        answer = await self._client.node.answer(wire.states_question(ids), block)
        states = wire.states_in(answer, ids)
        return Reading(
            height=int(block.number),
            time=int(block.timestamp),
            states=states,
            block_hash=block.hash,
        )


def _signer(of: ClaimRow | ChannelRefund) -> str:
    return of.config.receiver_authorizer
