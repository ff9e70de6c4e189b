"""A last hop that forwards only so many packets, and a watch on it that does not ask Levee."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Event, Thread

from levee_lab.network import Network
from levee_lab.protection import Target

PACKETS_PER_SECOND = {Target.XDP: 10_000, Target.BMV2: 800}
QUEUE_PACKETS = 100

_FRAME_BYTES = 1514
_SAMPLE_SECONDS = 0.01
_SPAN_SAMPLES = 10


class Bottleneck:
    """On the inside tap, so it is the same with and without Levee."""

    def __init__(self, network: Network, packets_per_second: int) -> None:
        tap = network.taps["inside"]
        to_server, self._from_switch = tap.interfaces
        self._rate = packets_per_second
        self._statistics = Path(f"/proc/{tap.node.pid}/net/dev")
        self._samples: list[tuple[float, int]] = []
        add = ("tc", "qdisc", "add", "dev", to_server)
        # Every frame costs as much as the longest.
        bits_per_second = 8 * _FRAME_BYTES * packets_per_second
        shaper = f"tbf rate {bits_per_second} mpu {_FRAME_BYTES} burst 32k limit 1m".split()
        tap.run(*add, "root", "handle", "1:", *shaper)
        # The lab's cables have no delay. At the tail, each honest packet would take the place that
        # the one before it has just left, and only the flood would be dropped.
        tap.run(*add, "parent", "1:1", "pfifo_head_drop", "limit", QUEUE_PACKETS)

    @contextmanager
    def watched(self) -> Iterator[None]:
        done = Event()

        def watch() -> None:
            while not done.wait(_SAMPLE_SECONDS):
                self._samples.append((time.time(), self._packets_offered()))

        thread = Thread(target=watch)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    def relieved_at(self) -> float | None:
        """Since when no tenth of a second has brought more than the hop carries, if it has."""
        relieved, spans = None, zip(self._samples, self._samples[_SPAN_SAMPLES:], strict=False)
        for (began, before), (ended, after) in spans:
            is_overloaded = after - before > self._rate * (ended - began)
            relieved = None if is_overloaded else relieved or began
        return relieved

    def _packets_offered(self) -> int:
        return int(self._statistics.read_text().partition(f"{self._from_switch}:")[2].split()[1])
