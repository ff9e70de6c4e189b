"""`levee status` for people."""

from collections.abc import Iterator, Mapping
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text


def headline(status: Mapping[str, Any]) -> tuple[str, str]:
    """Words and their style."""
    if status["protected"]:
        return "Protected", "bold green"
    if status.get("standing_by"):
        return "Standing by", "bold yellow"
    return "Not protected as configured", "bold red"


def show(status: dict[str, Any]) -> None:
    # Names come from the config, so nothing here may be read as markup.
    console = Console(markup=False, emoji=False, highlight=False)
    words, style = headline(status)
    console.print(words, style=style)
    for problem in status["problems"]:
        console.print(f"  {problem}", style="red", soft_wrap=True)
    if status["services"]:
        console.print(_services(status["services"]))
    if findings := [*_findings(status["services"])]:
        console.print(Text("\n").join(findings), soft_wrap=True)
    for switch in status["switches"]:
        console.print(_switch(switch), soft_wrap=True)
    if lists := status.get("lists"):
        console.print(f"Lists: {lists['blocked']:,} blocked, {lists['allowed']:,} allowed")
    if tier := status.get("offload"):
        held = f"{tier['held']:,} of {tier['size']:,} sources"
        console.print(f"Tier {tier['tier']}: {held}, {tier['dropped']:,} packets dropped")
    if watch := status.get("watch"):
        console.print(f"Metrics: {watch['metrics']}")
    for warning in status["warnings"]:
        console.print(f"warning: {warning}", style="yellow", soft_wrap=True)


def _services(services: list[dict[str, Any]]) -> Table:
    table = Table(box=None, pad_edge=False)
    for heading in ("Service", "Mode", "Strategy", "State", "Spliced", "Packets"):
        table.add_column(heading, overflow="fold")
    for service in services:
        outcomes = sorted(service["outcomes"].items(), key=lambda item: -item[1])
        table.add_row(
            service["name"],
            service["mode"],
            service["strategy"],
            _state(service),
            f"{service['spliced']:,}",
            "\n".join(f"{count:,} {name}" for name, count in outcomes if count) or "none",
        )
    return table


def _findings(services: list[dict[str, Any]]) -> Iterator[Text]:
    for service in services:
        for name, finding in service["defences"].items():
            line = f"{service['name']}, {name}: {finding['summary']}"
            yield Text(line, "bold" if finding["active"] else "")


def _state(service: dict[str, Any]) -> str:
    states = [name for name, finding in service["defences"].items() if finding["active"]]
    if service["engaged"] or service["flooded"]:
        states.insert(0, "engaged" if service["engaged"] else "flooded")
    return "\n".join(f"{s} active" if s in service["defences"] else s for s in states) or "quiet"


def _switch(switch: dict[str, Any]) -> str:
    whitelist = switch["whitelist"]
    facts = [
        *(f"{name} {mode}" for name, mode in switch["interfaces"].items()),
        f"whitelist {whitelist['entries']:,} of {whitelist['capacity']:,}",
        f"{switch['stations']:,} stations",
        f"lists {switch['lists']}",
    ]
    return f"Switch {switch['name']}: {', '.join(facts if switch['connected'] else ['down'])}"
