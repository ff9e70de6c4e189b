"""`levee agent run`: watches the services that the controller names, and keeps the link to it."""

import asyncio
import logging
import os
import signal
from collections.abc import Sequence
from contextlib import closing, suppress

from levee.agent import credentials, messages
from levee.agent.messages import Answer, CostReport, Update, Welcome
from levee.agent.outbox import Outbox
from levee.agent.server_config import ServerConfig
from levee.agent.watch import Budget, Watch
from levee.tasks import race

_HEARTBEAT_SECONDS = 1
# It must get its turn when an attack has the CPU.
_NICENESS = -10

log = logging.getLogger(__name__)


async def run(config: ServerConfig) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    with suppress(PermissionError):
        os.setpriority(os.PRIO_PROCESS, 0, min(_NICENESS, os.getpriority(os.PRIO_PROCESS, 0)))
    os.umask(0o077)
    with closing(Outbox(config.state_dir)) as outbox:
        await race(Daemon(config, outbox).run(), stop.wait())


class Daemon:
    def __init__(self, config: ServerConfig, outbox: Outbox) -> None:
        self._config = config
        self._outbox = outbox
        self._tls = credentials.agent_context(config.credentials)
        self._watches: dict[str, Watch] = {}
        self._has_news = asyncio.Event()
        self._has_new_policy = asyncio.Event()
        self._trouble = ""

    async def run(self) -> None:
        self._adopt(self._outbox.recall())
        await race(self._watch(), self._stay_linked())

    async def _watch(self) -> None:
        while True:
            self._has_new_policy.clear()
            watching = (watch.run(self._report) for watch in self._watches.values())
            await race(self._has_new_policy.wait(), *watching)

    def _adopt(self, welcome: Welcome) -> None:
        if welcome.services != {name: watch.policy for name, watch in self._watches.items()}:
            budget = Budget()
            self._watches = {
                name: Watch(name, policy, self._config, budget)
                for name, policy in welcome.services.items()
            }
            for name, watch in self._watches.items():
                watch.recall(self._outbox.offences(name))
            self._outbox.remember(welcome)
            self._has_new_policy.set()

    def _report(self, reports: Sequence[CostReport]) -> None:
        self._outbox.put(reports)
        for each in reports:
            if each.request and not each.only_closes:
                log.warning("%s: %s: %s", each.service, each.source or "all", each.request.reason)
        if stalled := [each for each in reports if each.only_closes]:
            log.warning("%s: %d clients have stalled connections", stalled[0].service, len(stalled))
        if any(each.request for each in reports):
            self._has_news.set()

    async def _stay_linked(self) -> None:
        while True:
            try:
                await self._link()
            except (OSError, ValueError) as error:
                if (trouble := str(error) or "no answer") != self._trouble:
                    log.warning(
                        "no link to %s: %s; keeping reports", self._config.controller, trouble
                    )
                self._trouble = trouble
            await asyncio.sleep(messages.RETRY_SECONDS)

    async def _link(self) -> None:
        async with asyncio.timeout(messages.PATIENCE_SECONDS):
            reader, writer = await asyncio.open_connection(
                *self._config.controller,
                ssl=self._tls,
                server_hostname=credentials.CONTROLLER_NAME,
                limit=messages.LONGEST_LINE,
            )
        try:
            welcome = await messages.receive(reader, Welcome)
            if welcome.refusal:
                raise ConnectionError(welcome.refusal)
            self._trouble = ""
            log.info("linked to %s", self._config.controller)
            for local in self._config.service:
                if local.name not in welcome.services:
                    log.warning("service %s is not this agent's, or has agent off", local.name)
            self._adopt(welcome)
            while True:
                await self._exchange(reader, writer)
        finally:
            writer.transport.abort()

    async def _exchange(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._has_news.clear()
        reports = self._outbox.take()
        health = {name: seen for name, watch in self._watches.items() if (seen := watch.health())}
        await messages.send(writer, Update(health=health, reports=reports))
        answer = await messages.receive(reader, Answer)
        self._outbox.delivered()
        for each in (each for each in reports if each.request):
            if why := answer.refusals.get(each.id):
                log.info("%s: nothing done about %s: %s", each.service, each.source or "all", why)
            elif watch := self._watches.get(each.service):
                watch.enforced(each)
                if not each.only_closes:
                    self._outbox.note_offence(each)
        if len(reports) < messages.MOST_REPORTS:
            is_starting = len(health) < len(self._watches)
            with suppress(TimeoutError):
                async with asyncio.timeout(_HEARTBEAT_SECONDS / (5 if is_starting else 1)):
                    await self._has_news.wait()
