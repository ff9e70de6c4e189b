"""A second XDP switch, on the outside tap, as the tier that takes the top talkers."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from heapq import nlargest
from pathlib import Path

from levee_lab.host import Host, next_line, python
from levee_lab.network import Network
from levee_lab.protection import Levee, Table
from levee_lab.results import Figure

SIZE = 512


@contextmanager
def switching(tap: Host, state_dir: Path) -> Iterator[str]:
    """Takes the place of the tap's bridge, and gives its P4Runtime address."""
    with tap.running(*python("levee_xdp", state_dir, *tap.interfaces)) as process:
        yield next_line(process, "the tier did not start").strip()


@contextmanager
def in_front(network: Network, work_dir: Path, size: int = SIZE) -> Iterator[Table]:
    """Gives the config's table for it. The network must be `tapped`."""
    tap = network.taps["outside"]
    tap.ip("link delete bridge0")
    with switching(tap, work_dir / "tier") as address:
        switch = {"address": address, "target": "xdp", "outside": 1, "inside": 2}
        yield {"offload": {"size": size, "switch": switch}}


def totals(levee: Levee | None) -> dict[str, int]:
    """The tier's counts so far. Empty in the half without Levee."""
    found: dict[str, int] = levee.status()["offload"] if levee else {}
    return found


def figures(
    before: dict[str, int], after: dict[str, int], sent_between: Iterable[float]
) -> list[Figure]:
    """From `totals` at two moments of an attack, and each source's packets between them."""
    share = None
    if after:
        share = (after["dropped"] - before["dropped"]) / sum(nlargest(after["size"], sent_between))
    changes, restless = (after.get(key) for key in ("changes", "changes_without_hysteresis"))
    return [
        Figure("tier_share", "Dropped by the tier, of the best K's packets", share, "{:.1%}"),
        Figure("tier_changes", "Rules added or removed", changes),
        Figure("tier_changes_without_hysteresis", "The same without hysteresis", restless),
    ]
