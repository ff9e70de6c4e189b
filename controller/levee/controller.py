"""`levee run`: the stewards of all switches, and the commands that steer them."""

import asyncio
import gc
import logging
import signal
import sys
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import Any

from levee import changes, control_server, defences, status, stopping, systemd
from levee.config import Config
from levee.control_server import Tell
from levee.defence import Post
from levee.defences import Defences
from levee.errors import LeveeError
from levee.lists import desk as list_desk
from levee.sanctions.arbiter import Arbiter
from levee.store import ledger
from levee.store.handle import Lists
from levee.switch import deployment, standby
from levee.switch.builtin import BuiltIn
from levee.switch.deployment import Deployment
from levee.switch.everywhere import on_every_switch
from levee.switch.keys import NOTICE_MS, Clock, KeyRing
from levee.switch.steward import Shared, Steward
from levee.tasks import race

_STILL_ON = "the controller has ended, but Levee stays on the wire; `levee stop` takes it off"

log = logging.getLogger(__name__)


async def run(file: Path) -> None:
    deployed = deployment.resolve(file)
    for warning in deployed.config.warnings:
        log.warning("%s", warning)
    # SQLite gives up the GIL at every row, and by default waits 5 ms to get it from a busy loop.
    sys.setswitchinterval(0.0005)
    # A full collection would otherwise walk all that was imported, while digests wait.
    gc.freeze()
    # At the usual 700, collections take almost half the time of banning a botnet.
    gc.set_threshold(10_000)
    await Controller(file, deployed).run()


