"""Its part in `levee run`. It defends nothing, but is started and restarted as a defence is."""

import asyncio
from importlib import import_module
from typing import TYPE_CHECKING, Any

from levee.control_server import Tell
from levee.defence import Defence, Post, Report
from levee.errors import LeveeError
from levee.tasks import race
from levee.watch import receivers
from levee.watch.decisions import Decisions
from levee.watch.events import Event
from levee.watch.gauges import Gauges, Reading
from levee.watch.overview import Overview
from levee.watch.recorder import Recorder

if TYPE_CHECKING:
    from prometheus_client.core import Metric

    from levee.watch.endpoint import Endpoint

_TEST = {"text": "a test from `levee events --test`", "events": [], "omitted": 0}


class Watch:
    def __init__(self, post: Post) -> None:
        self._post = post
        self._book = post.arbiter.book
        self._receivers = receivers.named_in(post.config().notify)
        self._recorder = Recorder(post, self._announce)
        self._decisions = Decisions(self._book)
        self._gauges = Gauges(post)
        self._overview = Overview(post, self._gauges, self._decisions, self._recorder)
        self._endpoint: Endpoint | None = None
        self._collected: tuple[Reading, list[Metric]] | None = None

    async def run(self) -> None:
        jobs = [self._recorder.run(), *(each.run() for each in self._receivers)]
        if metrics := self._post.config().metrics:
            jobs.append(self._serve_metrics(metrics.port))
        self._book.listeners.append(self._decisions.hear)
        try:
            await race(*jobs)
        finally:
            self._book.listeners.remove(self._decisions.hear)

    def report(self) -> Report:
        endpoint = self._endpoint
        troubles = [*(each.trouble for each in self._receivers), endpoint and endpoint.trouble]
        details = {"metrics": endpoint.url} if endpoint and not endpoint.trouble else {}
        return Report(
            warnings=[each for each in troubles if isinstance(each, str)], details=details
        )

    async def handle(self, request: dict[str, Any], tell: Tell) -> Any:
        match request["want"]:
            case "overview":
                return await self._overview.get()
            case "events":
                return self._recorder.fresh()
            case "test":
                return await self._test(tell)
            case other:
                raise LeveeError(f"this controller does not know {other!r}; restart `levee run`")

    def _announce(self, event: Event) -> None:
        for receiver in self._receivers:
            receiver.add(event)

    async def _test(self, tell: Tell) -> None:
        if not self._receivers:
            raise LeveeError("the config has no [notify] table")
        failures = []
        for receiver in self._receivers:
            try:
                await receiver.call(_TEST)
                await tell(f"the {receiver.name} took it")
            except LeveeError as error:
                failures.append(str(error))
        if failures:
            raise LeveeError("; ".join(failures))

    async def _serve_metrics(self, port: int) -> None:
        # Its libraries take long enough to load to hold up the event loop.
        module = await asyncio.to_thread(import_module, "levee.watch.endpoint")
        self._endpoint = endpoint = module.Endpoint(port, self._collect)
        await endpoint.run()

    async def _collect(self) -> "list[Metric]":
        from levee.watch import metrics

        reading = await self._gauges.read()
        if self._collected is None or self._collected[0] is not reading:
            about = self._recorder, self._decisions, self._book, self._receivers
            families = *metrics.of_site(reading, self._gauges), *metrics.of_attacks(reading, *about)
            self._collected = reading, list(families)
        return self._collected[1]


def make(post: Post) -> Defence:
    return Watch(post)
