import asyncio
from types import SimpleNamespace

import pytest

from levee.p4runtime import pipeline
from levee.p4runtime.session import Endpoint, LinkError, Session
from levee_xdp.p4runtime.server import serve


def test_a_session_that_closes_fails_its_calls_and_cancels_no_caller(tmp_path_factory):
    address, loaded = f"unix:{tmp_path_factory.mktemp('s')}/switch", pipeline.load("bmv2")

    async def close_amid_a_call():
        is_called = asyncio.Event()

        async def commit(*_):
            is_called.set()
            await asyncio.Future()

        async with serve(SimpleNamespace(pipeline=None, commit=commit), address):
            async with Session.open(Endpoint(address), loaded.schema) as session:
                caller = asyncio.create_task(session.install(loaded))
                await is_called.wait()
            for call in (caller, session.installed()):
                with pytest.raises(LinkError):
                    await call

    asyncio.run(close_amid_a_call())
