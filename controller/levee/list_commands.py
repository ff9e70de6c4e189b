"""What `block`, `allow`, `unblock`, `disallow` and `why` do and say."""

import time
from collections.abc import Sequence
from contextlib import closing
from typing import Any

from levee import durations, prefixes
from levee.control_client import ask
from levee.errors import LeveeError
from levee.ledger import Ledger, Ruling
from levee.state_dir import StateDir
from levee.text import is_one_line

_LONGEST_REASON = 200
# Looking up what else covers a prefix is for people; a script that lists thousands wants speed.
_MOST_EXPLAINED = 100


def add(state: StateDir, verdict: str, typed: Sequence[str], lasts: str | None, reason: str) -> str:
    targets = _parse(typed)
    try:
        seconds = None if lasts is None else durations.parse(lasts)
    except ValueError as error:
        raise LeveeError(f"--for: {error}") from None
    if len(reason) > _LONGEST_REASON or not is_one_line(reason):
        raise LeveeError(
            f"--reason: use one line of at most {_LONGEST_REASON} printable characters"
        )
    ask(state, "add", verdict=verdict, prefixes=_packed(targets), seconds=seconds, reason=reason)
    lines = [f"{verdict} {_name(targets)}" + (f" for {lasts}" if lasts else "")]
    for target, ruling in _deciding(state, targets):
        if ruling.verdict != verdict:
            lines.append(
                f"{prefixes.show(target)} still passes, because allow wins; "
                f"`levee disallow {prefixes.show(ruling.prefix)}` ends that"
            )
    return "\n".join(lines)


def remove(state: StateDir, verdict: str, typed: Sequence[str]) -> str:
    """Fails if a wider entry keeps the verdict as it was, since the command then did not work."""
    targets = _parse(typed)
    removed = ask(state, "remove", verdict=verdict, prefixes=_packed(targets))
    if remaining := [
        f"{prefixes.show(target)} is still {verdict} by {prefixes.show(ruling.prefix)}; remove that"
        + (f", or run `levee allow {prefixes.show(target)}`" if verdict == "blocked" else "")
        for target, ruling in _deciding(state, targets)
        if ruling.verdict == verdict
    ]:
        raise LeveeError("\n".join(remaining))
    if removed == len(targets):
        return f"no longer {verdict}: {_name(targets)}"
    if removed == 0:
        return f"no {verdict} entry is exactly {_name(targets)}; nothing changed"
    return f"no longer {verdict}: {removed:,} of {_name(targets)}; the others were not listed"


def why(state: StateDir, typed: str) -> dict[str, Any]:
    target, *others = _parse([typed])
    if others:
        raise LeveeError("ask about one address at a time")
    deciding, *overruled = [*map(_describe, _rulings(state, [target])[0])] or [_UNLISTED]
    return {"address": prefixes.show(target), **deciding, "overruled": overruled}


def show_why(answer: dict[str, Any]) -> str:
    if answer["verdict"] == "none":
        return f"{answer['address']} is on no list"
    lines = [f"{answer['address']} is {answer['verdict']} by {answer['prefix']}"]
    lines += (
        f"  {label:8}{value}"
        for label, value in (
            ("reason", answer["reason"] or "none given"),
            ("source", answer["source"]),
            ("since", answer["created"]),
            ("expires", answer["expires"] or "never"),
        )
    )
    lines += (f"  also {other['verdict']} by {other['prefix']}" for other in answer["overruled"])
    return "\n".join(lines)


_UNLISTED: dict[str, Any] = {"verdict": "none"} | dict.fromkeys(
    ("prefix", "reason", "source", "created", "expires")
)


def _describe(ruling: Ruling) -> dict[str, Any]:
    grounds = ruling.grounds
    return {
        "verdict": ruling.verdict,
        "prefix": prefixes.show(ruling.prefix),
        "reason": grounds.reason,
        "source": grounds.source,
        "created": _moment(grounds.created),
        "expires": grounds.expires and _moment(grounds.expires),
    }


def _moment(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def _rulings(state: StateDir, targets: Sequence[prefixes.Prefix]) -> list[list[Ruling]]:
    try:
        state.ledger.stat()
    except FileNotFoundError:
        return [[] for _ in targets]
    except OSError as error:
        raise LeveeError(f"{state.ledger}: {error.strerror}; use sudo") from None
    with closing(Ledger(state.ledger)) as ledger:
        return [ledger.rulings(target, time.time()) for target in targets]


def _deciding(
    state: StateDir, targets: Sequence[prefixes.Prefix]
) -> list[tuple[prefixes.Prefix, Ruling]]:
    some = targets[:_MOST_EXPLAINED]
    return [(t, found[0]) for t, found in zip(some, _rulings(state, some), strict=True) if found]


def _parse(typed: Sequence[str]) -> list[prefixes.Prefix]:
    words = [word for each in typed for word in each.replace(",", " ").split()] or [""]
    try:
        return list(dict.fromkeys(map(prefixes.parse, words)))
    except ValueError as error:
        raise LeveeError(str(error)) from None


def _packed(targets: Sequence[prefixes.Prefix]) -> list[str]:
    return [prefixes.pack(target).hex() for target in targets]


def _name(targets: Sequence[prefixes.Prefix]) -> str:
    return (
        ", ".join(map(prefixes.show, targets))
        if len(targets) <= 3
        else f"{len(targets):,} prefixes"
    )
