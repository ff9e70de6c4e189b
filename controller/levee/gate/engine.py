"""HAProxy and the clerk as one engine, and what the controller asks of it."""

import asyncio
import csv
import json
import logging
import re
import signal
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, closing, suppress
from dataclasses import dataclass
from pathlib import Path

from levee.errors import LeveeError
from levee.gate import haproxy_config, processes
from levee.gate.events import Tally
from levee.gate.rules import Variable, origins, pass_table
from levee.gate.site import Site

_GUARD_SECONDS = 5
_ANSWER_SECONDS = 5
_START_SECONDS = 30
# It looks for root, and not for the capability that it has.
_EXPECTED = re.compile(rb"^\[NOTICE\]|require full privileges")

log = logging.getLogger(__name__)


class HaproxyError(LeveeError):
    """It has ended, or hangs."""


class ClerkError(LeveeError):
    """It has ended, or hangs."""


@dataclass(frozen=True)
class Lane:
    forwarded: int = 0
    """From the engine's start."""
    at_server: int = 0
    queued: int = 0


@dataclass(frozen=True)
class Traffic:
    """One site's requests, from the engine's start."""

    requests: int = 0
    main: Lane = Lane()
    narrow: Lane = Lane()

    @property
    def forwarded(self) -> int:
        return self.main.forwarded + self.narrow.forwarded

    @property
    def queued(self) -> int:
        return self.main.queued + self.narrow.queued


@dataclass(frozen=True)
class Pace:
    """The requests that each lane may have at the server."""

    main: int = haproxy_config.OPEN_SLOTS
    narrow: int = 1
    strained: bool = False
    """Otherwise all take the main lane, until requests have to wait."""
    jammed: bool = False
    """The narrow lane has been full lately."""


class Engine:
    def __init__(self, sites: Sequence[Site], namespace: Path, folder: Path) -> None:
        """`namespace` is the network in which HAProxy listens."""
        self.sites = sites
        self._namespace, self._folder = namespace, folder
        self._office_life = AsyncExitStack()
        self._clerk_life = AsyncExitStack()
        self._haproxy_life = AsyncExitStack()

    async def start(self) -> None:
        """Returns once both answer."""
        self._office = processes.open_office(self._office_life, self._folder)
        await self.renew_clerk()
        # HAProxy comes last, since it takes connections from its predecessor at once.
        await self.renew_haproxy()

    async def renew_clerk(self) -> None:
        """Meanwhile HAProxy goes on, and answers to its challenges wait."""
        await self._clerk_life.aclose()
        self.clerk = await processes.start_clerk(self._clerk_life, self.sites, self._office)
        await self.tallies(_START_SECONDS)

    async def forget_passes(self) -> None:
        """Then each is reported at its next use, and a new clerk knows whom to spare."""
        for number in range(len(self.sites)):
            await self.command(f"clear table {pass_table(number)}")

    async def renew_haproxy(self) -> None:
        await self._haproxy_life.aclose()
        self.haproxy, self._socket = await processes.start_haproxy(
            self._haproxy_life, self.sites, self._office, self._namespace, self._folder
        )
        assert self.haproxy.stderr
        try:
            await self.command("show version", _START_SECONDS)
        except HaproxyError:
            with suppress(ProcessLookupError):
                self.haproxy.kill()
            said = (await self.haproxy.stderr.read()).decode(errors="replace")
            why = " ".join(said.split()) or f"it ended with status {await self.haproxy.wait()}"
            raise LeveeError(f"HAProxy did not start: {why}") from None

    async def wind_down(self) -> None:
        """Takes no more connections, and returns when those that it has are over."""
        with suppress(ProcessLookupError):
            self.haproxy.send_signal(signal.SIGUSR1)
        await self._clerk_life.aclose()
        await self._office_life.aclose()
        await self.haproxy.communicate()

    async def aclose(self) -> None:
        async with self._office_life, self._clerk_life:
            await self._haproxy_life.aclose()

    async def guard(self, number: int, on: bool, *, lenient: bool = False) -> None:
        """Challenges lapse unless this is repeated."""
        until = int(time.time()) + _GUARD_SECONDS if on else 0
        settings = _set(Variable.LENIENT, number, lenient), _set(Variable.UNTIL, number, until)
        await self.command(";".join(settings))

    async def pace(self, number: int, pace: Pace) -> None:
        limits = (
            f"set maxconn server {haproxy_config.backend(number)}/{name} {slots}"
            for narrow, slots in ((False, pace.main), (True, pace.narrow))
            for name in origins(self.sites[number], narrow=narrow).values()
        )
        flags = {Variable.STRAINED: pace.strained, Variable.JAMMED: pace.jammed}
        await self.command(";".join([*limits, *(_set(v, number, on) for v, on in flags.items())]))

    async def traffic(self) -> list[Traffic]:
        table = (await self.command("show stat -1 6 -1")).removeprefix("# ").splitlines()
        rows = {(row["pxname"], row["svname"]): row for row in csv.DictReader(table)}

        def total(column: str, proxy: str, *names: str) -> int:
            return sum(int(rows[proxy, name][column]) for name in names if (proxy, name) in rows)

        def of_site(number: int) -> Traffic:
            steered, asked = haproxy_config.backend(number), haproxy_config.auth_backend(number)
            admitted, refused = (total(f"hrsp_{n}xx", asked, "BACKEND") for n in (2, 4))
            main, narrow = (origins(self.sites[number], narrow=n).values() for n in (False, True))
            return Traffic(
                total("stot", steered, "BACKEND") + admitted + refused,
                Lane(
                    total("stot", steered, *main) + admitted,
                    total("scur", steered, *main),
                    total("qcur", steered, *main, "BACKEND"),
                ),
                Lane(*(total(column, steered, *narrow) for column in ("stot", "scur", "qcur"))),
            )

        return [of_site(number) for number in range(len(self.sites))]

    async def command(self, line: str, seconds: float = _ANSWER_SECONDS) -> str:
        with suppress(OSError):
            async with asyncio.timeout(seconds):
                reader, writer = await asyncio.open_unix_connection(self._socket)
                with closing(writer):
                    writer.write(f"{line}\n".encode())
                    if (reply := await reader.read()).endswith(b"\n"):  # Else it has just died.
                        return reply.decode()
        raise HaproxyError("HAProxy does not answer")

    async def tallies(self, seconds: float = _ANSWER_SECONDS) -> list[Tally]:
        """Waits for the end of the clerk's slot."""
        assert self.clerk.stdout
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                if (line := await self.clerk.stdout.readline()).endswith(b"\n"):
                    return [Tally(**tally) for tally in json.loads(line)]
        raise ClerkError("the clerk does not answer")

    async def outlive_haproxy(self) -> None:
        """Raises when it ends, and logs what it says until then."""
        assert self.haproxy.stderr
        async for line in self.haproxy.stderr:
            if not _EXPECTED.search(line):
                log.warning("HAProxy: %r", line.decode(errors="replace").strip())
        raise HaproxyError(f"HAProxy has ended with status {await self.haproxy.wait()}")


def _set(variable: Variable, number: int, value: int) -> str:
    return f"experimental-mode on; set var {variable.of(number)} int({value:d})"


@asynccontextmanager
async def started(sites: Sequence[Site], namespace: Path, folder: Path) -> AsyncIterator[Engine]:
    async with aclosing(Engine(sites, namespace, folder)) as engine:
        await engine.start()
        yield engine
