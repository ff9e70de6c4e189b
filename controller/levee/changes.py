"""What a config would change in the running controller."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from levee.control_client import NotRunningError, converse
from levee.errors import LeveeError
from levee.state_dir import StateDir
from levee.switch.deployment import Deployment
from levee.text import printable

Change = dict[str, Any]
"""The path of a `key`, and its `old` and `new` value, where None means absent or off."""

_PATIENCE_SECONDS = 3
_MOST_SHOWN = 8
_TITLES = ("name", "url", "file", "address", "mac", "port")


def summary(deployed: Deployment) -> dict[str, Any]:
    """Plain JSON, in which two deployments can be compared."""
    switches = [
        repr((site.endpoint, site.pipeline.config.cookie.cookie)) for site in deployed.sites
    ]
    return {"config": deployed.config.model_dump(mode="json"), "switches": switches}


def obstacle(old: Mapping[str, Any], new: Mapping[str, Any]) -> str | None:
    """Why a reload cannot lead from one summary to the other."""
    if old["config"]["state_dir"] != new["config"]["state_dir"]:
        return "state_dir: cannot change by a reload"
    if old["switches"] != new["switches"]:
        return "switch: address, TLS files and pipeline cannot change by a reload"
    return None


@dataclass(frozen=True)
class Preview:
    changes: list[Change] | None
    """None if there is nothing to compare with."""
    remark: str | None

    def as_json(self) -> dict[str, Any]:
        return {"changes": self.changes, "needs_restart": self._needs_restart}

    def lines(self) -> list[str]:
        if self.changes is None:
            return [str(self.remark)]
        lines = [f"  {printable(_show(change))}" for change in self.changes]
        if self._needs_restart:
            return [f"{self.remark}; a new `levee run` would apply this file", *lines]
        return ["a reload would change:", *lines] if lines else ["a reload would change nothing"]

    @property
    def _needs_restart(self) -> bool:
        return self.changes is not None and self.remark is not None


def preview(deployed: Deployment, running: StateDir) -> Preview:
    try:
        old = converse(running, {"command": "deployment"}, patience=_PATIENCE_SECONDS)
    except NotRunningError:
        names = ", ".join(service.name for service in deployed.config.service) or "no service"
        return Preview(None, f"no controller runs; `levee run` would protect {names}")
    except LeveeError as error:
        return Preview(None, f"cannot compare it with what runs: {error}")
    new = summary(deployed)
    return Preview(list(between(old["config"], new["config"])), obstacle(old, new))


def between(old: Any, new: Any, key: tuple[str, ...] = ()) -> Iterator[Change]:
    if _are_tables(old) and _are_tables(new):
        old, new = _by_title(old), _by_title(new)
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            yield from between(old.get(name), new.get(name), (*key, name))
    elif old != new:
        yield {"key": list(key), "old": old, "new": new}


def _are_tables(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(each, dict) for each in value)


def _by_title(tables: list[dict[str, Any]]) -> dict[str, Any]:
    """So that their order does not count."""
    titled: dict[str, Any] = {}
    for table in tables:
        title = next(str(table[key]) for key in _TITLES if table.get(key))
        while title in titled:
            title += "'"
        titled[title] = table
    return titled


def _show(change: Change) -> str:
    key, old, new = " ".join(change["key"]), change["old"], change["new"]
    if isinstance(old, list) and isinstance(new, list):
        added, removed = _lacking(old, new), _lacking(new, old)
        if added or removed:
            parts = (("add", added), ("remove", removed))
            return f"{key}: " + "; ".join(
                f"{verb} {_some(items)}" for verb, items in parts if items
            )
    if isinstance(old, dict) or isinstance(new, dict):
        return f"{key}: {'replaced' if old and new else 'removed' if old else 'added'}"
    return f"{key}: {_value(old)} -> {_value(new)}"


def _lacking(held: list[Any], wanted: list[Any]) -> list[Any]:
    known = set(held)
    return [each for each in wanted if each not in known]


def _some(items: list[Any]) -> str:
    more = len(items) - _MOST_SHOWN
    return ", ".join(map(str, items[:_MOST_SHOWN])) + (f" and {more:,} more" if more > 0 else "")


def _value(value: Any) -> str:
    return "unset" if value is None else json.dumps(value, ensure_ascii=False)
