"""Contract events: how to ask for them, and what those of USDC say."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Final, Self

from msgspec import Struct
from stellar_sdk import Address, StrKey, scval, xdr

from tollway.chains.stellar import addresses

# In a filter: any one topic.
ANY: Final = None


class Event(Struct, frozen=True, kw_only=True):
    id: str
    contract: str
    # Addresses are strkeys.
    topics: tuple[Any, ...]
    data: Any

    @classmethod
    def decode(cls, event: xdr.ContractEvent, event_id: str = "") -> Self:
        """An event from its XDR. Only for known contracts: others' values may not convert."""
        body = event.body.v0
        if body is None:
            raise ValueError("an event of an unknown version")
        return cls._native(event_id, contract_of(event), body.topics, body.data)

    @classmethod
    def of(cls, contract: str, topics: Sequence[str], value: str) -> Self:
        """An event from the encoded topics and value that `getEvents` gives."""
        decode = xdr.SCVal.from_xdr
        return cls._native("", contract, map(decode, topics), decode(value))

    @classmethod
    def _native(cls, id: str, contract: str, topics: Iterable[xdr.SCVal], data: xdr.SCVal) -> Self:
        values = map(scval.to_native, topics)
        return cls(
            id=id,
            contract=contract,
            topics=tuple(t.address if isinstance(t, Address) else t for t in values),
            data=scval.to_native(data),
        )

    def is_a(self, contract: str, name: str) -> bool:
        return self.contract == contract and self.topics[:1] == (name,)


class UsdcMove(Struct, frozen=True, kw_only=True):
    """USDC that changed hands. A mint comes from the issuer; a burn or a clawback goes to it."""

    event_id: str
    kind: str
    sender: str
    receiver: str
    amount: int
    muxed_id: object = None

    def reaches(self, wallet: str) -> bool:
        account, muxed_id = addresses.split(wallet)
        return self.receiver == account and muxed_id in (None, self.muxed_id)

    def pays(self, sender: str, wallet: str, amount: int) -> bool:
        return (self.sender, self.amount) == (sender, amount) and self.reaches(wallet)


def operation_of(event_id: str) -> int:
    """The place in its transaction of the operation that emitted the event."""
    return int(event_id.split(":")[1])


def contract_of(event: xdr.ContractEvent) -> str:
    contract = event.contract_id
    return "" if contract is None else StrKey.encode_contract(contract.to_xdr_bytes())


def moves(events: Iterable[Event], usdc: str, issuer: str) -> Iterator[UsdcMove]:
    for event in events:
        match event.topics if event.contract == usdc else ():
            case ("transfer", sender, receiver, _):
                pass
            case ("mint", receiver, _):
                sender = issuer
            case ("burn" | "clawback", sender, _):
                receiver = issuer
            case _:
                continue
        data = event.data if isinstance(event.data, dict) else {"amount": event.data}
        yield UsdcMove(
            event_id=event.id,
            kind=event.topics[0],
            sender=sender,
            receiver=receiver,
            amount=data["amount"],
            muxed_id=data.get("to_muxed_id"),
        )


def pattern(*topics: xdr.SCVal | None) -> list[str]:
    return ["*" if topic is ANY else topic.to_xdr() for topic in topics]


def event_filter(contract: str, *patterns: list[str]) -> dict[str, Any]:
    return {"type": "contract", "contractIds": [contract], "topics": patterns}
