"""The defences that can be compared. Each serves the same site, and challenges every SYN."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from levee_lab import peers, website
from levee_lab.errors import LabError
from levee_lab.host import Host
from levee_lab.protection import STRATEGIES, Levee
from levee_lab.scenario import Stage


class UnavailableError(LabError):
    """This machine's kernel lacks the defence."""


@dataclass(frozen=True)
class Contender:
    label: str
    set_up: Callable[[Stage], None]


def _linux(stage: Stage) -> Host:
    peers.make_the_switch_the_server(stage.network)
    stage.cleanup.enter_context(website.serving(stage.network.switch, stage.work_dir))
    return stage.network.switch


def _none(stage: Stage) -> None:
    _linux(stage)


def _syn_cookies(stage: Stage) -> None:
    peers.turn_on_syn_cookies(_linux(stage))


def _synproxy(stage: Stage) -> None:
    server = _linux(stage)
    try:
        peers.turn_on_synproxy(server)
    except LabError as error:
        raise UnavailableError(str(error).splitlines()[0]) from None


def _levee(strategy: str, stage: Stage) -> None:
    network, enter = stage.network, stage.cleanup.enter_context
    enter(website.serving(network.server, stage.work_dir))
    # In `auto` mode, every strategy would be `cookie` for a flood's first second.
    service = {**stage.options.web_service(), "strategy": strategy, "mode": "always"}
    enter(Levee(network.switch, stage.options.target, [service], stage.work_dir))


CONTENDERS = {
    "none": Contender("No defence", _none),
    "syncookies": Contender("Kernel SYN cookies", _syn_cookies),
    "synproxy": Contender("nftables SYNPROXY", _synproxy),
    **{name: Contender(f"Levee {name}", partial(_levee, name)) for name in STRATEGIES},
}
