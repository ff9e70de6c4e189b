"""What `levee import` does and says."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from levee.control_client import ask, converse
from levee.errors import LeveeError
from levee.feeds import draft, reading
from levee.feeds.aside import Aside
from levee.feeds.harvest import Rules
from levee.lists import verdicts
from levee.state_dir import StateDir
from levee.store import sources
from levee.store.ledger import IMPORT, RECOVERED
from levee.text import printable

_READING_SHARE = 0.15


@dataclass(frozen=True)
class Options:
    name: str | None
    verdict: str
    reason: str
    seconds: float | None
    keep_local: bool
    strict: bool


def run(state: StateDir, file: str, options: Options) -> dict[str, Any]:
    bounds = ask(state, "bounds")
    aside = None if options.keep_local else Aside(map(bytes.fromhex, bounds["own"]))
    expires = options.seconds and time.time() + options.seconds
    rules = Rules(bounds["capacity"], aside, options.verdict, True, options.reason, expires)
    data = _contents(file)
    with _progress_bar() as advance, draft.place(state) as path:
        try:
            harvest = reading.read(data, rules, lambda done: advance(_READING_SHARE * done))
        except LeveeError as error:
            raise LeveeError(f"{file}: {error}") from None
        faults = harvest.complaints
        if harvest.cut_off:
            faults.append(f"it seems cut off: {harvest.cut_off}")
        if options.strict and faults:
            raise LeveeError("\n".join([f"{file}: nothing changed, because of --strict", *faults]))
        draft.write(path, harvest)
        details = {"entries": harvest.size, "notes": harvest.notes, "faults": faults}
        request = {"command": "import", "draft": path.name, "details": details}
        outcome: dict[str, Any] = converse(
            state,
            request | {"name": options.name, "origin": _origin(file), "cut_off": harvest.cut_off},
            lambda done: advance(_READING_SHARE + (1 - _READING_SHARE) * float(done)),
        )
    return outcome | details | {"unreadable": harvest.unreadable}


def show(outcome: dict[str, Any]) -> str:
    lines = [
        f"{outcome['source']} has {outcome['entries']:,} prefixes: "
        f"{outcome['added']:,} added, {outcome['removed']:,} removed",
        *(f"  {note}" for note in outcome["notes"]),
    ]
    if any(" set aside" in note for note in outcome["notes"]):
        lines.append("  --keep-local blocks what was set aside")
    if outcome["unreadable"]:
        lines.append(f"  lines that were left out as unreadable: {outcome['unreadable']:,}")
    return "\n".join(lines)


def remove(state: StateDir, typed: str) -> dict[str, Any]:
    """By the import's name or its file."""
    with verdicts.reading(state) as ledger:
        known = ledger.use(sources.every) if ledger else {}
    imports = [source for name, source in known.items() if name.startswith(IMPORT)]
    names = [each.name for each in imports if each.name in (typed, IMPORT + typed)]
    by_file = [each.name for each in imports if each.origin and each.origin == _origin(typed)]
    name = next(iter(by_file + names), RECOVERED if typed == RECOVERED else None)
    if name is None:
        raise LeveeError(
            f"no import is named {typed!r}; `levee sources` lists them. "
            "A feed goes when it leaves the config"
        )
    with _progress_bar() as advance:
        request = {"command": "forget", "source": name}
        outcome: dict[str, Any] = converse(state, request, lambda done: advance(float(done)))
    return outcome | {"entries": 0, "notes": [], "faults": [], "unreadable": 0}


def _origin(file: str) -> str:
    """Empty for a pipe, since nothing says that the next one brings the same list."""
    path = Path(file).absolute()
    is_pipe = file == "-" or path.is_relative_to("/dev/fd") or path == Path("/dev/stdin")
    if is_pipe or (path.exists() and not path.is_file()):
        return ""
    return printable(str(path.parent.resolve() / path.name))


def _contents(file: str) -> bytes:
    try:
        with sys.stdin.buffer if file == "-" else Path(file).open("rb") as stream:
            return stream.read(reading.LARGEST + 1)
    except OSError as error:
        fix = "; a [[feed]] in the config follows a URL" if "://" in file else ""
        raise LeveeError(f"{file}: {error.strerror}{fix}") from None


@contextmanager
def _progress_bar() -> Iterator[Callable[[float], None]]:
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Importing", total=1)
        yield lambda done: bar.update(task, completed=done)
