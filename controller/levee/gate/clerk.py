"""The process beside HAProxy that checks answers and counts challenges.

It reads its sites from standard input, and ends when that is closed. It writes a line of JSON for
each slot, with a `Tally` for each site.
"""

import asyncio
import json
import logging
import os
import pickle
import socket
import sys
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from string import ascii_letters

from aiohttp import web
from aiohttp.http import HttpProcessingError

from levee.gate import pages
from levee.gate.desk import Desk, credentials, source_of
from levee.gate.events import CLERK_HEADER, NOBODY, PIPE_BYTES, Event, Tally
from levee.gate.filters import Deadlines
from levee.gate.judge import SLOT_SECONDS
from levee.gate.methods.interface import Answer
from levee.tasks import race

# HAProxy drops the events that do not fit the pipe, which only delays a ban.
_READS_A_SLOT = 5
_LONGEST_HEADER = 16384
_JPEG = "image/jpeg"


class Clerk:
    def __init__(self, desks: Sequence[Desk], events: int) -> None:
        self._desks = desks
        self._events = events
        self._unfinished = b""
        self._challenges = [0] * len(desks)

    async def serve(self, request: web.BaseRequest) -> web.Response:
        response = self._respond(request)
        # Hanging up frees its place in HAProxy's queue, however slowly the client reads.
        response.force_close()
        return response

    def _respond(self, request: web.BaseRequest) -> web.Response:
        number, secure, network = request.headers[CLERK_HEADER].split()
        desk, now = self._desks[int(number)], time.time()
        if request.path == pages.PICTURE_PATH:
            picture = desk.picture(request.query.get("challenge", ""), now)
            status, headers = 200 if picture else 404, [pages.NEVER_CACHED]
            return web.Response(status=status, headers=headers, body=picture, content_type=_JPEG)
        authorization = request.headers.get("authorization", "")
        fields = credentials(authorization) if desk.method.scheme else request.query
        answer = Answer(fields, request.method, request.raw_path, source_of(network))
        reply = desk.answer(answer, now, secure=secure == "1", network=network)
        return web.Response(
            status=reply.status,
            headers=[("content-type", reply.content_type), *reply.headers],
            body=reply.body.encode(),
        )

    async def count(self) -> None:
        began = time.monotonic()
        while True:
            self._report(max(SLOT_SECONDS, time.monotonic() - began))
            began = time.monotonic()
            for _ in range(_READS_A_SLOT):
                await asyncio.sleep(SLOT_SECONDS / _READS_A_SLOT)
                with suppress(BlockingIOError):
                    self._hear(os.read(self._events, PIPE_BYTES))

    def _hear(self, data: bytes) -> None:
        whole, _, self._unfinished = (self._unfinished + data).rpartition(b"\n")
        for line, count in Counter(whole.decode("latin-1").split("\n")).items():
            try:
                event, backend, peer, client = line.split()
                number = int(backend.lstrip(ascii_letters))
                source = source_of(peer if client == "-" else client)
            except (ValueError, OSError):  # HAProxy's own notices come the same way.
                continue
            judge, event, name = self._desks[number].judge, event[0], event[1:]
            if event == Event.HOLDER:
                judge.holders.vouch(source, name, time.time())
            elif event == Event.OVERUSE:
                judge.refused(source, name, count)
            else:
                judge.challenged(source, count, part_of_page=event == Event.PART)
                self._challenges[number] += count if event in (Event.PAGE, Event.PART) else 0

    def _report(self, seconds: float) -> None:
        tallies = []
        for desk, challenges in zip(self._desks, self._challenges, strict=True):
            ruling = desk.judge.step(time.time(), seconds)
            bots = {source.hex(): rate for source, rate in ruling.bots.items()}
            tallies.append(asdict(Tally(challenges, desk.passes, ruling.botnet, bots)))
        print(json.dumps(tallies), flush=True)


async def _work(clerk: Clerk, listener: socket.socket) -> None:
    loop = asyncio.get_running_loop()
    # A malformed request would be logged with the visitor's text.
    logging.getLogger("aiohttp.server").addFilter(_is_our_fault)
    server = web.Server(
        clerk.serve, access_log=None, max_line_size=_LONGEST_HEADER, max_field_size=_LONGEST_HEADER
    )
    await loop.create_unix_server(server, sock=listener)
    orphaned = asyncio.Event()
    loop.add_reader(sys.stdin, orphaned.set)
    os.setgroups([])
    os.setgid(NOBODY)
    os.setuid(NOBODY)
    await race(clerk.count(), orphaned.wait())


def _is_our_fault(record: logging.LogRecord) -> bool:
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))


def main() -> None:
    sites, listener, events, file = pickle.load(sys.stdin.buffer)
    spent = Deadlines(file)
    desks = [Desk(site, spent) for site in sites]
    for desk in desks:
        desk.method.picture("")  # Loads fonts and codecs, which only root may be able to read.
    os.set_blocking(events, False)
    asyncio.run(_work(Clerk(desks, events), socket.socket(fileno=listener)))


if __name__ == "__main__":
    main()
