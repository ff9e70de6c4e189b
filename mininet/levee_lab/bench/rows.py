"""The rows of the benchmark by name, in the order in which they run."""

from collections.abc import Callable, Iterator

from levee.errors import LeveeError
from levee_bmv2.switch import Bmv2Error
from levee_lab.bench import (
    agent_rows,
    control_rows,
    crowd_rows,
    flood_rows,
    gate_rows,
    list_rows,
    packet_rows,
    traffic_rows,
    watch_rows,
)
from levee_lab.bench.results import Gap, Result
from levee_lab.bench.scale import (
    agent,
    bans,
    commands,
    defences,
    gate,
    lab,
    lists,
    p4runtime,
    whitelist,
)
from levee_lab.bench.sites import Sites
from levee_lab.errors import LabError
from levee_xdp.errors import SwitchError

ROWS: dict[str, Callable[[Sites], Iterator[Result | Gap]]] = {
    "syn": packet_rows.syn,
    "ipv6": packet_rows.ipv6,
    "vlan": packet_rows.vlan,
    "forged-ack": packet_rows.forged_ack,
    "blocked": packet_rows.blocked,
    "spliced": packet_rows.spliced,
    "unusual": packet_rows.unusual,
    "defended": packet_rows.defended,
    "cores": packet_rows.cores,
    "strategies": packet_rows.strategies,
    "strategies-bmv2": traffic_rows.strategies_on_bmv2,
    "iperf": traffic_rows.iperf,
    "syn-rate": traffic_rows.syn_rate,
    "honest": traffic_rows.honest,
    "connections": traffic_rows.connections,
    "table-writes": control_rows.table_writes,
    "digests": control_rows.digests,
    "warm-start": control_rows.warm_start,
    "blocked-million": packet_rows.blocked_million,
    "heavy-sources": flood_rows.heavy_sources,
    "gate": gate_rows.speed,
    "gate-memory": gate_rows.memory,
    "gate-false-bans": gate_rows.false_bans,
    "agent-nginx": agent_rows.overhead,
    "agent-memory": agent_rows.memory,
    "import": list_rows.importing,
    "refresh": list_rows.refreshing,
    "crowd-link": crowd_rows.link_limited,
    "crowd-server": crowd_rows.server_limited,
    "crowd-alarms": crowd_rows.false_alarms,
    "watching": watch_rows.watching,
    "commands": control_rows.commands,
    "memory": control_rows.memory,
    "scale-commands": commands.run,
    "scale-lists": lists.run,
    "scale-bans": bans.run,
    "scale-whitelist": whitelist.run,
    "scale-p4runtime": p4runtime.run,
    "scale-gate": gate.run,
    "scale-defences": defences.run,
    "scale-agent": agent.run,
    "scale-lab": lab.run,
}


def measure(name: str, sites: Sites) -> Iterator[Result | Gap]:
    """A row that fails says why, and costs the others nothing."""
    try:
        yield from ROWS[name](sites)
    except (LabError, LeveeError, SwitchError, Bmv2Error, OSError) as error:
        yield Gap(name, error)
