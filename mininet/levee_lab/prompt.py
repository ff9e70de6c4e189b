"""Mininet's prompt on the lab's network."""

import os
import shlex
import sys
from pathlib import Path

from mininet.cli import CLI
from mininet.log import setLogLevel

from levee_lab import plan, website
from levee_lab.flood import SynSource
from levee_lab.host import Host
from levee_lab.runner import protect, staged
from levee_lab.scenario import Options
from levee_lab.scenarios.syn_flood import SCENARIO

WELCOME = f"""\
client, attacker --- router --- s1 --- server ({plan.SERVER.ipv4}, nginx)

  client curl -sI --max-time 2 server
  attacker syn_source 4 {website.PORT} 2000 30 &  forged SYNs: IP version, port, rate, seconds"""
STARTING = "Starting Levee. XDP first compiles a pipeline that is new to this machine."
WITH_LEVEE = """\
  s1 levee status                   any levee command; the config is {config}"""


def open_prompt(options: Options, scratch: Path, *, protected: bool) -> None:
    os.environ["no_proxy"] = "*"  # The machine's proxy is out of the lab's reach.
    with staged(SCENARIO, options, scratch / "lab") as stage:
        network = stage.network
        _define(network.attacker, "syn_source", SynSource(stage.work_dir).program)
        welcome = [WELCOME]
        if protected:
            print(STARTING, flush=True)
            levee = protect(SCENARIO, stage)
            _define(network.switch, "levee", *levee.invocation)
            welcome.append(WITH_LEVEE.format(config=levee.config))
        else:
            network.bridge()
        print(*welcome, "", sep="\n", flush=True)
        setLogLevel("output")
        # Mininet passes on what is typed during a command, which would be a script's next lines.
        silence = os.fdopen(os.pipe()[0])
        CLI(network.mininet, stdin=sys.stdin if sys.stdin.isatty() else silence)


def _define(host: Host, name: str, *command: str | Path) -> None:
    """Makes `name` a command of the host's shell."""
    host.node.cmd(f"alias {name}={shlex.quote(shlex.join(map(str, command)))}")
