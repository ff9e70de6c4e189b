"""`levee why`: what the lists and the defences hold against an address."""

import json
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from typing import Any

from levee.addresses import packing, prefixes
from levee.control_client import converse
from levee.errors import LeveeError
from levee.sanctions import record
from levee.sanctions.record import BAN, Record
from levee.state_dir import StateDir
from levee.store.ledger import Ledger, Ruling
from levee.text import moment, printable

_PATIENCE_SECONDS = 1
_MOST_SHOWN = 12
_UNLISTED: dict[str, Any] = {"verdict": "none"} | dict.fromkeys(
    ("prefix", "reason", "source", "created", "expires", "service", "defence", "evidence")
)


@contextmanager
def reading(state: StateDir) -> Iterator[Ledger | None]:
    """The ledger, if there is one yet."""
    try:
        state.ledger.stat()
    except FileNotFoundError:
        yield None
        return
    except OSError as error:
        raise LeveeError(f"{state.ledger}: {error.strerror}; use sudo") from None
    with closing(Ledger(state.ledger)) as ledger:
        yield ledger


def rulings(state: StateDir, targets: Sequence[prefixes.Prefix]) -> list[list[Ruling]]:
    with reading(state) as ledger:
        return [ledger.rulings(target, time.time()) if ledger else [] for target in targets]


def why(state: StateDir, typed: str) -> dict[str, Any]:
    try:
        target = prefixes.parse(typed)
    except ValueError as error:
        raise LeveeError(str(error)) from None
    actions = [describe(each) for each in _records(state, target)]
    bans = [
        {key: action[key] for key in _UNLISTED if key in action} | {"verdict": "blocked"}
        for action in actions
        if action["action"] == BAN and action["state"] == "enforced"
    ]
    deciding, *overruled = [*map(_describe_ruling, rulings(state, [target])[0]), *bans] or [{}]
    return {
        "address": prefixes.show(target),
        **_UNLISTED,
        **deciding,
        "overruled": overruled,
        "automatic": actions,
    }


def _records(state: StateDir, target: prefixes.Prefix) -> list[Record]:
    """Those in force first, the address's own before those on all sources, then the newest."""
    packed = [b"", *packing.enclosing(prefixes.pack(target))]
    found = unsaved(state, packed)
    with reading(state) as ledger:
        if ledger:
            found = ledger.use(lambda db: record.about(db, packed)) + found
    now = time.time()
    latest = {(each.key, each.defence): each.at(now) for each in found}
    return sorted(latest.values(), key=lambda r: (r.state != "enforced", not r.prefix, -r.created))


def unsaved(state: StateDir, packed: Sequence[bytes] = ()) -> list[Record]:
    """What has not reached the disk yet. Ask before reading the ledger, or it may slip between."""
    with suppress(LeveeError):
        request = {"command": "unsaved", "prefixes": [each.hex() for each in packed]}
        rows = converse(state, request, patience=_PATIENCE_SECONDS)
        return [Record(bytes.fromhex(prefix), *rest) for prefix, *rest in rows]
    return []


def describe(action: Record) -> dict[str, Any]:
    is_ban = action.kind == BAN
    return {
        "action": BAN if is_ban else "limit",
        "state": action.state,
        "prefix": packing.show(action.prefix) if action.prefix else None,
        "service": action.service,
        "defence": action.defence,
        "source": action.defence,
        "kind": None if is_ban else action.kind,
        "port": action.port or None,
        "rate": None if is_ban else action.rate,
        "reason": action.reason,
        "evidence": json.loads(action.evidence),
        "created": moment(action.created),
        "expires": moment(action.expires),
        "ended": action.ended and moment(action.ended),
        "outcome": action.outcome or None,
    }


def _describe_ruling(ruling: Ruling) -> dict[str, Any]:
    grounds = ruling.grounds
    return {
        "verdict": ruling.verdict,
        "prefix": prefixes.show(ruling.prefix),
        "reason": grounds.reason,
        "source": grounds.source,
        "created": moment(grounds.created),
        "expires": grounds.expires and moment(grounds.expires),
    }


def show(answer: dict[str, Any]) -> str:
    address, actions = answer["address"], answer["automatic"]
    if answer["verdict"] == "none":
        lines = [f"{address} is on no list"]
    elif answer["defence"]:
        lines = [f"{address} is blocked from {answer['service']}"]
    else:
        lines = [f"{address} is {answer['verdict']} by {answer['prefix']}"]
        lines += _facts(
            reason=answer["reason"] or "none given",
            source=answer["source"],
            since=answer["created"],
            expires=answer["expires"] or "never",
        )
    lines += (
        f"  also {other['verdict']} by {other['prefix']} ({other['source']})"
        for other in answer["overruled"]
        if "defence" not in other
    )
    for action in actions[:_MOST_SHOWN]:
        lines += _show_action(action)
    if len(actions) > _MOST_SHOWN:
        lines.append(f"and {len(actions) - _MOST_SHOWN:,} more, which --json shows")
    return "\n".join(map(printable, lines))


def name_limit(action: dict[str, Any]) -> str:
    port = f" from port {action['port']}" if action["port"] else ""
    return f"{action['kind']}{port} to {action['rate']:,} packets a second"


def _show_action(action: dict[str, Any]) -> list[str]:
    what = f"{action['action']} on {action['prefix'] or 'all sources'} for {action['service']}"
    in_force = action["state"] == "enforced"
    return [
        f"{what}, by {action['defence']}: {'in force' if in_force else action['state']}",
        *_facts(
            limit=action["kind"] and name_limit(action),
            reason=action["reason"],
            since=action["created"],
            expires=in_force and action["expires"],
            ended=action["state"] in ("lifted", "lapsed") and action["ended"],
            because=action["outcome"],
        ),
        *(f"    {name}: {value}" for name, value in action["evidence"].items()),
    ]


def _facts(**facts: object) -> list[str]:
    return [f"  {label:8}{value}" for label, value in facts.items() if value]