class Controller:
    def __init__(self, file: Path, deployed: Deployment) -> None:
        self._file = file
        self._deployed = deployed
        capacity = {
            name: min(site.pipeline.schema.tables[name].size for site in deployed.sites)
            for name in ledger.LISTS
        }
        self._lists = Lists(deployed.state.ledger, capacity)
        self._stewards: list[Steward] = []
        self._arbiter = Arbiter(self._config, self._lists, self._stewards)
        self._desk = list_desk.ListDesk(self._config, self._lists, self._arbiter, self._stewards)
        self._succession = standby.Succession(deployed.state, self._lists)
        self._readiness = systemd.Readiness()
        self._reporter = status.Reporter(self._status)
        self._built_in: BuiltIn | None = None
        self._reload_error: str | None = None
        self._reloading = asyncio.Lock()
        self._hung_up = asyncio.Event()
        self._leaving = asyncio.Event()
        self._stopping = False
        self._stopped = False
        self._off_the_wire: asyncio.Future[None] = asyncio.Future()

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGHUP, self._hung_up.set)
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, self._leaving.set)
        state = self._deployed.state
        with state.claim(self._file):
            async with control_server.serve(state.control_socket, self._handle):
                await self._steer()
                if not self._stopped:
                    log.warning(_STILL_ON)
                    return
                try:
                    await stopping.take_off(self._deployed)
                except LeveeError as error:
                    self._off_the_wire.set_exception(error)
                    raise
                log.info("stopped")
                self._off_the_wire.set_result(None)

    async def _steer(self) -> None:
        deployed = self._deployed
        async with AsyncExitStack() as stack:
            stack.push_async_callback(self._lists.close)
            await self._lists.open()
            if deployed.interfaces:
                opening = BuiltIn.open(deployed.interfaces, deployed.state)
                self._built_in = await stack.enter_async_context(opening)
            clock = Clock()
            keys = KeyRing(deployed.state, clock.now())
            # After the wall clock was set back, the saved keys would not come due for as long.
            clock.catch_up(keys.keys.changeover - NOTICE_MS)
            await self._arbiter.open(clock)
            await self._desk.logins.spare()
            shared = Shared(
                clock, keys, self._lists, self._desk.adopted, self._succession, self._stewards
            )
            for site in deployed.sites:
                endpoint = self._built_in.endpoint if self._built_in else site.endpoint
                assert endpoint is not None
                self._stewards.append(Steward(site, endpoint, shared, self._built_in))
            post = Post(
                self._config,
                deployed.state,
                clock,
                self._lists,
                self._arbiter,
                self._stewards,
                self._built_in,
                lambda: self._deployed.tier,
                self._reporter.fresh,
                lambda: self._defences.reports(),
            )
            self._defences = Defences(post)
            await race(
                self._leaving.wait(),
                self._defences.run(),
                self._arbiter.run(),
                self._desk.run(),
                self._desk.logins.run(),
                self._readiness.announce(self._progress),
                self._reload_on_hangup(),
                *(steward.run() for steward in self._stewards),
            )

    def _config(self) -> Config:
        return self._deployed.config

    async def _handle(self, request: dict[str, Any], tell: Tell) -> Any:
        while not self._stewards:  # The socket opens first, so that commands wait and do not fail.
            await asyncio.sleep(0.02)
        match request["command"]:
            case "status":
                return await self._reporter.fresh()
            case name if name in list_desk.COMMANDS:
                if name in list_desk.EDITS:
                    await self._wait_for_the_lists()
                result = await self._desk.handle(request, tell)
                if name in ("add", "remove", "pardon"):
                    await self._defences.withdraw_copies(tell)
                return result
            case "deployment":
                return changes.summary(self._deployed)
            case "reload":
                return await self._reload()
            case "stop":
                return await self._stop(request["drain"], tell)
            case name if name in defences.MODULES:
                return await self._defences.handle(name, request, tell)
            case other:
                raise LeveeError(f"this controller does not know {other!r}; restart `levee run`")

    async def _status(self) -> dict[str, Any]:
        notes = [f"the last reload failed: {self._reload_error}"] if self._reload_error else []
        reports = self._defences.reports()
        return await status.report(self._config(), self._stewards, self._lists, reports, notes)

    async def _wait_for_the_lists(self) -> None:
        """An edit would be lost when the lists are next copied from the switch."""
        while self._is_standing_by or self._succession.is_following:
            first = next((each.session for each in self._stewards if each.session), None)
            if not (first and first.is_primary):
                raise LeveeError(f"{standby.STANDING_BY}; edit the lists there. Nothing changed")
            await asyncio.sleep(0.05)

    @property
    def _is_standing_by(self) -> bool:
        troubles = [each.trouble for each in self._stewards if each.session]
        return set(troubles) == {standby.STANDING_BY}

    def _progress(self) -> systemd.Progress:
        is_following = self._is_standing_by and self._succession.is_following
        return status.progress(self._stewards, self._defences.reports(), is_following)

    async def _reload_on_hangup(self) -> None:
        while True:
            await self._hung_up.wait()
            self._hung_up.clear()
            with suppress(LeveeError):  # Logged, and shown in status.
                await self._reload()

    async def _reload(self) -> list[str]:
        async with self._reloading:
            await self._lists.open()
            for steward in self._stewards:
                steward.check_lists()
            try:
                fresh = deployment.resolve(self._file)
                self._check_reloadable(fresh)
                if self._built_in:
                    self._built_in.set_ports(fresh.interfaces)
            except LeveeError as error:
                self._reload_error = str(error)
                log.error("%s\nthe old config stays in force", error)
                raise LeveeError(f"{error}\nthe old config stays in force") from None
            self._deployed, self._reload_error = fresh, None
            for steward, site in zip(self._stewards, fresh.sites, strict=True):
                steward.site = site
            log.info("reloaded %s", self._file)
            for warning in fresh.config.warnings:
                log.warning("%s", warning)
            try:
                await on_every_switch(self._stewards, "the config is accepted", Steward.reconfigure)
            finally:
                await self._arbiter.reconfigure()
                await self._defences.reconfigure()
            return fresh.config.warnings

    def _check_reloadable(self, fresh: Deployment) -> None:
        if self._stopping:
            raise LeveeError("a stop is under way")
        if why := changes.obstacle(changes.summary(self._deployed), changes.summary(fresh)):
            raise LeveeError(f"{self._file}: {why}; change it back, or stop Levee and run it again")

    async def _stop(self, drain: float | None, tell: Tell) -> int:
        if self._stopping:
            raise LeveeError("a stop is already under way")
        if self._is_standing_by:
            raise LeveeError(
                f"{standby.STANDING_BY}; end this one with Ctrl-C or `systemctl stop levee`, "
                "and then run `levee stop` on the primary"
            )
        self._stopping = True
        try:
            for steward in self._stewards:
                await steward.settled.wait()
                async with steward.configuring:
                    steward.audits = False
            sessions = [each.session for each in self._stewards if each.session and each.plan.rows]
            cut = await stopping.let_go(sessions, drain, tell)
        except BaseException:
            self._stopping = False
            for steward in self._stewards:
                steward.audits = True
            raise
        self._stopped = True
        self._leaving.set()
        await self._off_the_wire
        return cut
