"""The examples that end each command's help."""

from typing import Any

EXAMPLES = {
    "levee": ["levee init", "levee run", "levee -c site.toml status"],
    "levee init": ["levee init", "levee init --outside eth1 --print"],
    "levee check": ["levee check", "levee -c draft.toml check --json"],
    "levee run": ["levee run", "levee run --json 2>> levee.log"],
    "levee unit": ["levee unit --install && systemctl enable --now levee"],
    "levee stop": ["levee stop --drain --timeout 10m"],
    "levee reload": ["levee check && levee reload"],
    "levee status": ["levee status", "levee status --json"],
    "levee doctor": ["levee doctor"],
    "levee shell": ["levee shell --switch 2"],
    "levee block": ["levee block 203.0.113.0/24 2001:db8:bad::/48 --for 1h --reason scraper"],
    "levee unblock": ["levee unblock 203.0.113.0/24"],
    "levee allow": ["levee allow 198.51.100.7 --reason monitoring"],
    "levee disallow": ["levee disallow 198.51.100.7"],
    "levee why": ["levee why 203.0.113.7"],
    "levee list": ["levee list 203.0.113.0/24", "levee list --busiest --limit 10"],
    "levee export": ["levee export lists.csv --source operator"],
    "levee import": ["levee import drop.txt --for 7d", "levee import --remove drop.txt"],
    "levee refresh": ["levee refresh drop.txt"],
    "levee sources": ["levee sources"],
    "levee top": ["levee top --interval 5s"],
    "levee events": ["levee events --since 7d --service web"],
    "levee monitoring": ["levee monitoring alerts > /etc/prometheus/levee.yml"],
    "levee gate": ["levee gate nginx"],
    "levee gate nginx": ["levee gate nginx > /etc/nginx/snippets/levee.conf"],
    "levee gate user": ["levee gate user /etc/levee-users ada"],
    "levee agent": ["levee agent enrol web1"],
    "levee agent enrol": ["levee agent enrol web1 --service web --controller 192.0.2.2"],
    "levee agent revoke": ["levee agent revoke web1"],
    "levee agent run": ["levee agent run /etc/levee-agent/agent.toml"],
    "levee agent costs": ["levee agent costs 203.0.113.7 --since 1h"],
    "levee lab": ["levee lab run syn-flood"],
    "levee lab list": ["levee lab list"],
    "levee lab run": [
        "levee lab run syn-flood --strategy auth-cookie --json",
        "levee lab run my-scenario.toml --target bmv2",
    ],
    "levee lab compare": ["levee lab compare --contenders synproxy,cookie --rates 0,10k,200k"],
    "levee lab soak": ["levee lab soak --minutes 10 --seed 2"],
    "levee lab shell": ["levee lab shell --target bmv2"],
}


def attach(command: Any, path: str) -> None:
    """To a command, and to all below it."""
    if lines := EXAMPLES.get(path):
        # The \b keeps the lines from being joined and wrapped.
        command.epilog = "\n  ".join([f"\b\nExample{'s' if lines[1:] else ''}:", *lines])
    for name, below in getattr(command, "commands", {}).items():
        attach(below, f"{path} {name}")
