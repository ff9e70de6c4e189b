"""Loads a config file. Each fault is worded as the file, the key and the fix."""

import difflib
import re
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from levee import config
from levee.errors import LeveeError
from levee.state_dir import read_toml

_EXAMPLES = {
    "switch": 'a [switch] table with outside = "wan0" and inside = "lan0"',
    "name": 'name = "web"',
    "address": 'address = "192.0.2.10"',
    "ports": "ports = [80, 443]",
    "outside": 'outside = "wan0"',
    "inside": 'inside = "lan0"',
    "mac": 'mac = "02:00:00:00:00:01"',
    "port": 'port = "lan0"',
}
_REMOTE_EXAMPLES = _EXAMPLES | {
    "target": 'target = "bmv2"',
    "outside": "outside = 1",
    "inside": "inside = 2",
    "port": "port = 2",
}
_FIXES = {
    "string_type": "write it as text in quotes",
    "path_type": "write a path in quotes",
    "int_type": "write a whole number without quotes",
    "bool_type": "write true or false, without quotes",
    "too_short": "list at least one",
    "model_type": "write it as a table, under a [header] line of its own",
}


def load(file: Path) -> config.Config:
    document = read_toml(file)
    switches = document.get("switch")
    if isinstance(switches, list) and len(switches) == 1:
        switches = document["switch"] = switches[0]
    remote = isinstance(switches, list) or (
        isinstance(switches, dict) and not switches.keys().isdisjoint(("address", "target"))
    )
    model = config.RemoteConfig if remote else config.BuiltInConfig
    try:
        return model.model_validate(document, context={"file": file})
    except ValidationError as error:
        faults = [_word(fault, remote) for fault in error.errors()]
        raise LeveeError("\n".join(f"{file}: {fault}" for fault in faults)) from None


def _word(fault: ErrorDetails, remote: bool) -> str:
    names = [part for part in fault["loc"] if isinstance(part, str)]
    match fault["type"]:
        case "value_error":
            problem = str(fault["ctx"]["error"])
        case "missing":
            examples = _REMOTE_EXAMPLES if remote and names[0] == "switch" else _EXAMPLES
            in_switch = names == ["switch", "address"]
            problem = "is missing; add " + (
                'address = "127.0.0.1:9559"' if in_switch else examples[names[-1]]
            )
        case "extra_forbidden":
            problem = f"unknown key; {_suggest_key(names, remote)}"
        case kind:
            fix = _FIXES.get(kind) or re.sub("^Input should be", "make it", fault["msg"])
            problem = f"{fault['input']!r} will not do; {fix}"
    return f"{_key(fault['loc'])}: {problem}" if names else problem


def _key(location: tuple[int | str, ...]) -> str:
    """Such as service[2].ports, counting tables from 1 as a reader does."""
    key = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in location)
    return re.sub(r"\[1\]$", "", key[1:]) if len(location) > 2 else key[1:]


def _suggest_key(names: list[str], remote: bool) -> str:
    tables: dict[str, Any] = {
        "service": config.Service,
        "switch": config.RemoteSwitch if remote else config.BuiltInSwitch,
        "station": config.Station,
        "rewrite": config.Rewrite,
    }
    known = list((tables[names[-2]] if len(names) > 1 else config.BuiltInConfig).model_fields)
    if names[-1] == "state_dir":
        return "move it to the top of the file, above the first [table]"
    if close := difflib.get_close_matches(names[-1].lower(), known, n=1):
        return f"did you mean {close[0]}?"
    return f"remove it, or use one of {', '.join(known)}"
