"""Plans the transaction for each of our calls, and finds a call's proof in a receipt."""

from collections.abc import Sequence
from typing import Final, assert_never

from solders.instruction import Instruction
from solders.pubkey import Pubkey

from tollway.chains.cctp import Message
from tollway.chains.fence import is_fence
from tollway.chains.ports import DeliveredBurn, Refusal, Unavailable
from tollway.chains.solana import cctp, lookup_table, tokens
from tollway.chains.solana.addresses import Addresses, parse_address
from tollway.chains.solana.blocks import LIFE_BLOCKS
from tollway.chains.solana.keys import Signers, address_of
from tollway.chains.solana.node import Node
from tollway.chains.solana.receipts import Receipt
from tollway.chains.solana.settings import SolanaNetwork
from tollway.chains.solana.transactions import TransactionPlan, memo
from tollway.messages.calls import Burn, Call, Mint, Proof, Pull, Transfer, Upkeep

OPEN_TOKEN_ACCOUNT: Final = "open-token-account"
RECLAIM: Final = "reclaim:"


class Planner:
    def __init__(self, network: SolanaNetwork, node: Node, signers: Signers) -> None:
        self._network = network
        self._ours = Addresses.of(network)
        self._cctp = cctp.Cctp(self._ours)
        self._node = node
        self._signers = signers
        # The gas keys that get no mints, as the journal last showed them.
        self.retired = set[str]()

    async def plan(self, effect_key: str, call: Transfer | Burn | Mint | Upkeep) -> TransactionPlan:
        match call:
            case Transfer():
                return await self._transfer(effect_key, call)
            case Burn():
                return await self._burn(effect_key, call)
            case Mint():
                return await self._mint(effect_key, call)
            case Upkeep() if is_fence(call):
                return await self._fence(effect_key, call)
            case Upkeep():
                upkeep = [self._upkeep(call), memo(effect_key)]
                return TransactionPlan(signers=[self._signers.treasury()], instructions=upkeep)
            case _:
                assert_never(call)

    async def _transfer(self, effect_key: str, call: Transfer) -> TransactionPlan:
        ours, wallet = self._ours, parse_address(call.recipient)
        accounts = await self._node.accounts([wallet, ours.tokens_of(wallet)])
        instructions = [tokens.transfer(ours.usdc, ours.treasury, wallet, call.amount)]
        if tokens.receiving(wallet, *accounts) is None:
            if not call.opens_account:
                detail = f"{wallet} has no USDC account, and this transfer waits until it opens one"
                raise Refusal("recipient_account_missing", detail, can_heal=True)
            instructions.insert(0, tokens.open_account(ours.usdc, ours.treasury, wallet))
        return TransactionPlan(
            signers=[self._signers.treasury()], instructions=[*instructions, memo(effect_key)]
        )

    async def _burn(self, effect_key: str, call: Burn) -> TransactionPlan:
        treasury = self._signers.treasury()
        event = self._signers.event(self._network.id, effect_key)
        account = address_of(event)
        if self._cctp.made(*await self._node.accounts([account])):
            detail = f"this payout was burned before: its message is in {account}"
            raise Refusal("already_burned", detail, can_heal=True)
        burn = self._cctp.burn(call, self._ours.treasury, account)
        return TransactionPlan(signers=[treasury, event], instructions=[burn, memo(effect_key)])

    async def _mint(self, effect_key: str, call: Mint) -> TransactionPlan:
        ours, signer = self._ours, self._signers.any_gas(effect_key, self.retired)
        message, wallet = Message.decode(call.message), parse_address(call.wallet)
        if message.mint_recipient != bytes(ours.tokens_of(wallet)):
            detail = f"the message does not pay the USDC account of {wallet}"
            raise Refusal("wrong_mint_recipient", detail)
        if ours.lookup_table is None:
            raise Refusal("lookup_table_missing", lookup_table.ADVICE, can_heal=True)
        nonce, messenger, table, *accounts = await self._node.accounts(
            [
                self._cctp.used_nonce(message),
                self._cctp.messenger_state,
                ours.lookup_table,
                wallet,
                ours.tokens_of(wallet),
            ]
        )
        if self._cctp.made(nonce):
            raise Refusal("already_minted", "the message was delivered before", can_heal=True)
        if messenger is None:
            raise Refusal("cctp_missing", "the node knows no CCTP at tokenMessenger", can_heal=True)
        if (lookup := lookup_table.read(ours.lookup_table, table)) is None:
            raise Refusal("lookup_table_missing", lookup_table.ADVICE, can_heal=True)
        payer, fees_to = address_of(signer), cctp.fee_recipient(messenger)
        instructions = [self._cctp.mint(call.message, call.attestation, payer, fees_to)]
        if tokens.receiving(wallet, *accounts) is None:
            instructions.insert(0, tokens.open_account(ours.usdc, payer, wallet))
        return TransactionPlan(
            signers=[signer], instructions=[*instructions, memo(effect_key)], tables=[lookup]
        )

    async def _fence(self, effect_key: str, call: Upkeep) -> TransactionPlan:
        """Plans one of the two transactions between which the wait after a restore is counted.

        The first bears the database's epoch, so it lands after whatever the database has forgotten
        was signed. The second is signed only when every blockhash from before the first has
        expired, which no clock or lag can hasten. A guard that has read as far as the second has
        thus seen all that can ever land.
        """
        treasury, note = self._signers.treasury(), memo(effect_key)
        # Any replica finds the first by this address, which no stranger knows before it is sent.
        witness = self._signers.event(self._network.id, f"fence {call.data.hex()}")
        if call.name.endswith(":0"):
            signer = tokens.readonly(address_of(witness), signer=True)
            signed_note = Instruction(note.program_id, note.data, [signer])
            return TransactionPlan(signers=[treasury, witness], instructions=[signed_note])

        slots = [entry.slot async for entry in self._node.listing(address_of(witness))]
        if not slots:
            raise Unavailable("the node does not show the first transaction of the fence")
        last = await self._node.height_at(min(slots)) + LIFE_BLOCKS
        if (await self._node.tip()).block_height < last:
            raise Unavailable(f"a forgotten transaction can land until height {last}")
        return TransactionPlan(signers=[treasury], instructions=[note])

    def _upkeep(self, upkeep: Upkeep) -> Instruction:
        treasury = self._ours.treasury
        if upkeep.name == OPEN_TOKEN_ACCOUNT:
            return tokens.open_account(self._ours.usdc, treasury, treasury)
        if upkeep.name.startswith(RECLAIM):
            event = self._event_account(upkeep.name.removeprefix(RECLAIM))
            return self._cctp.reclaim(treasury, event, upkeep.data)
        raise Refusal("unknown_chore", f"Solana has no chore named {upkeep.name!r}")

    def _event_account(self, effect_key: str) -> Pubkey:
        return address_of(self._signers.event(self._network.id, effect_key))

    async def due_upkeep(self, burns: Sequence[DeliveredBurn]) -> list[Upkeep]:
        if not self._signers.has_treasury:
            return []
        own, *events = await self._node.accounts(
            [self._ours.treasury_tokens, *(self._event_account(burn.effect_key) for burn in burns)]
        )
        upkeeps = [
            Upkeep(
                name=RECLAIM + burn.effect_key,
                data=cctp.sized(burn.attestation) + cctp.sized(burn.message),
            )
            for burn, event in zip(burns, events, strict=True)
            if self._cctp.made(event)
        ]
        # Buyers never make the account that they pay into.
        if tokens.TokenAccountInfo.of(own) is None:
            upkeeps.insert(0, Upkeep(name=OPEN_TOKEN_ACCOUNT))
        return upkeeps


