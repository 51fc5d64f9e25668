"""Providers may disagree on an attempt that an operator wants to void."""

from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import pytest

from tollway.chains.ports import Unavailable, Unseen
from tollway.cli import attempts

DOWN, NOWHERE, IN_A_BLOCK = Unavailable("down"), {"h": Unseen()}, {"h": Unseen(is_in_block=True)}


async def is_in_block(monkeypatch, *answers):
    nodes = [SimpleNamespace(observe=AsyncMock(side_effect=[answer])) for answer in answers]
    adapter = SimpleNamespace(chain=lambda _, node, *__: node)
    monkeypatch.setattr(attempts, "adapter_of", lambda _: adapter)
    rpc = SimpleNamespace(each_checked=lambda: nodes)
    return await attempts._any_shows_in_block(Mock(), rpc, Mock(id="h"))


async def test_one_node_that_shows_it_in_a_block_is_enough(monkeypatch):
    assert await is_in_block(monkeypatch, NOWHERE, DOWN, IN_A_BLOCK)
    assert not await is_in_block(monkeypatch, DOWN, NOWHERE)


async def test_nothing_is_voided_while_no_node_answers(monkeypatch):
    with pytest.raises(Unavailable):
        await is_in_block(monkeypatch, DOWN, DOWN)
