"""Draws one screen of `levee top`, to fit the terminal. Pure."""

from collections.abc import Iterable, Sequence
from typing import Any

from rich.cells import cell_len
from rich.text import Text

from levee.lists.verdicts import name_limit
from levee.status_text import headline
from levee.text import printable
from levee.watch.events import span

View = dict[str, Any]
Row = tuple[Sequence[str], str]
"""Cells, and their style."""

_VERDICTS = ("passed", "challenged", "reset", "dropped")
_WIDEST_NAME = 20
_WIDEST_SOURCE = 26
_TABLES_WIDTH = 31
_WIDE = 96
_DEEDS = {"enforced": "{}", "observed": "would {}", "refused": "no {}"}


def draw(view: View, caption: str, width: int, height: int) -> Text:
    """Text is never read as markup, and what does not fit is counted, not wrapped."""
    head = _head(view, caption)
    room = max(3, height - len(head) - 3)
    services, events = _services(view, width), _events(view["events"])
    middle = max(1 + len(view["talkers"]), 1 + len(view["tables"]))
    decisions = _decisions(view["decisions"])
    shares = _share(room, [len(services), len(events), middle, len(decisions)])
    lines = [
        *head,
        Text(),
        *_cut(services, shares[0]),
        *_cut(events, shares[1]),
        Text(),
        *_beside(
            _talkers(view["talkers"])[: shares[2]], _tables(view["tables"])[: shares[2]], width
        ),
        Text(),
        *decisions[: shares[3]],
    ]
    for line in lines:
        line.truncate(width, overflow="ellipsis")
    return Text("\n", no_wrap=True, end="").join(lines[:height])


def _share(room: int, wishes: Sequence[int]) -> list[int]:
    """Deals the lines out in turn."""
    shares = [0] * len(wishes)
    for level in range(max(wishes)):
        for place, wish in enumerate(wishes):
            if wish > level and sum(shares) < room:
                shares[place] += 1
    return shares


def _cut(lines: list[Text], room: int) -> list[Text]:
    if len(lines) <= room or room < 2:
        return lines[:room]
    return [*lines[: room - 1], Text(f"and {len(lines) - room + 1:,} more", "dim")]


def _head(view: View, caption: str) -> list[Text]:
    lines = [Text.assemble(("Levee  ", "bold"), headline(view), f"  {caption}")]
    notes = [*((n, "red") for n in view["problems"]), *((n, "yellow") for n in view["warnings"])]
    return lines + _cut([Text(printable(note), style) for note, style in notes], 3)


def _services(view: View, width: int) -> list[Text]:
    """Those under attack come first, and then the busiest."""

    def rank(service: View) -> tuple[bool, int]:
        return not service["attacks"], -sum((service["verdicts"] or {}).values())

    rows: list[Row] = [
        (
            (_short(each["name"], _WIDEST_NAME), each["mode"], _state(each), *_rates(each)),
            "bold red" if each["attacks"] else "",
        )
        for each in sorted(view["services"], key=rank)
    ]
    rows.append((("(other traffic)", "", "", *_rates(view["other_traffic"])), "dim"))
    headings = "Service", "Mode", "State", *(f"{v.title()}/s" for v in _VERDICTS), "Mostly"
    shown = len(headings) - (width < _WIDE)
    return _columns(headings[:shown], "<<<>>>><"[:shown], rows)


def _state(service: View) -> str:
    if service["attacks"]:
        return "exposed" if service["mode"] == "observe" else "defending"
    return "engaged" if service["engaged"] else "quiet"


def _rates(traffic: View) -> list[str]:
    """By verdict, and then the commonest outcome."""
    if traffic["verdicts"] is None:
        return ["-"] * len(_VERDICTS) + [""]
    outcomes = traffic["outcomes"]
    rates = (_figure(traffic["verdicts"].get(verdict, 0)) for verdict in _VERDICTS)
    return [*rates, max(outcomes, key=outcomes.get, default="")]


def _events(events: Iterable[View]) -> list[Text]:
    return [
        Text(
            f"{each['attack']} on {printable(each['service'])}, {span(each['seconds'])}, "
            f"peak {_figure(each['peak'])} {each['unit']}: {each['action']}",
            "yellow",
        )
        for each in events
    ]


def _talkers(talkers: Sequence[View]) -> list[Text]:
    if not talkers:
        return [
            Text("Top talkers", "bold"),
            Text("no listed or sanctioned source is sending", "dim"),
        ]
    rows = [
        ((_short(t["source"], _WIDEST_SOURCE), _figure(t["rate"]), t["fate"], t["service"]), "")
        for t in talkers
    ]
    return _columns(("Top talkers", "Packets/s", "Fate", "Service"), "<><<", rows)


def _tables(tables: dict[str, tuple[int, int]]) -> list[Text]:
    """The fullest first."""
    fills = [(name, held, held / size) for name, (held, size) in tables.items()]
    rows = [
        ((name, _figure(held), f"{fill:.0%}"), "bold red" if fill >= 0.9 else "")
        for name, held, fill in sorted(fills, key=lambda each: -each[2])
    ]
    return _columns(("Table", "Entries", "Full"), "<>>", rows)


def _decisions(decisions: Sequence[View]) -> list[Text]:
    if not decisions:
        return [Text("Recent decisions", "bold"), Text("no source was banned or limited", "dim")]
    rows: list[Row] = []
    for each in decisions:
        deed = _DEEDS.get(each["state"], "end {}").format(each["action"])
        why = each["outcome"] if each["state"] in ("lifted", "refused") else each["reason"]
        why += f" ({each['defence']}, {each['service']}"
        why += f"; {name_limit(each)})" if each["kind"] else ")"
        when = (each["ended"] or each["created"])[11:19]
        rows.append(((when, deed, _short(each["prefix"] or "all", _WIDEST_SOURCE), why), ""))
    return _columns(("UTC", "Decision", "Source", "Reason"), "<<<<", rows)


def _columns(headings: Sequence[str], sides: str, rows: Iterable[Row]) -> list[Text]:
    """Rich's Table costs ten times as much CPU, which a view that stays open cannot spend."""
    table = [([*map(printable, cells)], style) for cells, style in ((headings, "bold"), *rows)]
    widths = [max(cell_len(cells[n]) for cells, _ in table) for n in range(len(sides))]

    def pad(cell: str, side: str, width: int) -> str:
        gap = " " * (width - cell_len(cell))
        return cell + gap if side == "<" else gap + cell

    return [Text(" ".join(map(pad, cells, sides, widths)).rstrip(), s) for cells, s in table]


def _beside(left: Sequence[Text], right: Sequence[Text], width: int) -> list[Text]:
    edge = max(1, min(width - _TABLES_WIDTH, 2 * _TABLES_WIDTH))
    lines = []
    for place in range(max(len(left), len(right))):
        one, other = (side[place] if place < len(side) else Text() for side in (left, right))
        one.truncate(edge, overflow="ellipsis", pad=True)
        lines.append(Text.assemble(one, "  ", other))
    return lines


def _short(text: str, width: int) -> str:
    shown = Text(text)
    shown.truncate(width, overflow="ellipsis")
    return shown.plain


def _figure(number: int) -> str:
    return f"{number / 1e6:,.2f}M" if number >= 1e6 else f"{number:,}"