class Prover:
    """Proves calls by receipts. Only net changes count, so a transaction's hash is its event id."""

    def __init__(self, network: SolanaNetwork) -> None:
        self._domain = network.domain
        self._ours = Addresses.of(network)
        self._cctp = cctp.Cctp(self._ours)

    def proof(self, receipt: Receipt, call: Call) -> Proof | None:
        if receipt.meta.err is not None:
            return None
        tx_hash = receipt.tx_hash
        match call:
            case Pull(payment):
                return self._paid(receipt, payment.payer, payment.pay_to, payment.amount)
            case Transfer():
                return self._paid(receipt, str(self._ours.treasury), call.recipient, call.amount)
            case Burn():
                sent = next((each for each in self.burns(receipt) if each.carries(call)), None)
                if sent is None:
                    return None
                return Proof(
                    tx_hash=tx_hash, event_id=tx_hash, amount=sent.amount, message=sent.encode()
                )
            case Mint():
                message = Message.decode(call.message)
                if (amount := self._cctp.minted(receipt, message)) is None:
                    return None
                event_id = f"{tx_hash}:{message.nonce.hex()}"
                return Proof(tx_hash=tx_hash, event_id=event_id, amount=amount)
            case Upkeep():
                return Proof(tx_hash=tx_hash, event_id=tx_hash)
            case _:
                assert_never(call)

    def opened_for(self, receipt: Receipt, call: Call) -> str | None:
        """The call's recipient, if the transaction paid rent into its token account."""
        if not isinstance(call, Transfer | Mint):
            return None
        wallet = call.recipient if isinstance(call, Transfer) else call.wallet
        account = self._ours.tokens_of(parse_address(wallet))
        return wallet if receipt.names(account) and receipt.lamports_added(account) > 0 else None

    def burns(self, receipt: Receipt) -> list[Message]:
        return list(self._cctp.sent(receipt, self._domain))

    def _paid(self, receipt: Receipt, payer: str, payee: str, amount: int) -> Proof | None:
        changes = receipt.changes(self._ours.usdc)
        for wallet, expected in ((payer, -amount), (payee, amount)):
            change = changes.get(str(self._ours.tokens_of(parse_address(wallet))))
            if (change.amount if change else 0) != expected:
                return None
        return Proof(tx_hash=receipt.tx_hash, event_id=receipt.tx_hash, amount=amount)
