"""Runs the defences that the config turns on. One that fails never takes the others with it."""

import asyncio
import logging
from importlib import import_module
from typing import Any

from levee import config
from levee.control_server import Tell
from levee.defence import STARTING, Adaptable, Defence, Post, Report
from levee.errors import LeveeError

# Each is imported only when it is wanted, which keeps a start quick and small.
MODULES = {
    "feeds": "levee.feeds.defence",
    "floods": "levee.floods.defence",
    "gate": "levee.gate.defence",
    "admission": "levee.crowds.defence",
    "agent": "levee.agent.defence",
    "offload": "levee.offload.defence",
    "watch": "levee.watch.defence",
}
_RETRY_SECONDS = 1

log = logging.getLogger(__name__)


def _settings(name: str, settings: config.Config) -> object:
    """All that a defence is made anew for. Empty if it is not wanted."""
    if name == "feeds":  # Also with none, since the entries of a dropped feed must go.
        return "feeds", settings.feed
    if name == "watch":
        return "watch", settings.metrics, settings.notify
    if name == "offload":
        return settings.offload and (settings.offload, settings.service)
    services = [service for service in settings.service if getattr(service, name)]
    return services and (services, settings.agents if name == "agent" else None)


def _failed(name: str, why: str) -> Report:
    if name == "watch":  # Protection does not depend on it.
        return Report(warnings=[] if why == STARTING else [why])
    return Report(problems=[why])


class Defences:
    def __init__(self, post: Post) -> None:
        self._post = post
        self._made_for: dict[str, object] = {}
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._running: dict[str, Defence] = {}
        self._failures: dict[str, str] = {}

    async def run(self) -> None:
        try:
            await self.reconfigure()
            await asyncio.Future()
        finally:
            for name in list(self._tasks):
                await self._end(name)

    async def reconfigure(self) -> None:
        for name in MODULES:
            settings = _settings(name, self._post.config())
            if settings == self._made_for.get(name):
                continue
            running = self._running.get(name)
            if isinstance(running, Adaptable) and await running.adapt():
                self._made_for[name] = settings
            else:
                await self._end(name)
                self._made_for[name] = settings
                if settings:
                    self._failures[name] = STARTING
                    self._tasks[name] = asyncio.create_task(self._keep(name))

    def reports(self) -> dict[str, Report]:
        failed = {name: _failed(name, why) for name, why in self._failures.items()}
        return failed | {name: defence.report() for name, defence in self._running.items()}

    async def handle(self, name: str, request: dict[str, Any], tell: Tell) -> Any:
        if name not in self._running:
            raise LeveeError(f"{name} {self._failures.get(name, 'is not turned on in the config')}")
        return await self._running[name].handle(request, tell)

    async def withdraw_copies(self, tell: Tell) -> None:
        """After an edit of the lists, which the tier must follow too."""
        if "offload" in self._running:
            await self._running["offload"].handle({}, tell)

    async def _end(self, name: str) -> None:
        if task := self._tasks.pop(name, None):
            task.cancel()
            await asyncio.wait([task])
        self._failures.pop(name, None)

    async def _keep(self, name: str) -> None:
        for steward in self._post.stewards:
            await steward.settled.wait()
        while True:
            try:
                defence = import_module(MODULES[name]).make(self._post)
                self._running[name] = defence
                await defence.run()
            except Exception as error:
                failure = f"has failed: {error}"
                if failure != self._failures.get(name):
                    is_bug = not isinstance(error, LeveeError)
                    log.error("%s %s; starting it again", name, failure, exc_info=is_bug)
                self._failures[name] = failure
            finally:
                self._running.pop(name, None)
            await asyncio.sleep(_RETRY_SECONDS)
