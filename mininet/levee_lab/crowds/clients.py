"""The crowd and the bystander's client, as a process on the client host. No one asks twice."""

import asyncio
import json
import socket
import sys
import time
from dataclasses import asdict
from pathlib import Path

from levee_lab import linux, website
from levee_lab.crowds.workload import BYSTANDER, TIMEOUT, Visit
from levee_lab.visitors import REFUSED, Request


async def _fetch(visit: Visit) -> str | None:
    """Why the page did not arrive whole, or None if it did."""
    loop, reply = asyncio.get_running_loop(), bytearray()
    with socket.socket() as connection:
        connection.setblocking(False)
        try:
            connection.bind((visit.source, 0))
            await loop.sock_connect(connection, (visit.server, website.PORT))
            await loop.sock_sendall(connection, b"GET /%d HTTP/1.0\r\n\r\n" % visit.size)
            while part := await loop.sock_recv(connection, 1 << 16):
                reply += part
        except ConnectionError:
            return "reset" if reply else REFUSED
        except OSError as error:
            return str(error)
    _, has_body, body = reply.partition(b"\r\n\r\n")
    return None if has_body and len(body) == visit.size else "wrong page"


async def _visit(visit: Visit, start: float) -> Request:
    due = start + visit.due
    try:
        async with asyncio.timeout_at(due + TIMEOUT):
            failure = await _fetch(visit)
    except TimeoutError:
        failure = "timed out"
    return Request(visit.due, time.monotonic() - due, failure)


async def _follow(visits: list[Visit]) -> list[Request]:
    print(time.time(), flush=True)
    start, tasks = time.monotonic(), []
    for visit in visits:
        await asyncio.sleep(start + visit.due - time.monotonic())
        tasks.append(asyncio.create_task(_visit(visit, start)))
    return await asyncio.gather(*tasks)


def _main(plan: Path, results: Path) -> None:
    """Prints the crowd's requests, and writes those of all visits to `results`."""
    linux.raise_file_limit()
    visits = [Visit(*fields) for fields in json.loads(plan.read_text())]
    requests = [asdict(request) for request in asyncio.run(_follow(visits))]
    results.write_text(json.dumps(requests))
    print(json.dumps([r for r, v in zip(requests, visits, strict=True) if v.server != BYSTANDER]))


if __name__ == "__main__":
    _main(*map(Path, sys.argv[1:]))
