"""Honest HTTP clients. Each arrives on schedule, whatever became of the others, and asks once.

They run as a process of their own on the client host, so that the lab's own work is not timed.
"""

import json
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from http.client import HTTPConnection, HTTPException

from levee_lab import plan, website
from levee_lab.host import Host, Process, next_line, python
from levee_lab.linux import raise_file_limit

REFUSED = "refused"
"""The failure of a request that was turned away at once."""

Fetch = Callable[[str, float], str | None]
"""Takes a source address and a timeout, and returns why the page did not arrive, or None."""


@dataclass(frozen=True)
class Schedule:
    seconds: float
    per_second: int = 50
    addresses: int = 20
    timeout: float = 4.0
    crowd: float = 0  # more requests a second, from as many new addresses again
    crowd_from: float = 0
    crowd_skips: int = 0  # addresses, which earlier crowds have used

    def visits(self) -> list[tuple[float, str]]:
        """When each request is due, and its source."""
        newcomers = plan.VISITORS[self.addresses + self.crowd_skips :]
        usual = self._evenly(0, self.per_second, plan.VISITORS)
        crowd = self._evenly(self.crowd_from, self.crowd, newcomers)
        return sorted([*usual, *crowd])

    def sources(self) -> set[str]:
        return {source for _, source in self.visits()}

    def _evenly(
        self, start: float, rate: float, sources: Sequence[str]
    ) -> Iterator[tuple[float, str]]:
        for number in range(round((self.seconds - start) * rate)):
            yield start + number / rate, sources[number % self.addresses]


@dataclass(frozen=True)
class Request:
    due: float  # seconds into the schedule
    seconds: float  # from when it was due until it was served or failed
    failure: str | None


class Visitors:
    """A schedule in progress. `started` is in seconds since the epoch."""

    def __init__(self, process: Process) -> None:
        self._process = process
        self.started = float(self._read_line())

    def requests(self) -> list[Request]:
        """Waits until the last request has been served or has failed."""
        return [Request(**fields) for fields in json.loads(self._read_line())]

    def _read_line(self) -> str:
        return next_line(self._process, "the honest clients failed")


@contextmanager
def visiting(client: Host, schedule: Schedule, module: str = __name__) -> Iterator[Visitors]:
    """`module` calls `main` with its own way to fetch the page."""
    with client.running(*python(module, json.dumps(asdict(schedule)))) as process:
        yield Visitors(process)


def _fetch(source: str, timeout: float) -> str | None:
    """Why the page did not arrive whole, or None if it did."""
    connection = HTTPConnection(plan.SERVER.ipv4, website.PORT, timeout, (source, 0))
    try:
        connection.request("GET", "/", headers={"Connection": "close"})
        return None if connection.getresponse().read() == website.PAGE else "wrong page"
    except TimeoutError:
        return "timed out"
    except ConnectionError:
        return "reset"
    except (OSError, HTTPException) as error:
        return str(error)
    finally:
        connection.close()


def _follow(schedule: Schedule, fetch: Fetch) -> list[Request]:
    start = time.monotonic()

    def visit(due: float, source: str) -> Request:
        failure = fetch(source, schedule.timeout)
        seconds = time.monotonic() - start - due
        return Request(due, seconds, "timed out" if seconds > schedule.timeout else failure)

    planned = schedule.visits()
    # The pool makes a thread only when all others are busy, so no visitor waits for another.
    with ThreadPoolExecutor(max_workers=len(planned)) as pool:
        visits = []
        for due, source in planned:
            time.sleep(max(0.0, start + due - time.monotonic()))
            visits.append(pool.submit(visit, due, source))
    return [visit.result() for visit in visits]


def main(fetch: Fetch) -> None:
    raise_file_limit()
    schedule = Schedule(**json.loads(sys.argv[1]))
    print(time.time(), flush=True)
    print(json.dumps([asdict(done) for done in _follow(schedule, fetch)]))


if __name__ == "__main__":
    main(_fetch)
