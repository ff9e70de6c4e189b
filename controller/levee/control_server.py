"""The control socket: one JSON request in, then notes and one result or error out, a line each."""

import asyncio
import json
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

from levee.errors import LeveeError

Tell = Callable[[str], Awaitable[None]]
"""Shows a line to whoever gave the command. An empty one only checks that they still listen."""
Handler = Callable[[dict[str, Any], Tell], Awaitable[Any]]

_LONGEST_REQUEST = 64 << 20
_FAREWELL_SECONDS = 1

log = logging.getLogger(__name__)


@asynccontextmanager
async def serve(path: Path, handle: Handler) -> AsyncIterator[None]:
    """The caller's umask makes the socket private from its first moment."""
    callers: set[asyncio.Task[None]] = set()

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        caller = asyncio.create_task(_answer(reader, writer, handle))
        callers.add(caller)
        caller.add_done_callback(callers.discard)

    try:
        server = await asyncio.start_unix_server(accept, path, limit=_LONGEST_REQUEST)
    except OSError as error:
        raise LeveeError(f"cannot make {path}: {error.strerror}") from None
    try:
        yield
    finally:
        server.close()
        path.unlink(missing_ok=True)
        if callers:
            await asyncio.wait(callers, timeout=_FAREWELL_SECONDS)


async def _answer(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter, handle: Handler
) -> None:
    async def send(**message: object) -> None:
        writer.write(json.dumps(message).encode() + b"\n")
        await writer.drain()

    with suppress(ConnectionError):
        try:
            request = json.loads(await reader.readline())
            await send(result=await handle(request, lambda note: send(note=note)))
        except LeveeError as error:
            await send(error=str(error))
        except (ValueError, KeyError, TypeError) as error:
            log.exception("a control request failed")
            await send(error=f"the controller could not serve this request: {error!r}")
    writer.close()
