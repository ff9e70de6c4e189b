"""When a switch's lists are compared with the ledger."""

import asyncio
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest

from levee.p4runtime.session import LinkError
from levee.store.ledger import LedgerError
from levee.switch import list_keeper


def test_a_ledger_that_was_locked_is_tried_again_unasked(monkeypatch):
    monkeypatch.setattr(list_keeper, "_LEDGER_RETRY_SECONDS", 0)
    lists = SimpleNamespace(must_adopt=AsyncMock(return_value=False))
    sync = SimpleNamespace(reconcile=AsyncMock(side_effect=[LedgerError(), {}, LinkError()]))
    keeper, states = list_keeper.ListKeeper("one", lists, None), []

    def tried():
        states.append(keeper.state)
        if keeper.state == "in step":
            keeper.check()

    keeper.check()
    with pytest.raises(LinkError):
        asyncio.run(asyncio.wait_for(keeper.run(sync, tried), 10))
    assert states == ["kept as found", "in step"]
