"""The metrics. Each label is a name from the config or a word from a fixed set, never a source."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import product
from typing import get_args

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from levee.sanctions.book import Book
from levee.sanctions.record import State
from levee.sanctions.rows import ACTIONS
from levee.watch.decisions import Decisions
from levee.watch.events import SYN
from levee.watch.gauges import OTHER, Gauges, Reading
from levee.watch.receivers import Receiver
from levee.watch.recorder import Recorder

Row = tuple[Sequence[str], float]

_SERVICE_FLAGS = {
    "engaged": "Whether the service's SYNs are being challenged.",
    "bypassed": "Whether the service's replies bypass the switch.",
    "flow_table_full": "Whether a flow of the service found no room within a minute.",
}


def _family(name: str, meaning: str, labels: str, rows: Iterable[Row]) -> Metric:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"levee_{name}", meaning, labels=labels.split())
    for values, number in rows:
        family.add_metric(values, number)
    return family


def of_site(reading: Reading, gauges: Gauges) -> Iterator[Metric]:
    status = reading.status
    services, switches = status["services"], status["switches"]
    meaning = "Whether every service is protected as configured."
    yield _family("protected", meaning, "", [((), status["protected"])])
    meaning = "Whether another controller leads every switch, and this one can take over."
    yield _family("standing_by", meaning, "", [((), status["standing_by"])])
    yield _family("warnings", "Warnings in `levee status`.", "", [((), len(status["warnings"]))])
    yield _family(
        "switch_up",
        "Whether the switch answers and is in the controller's hands.",
        "switch",
        # Two devices of one server have the same name.
        {(each["name"],): each["counted"] and each["primary"] for each in switches}.items(),
    )
    verdicts = {name: gauges.verdict(name) for name in set().union(*reading.packets.values())}
    yield _family(
        "packets_total",
        "Packets to and from a service.",
        "service verdict outcome",
        (
            ((service, verdicts[outcome], outcome), count)
            for service, counts in reading.packets.items()
            if service != OTHER
            for outcome, count in counts.items()
        ),
    )
    yield _family(
        "other_packets_total",
        "Packets of no service, and those that the block list dropped.",
        "verdict outcome",
        (((verdicts[outcome], outcome), n) for outcome, n in reading.packets[OTHER].items()),
    )
    yield _family(
        "service_info",
        "How the service is configured.",
        "service mode strategy",
        (((each["name"], each["mode"], each["strategy"]), 1) for each in services),
    )
    for flag, meaning in _SERVICE_FLAGS.items():
        rows = (((each["name"],), each[flag]) for each in services)
        yield _family(f"service_{flag}", meaning, "service", rows)
    for place, name in enumerate(("entries", "capacity")):
        rows = (((table,), fill[place]) for table, fill in reading.tables.items())
        yield _family(f"table_{name}", f"The table's {name}.", "table", rows)


def of_attacks(
    reading: Reading,
    recorder: Recorder,
    decisions: Decisions,
    book: Book,
    receivers: Sequence[Receiver],
) -> Iterator[Metric]:
    """Every series is there from the start, since Prometheus sees no rise in one that appears."""
    services = reading.status["services"]
    defended = [(service["name"], name) for service in services for name in service["defences"]]
    kinds = [*((service["name"], SYN) for service in services), *defended]
    under_way = {(event.service, event.kind) for event in recorder.chronicle.open.values()}
    yield _family(
        "attack",
        "Whether an event is under way.",
        "service kind",
        ((each, each in under_way) for each in kinds),
    )
    yield _family(
        "attacks_total",
        "Events that have begun.",
        "service kind",
        ((each, recorder.begun[each]) for each in kinds),
    )
    for name, meaning, label, words, counts in (
        ("sanctions", "Bans and limits in force.", "table", ACTIONS, book.imposed),
        ("decisions_total", "Decisions on sanctions.", "state", get_args(State), decisions.made),
    ):
        keys = ((*pair, word) for pair, word in product(defended, words))
        yield _family(name, meaning, f"service defence {label}", ((k, counts[k]) for k in keys))
    yield _family(
        "notice_failures_total",
        "Calls to a receiver of events that failed.",
        "receiver",
        (((each.name,), each.failures) for each in receivers),
    )
