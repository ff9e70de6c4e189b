"""The lists' commands and feeds, on a published list's usual size and on ten times that.

FireHOL's first level has some 7,000 entries. The rows `import` and `refresh` go on to a million.
"""

import json
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

from levee.addresses import packing
from levee_lab.bench import addresses
from levee_lab.bench.results import Result, expect
from levee_lab.bench.scale.growth import Costs, growth_of_each
from levee_lab.bench.sites import WEB, Site, Sites
from levee_lab.bench.timers import timed

_USUAL = 7_000
_STRANGER = "198.18.0.1"

_FORMATS: dict[str, tuple[str, Callable[[str], str]]] = {
    "lines with remarks": ("; a list\n", lambda prefix: f"{prefix} ; SBL{len(prefix)}"),
    "CSV": ("Seen,IP address,Note\n", lambda prefix: f'2030-01-31,{prefix},"scans, often"'),
    "JSON lines": ("", lambda prefix: json.dumps({"cidr": prefix, "sblid": "SBL1"})),
    "ipset": ("create bad hash:net\n", lambda prefix: f"add bad {prefix}"),
    "plain lines": ("", str),
}


def run(sites: Sites) -> Iterator[Result]:
    with sites.apart() as own:
        site, folder = own.levee([WEB], 0), own.folder()
        yield from growth_of_each("prefixes", _USUAL, partial(_measure, site, folder))


def _measure(site: Site, folder: Path, size: int) -> Costs:
    listed = list(map(packing.show, addresses.block_list(size).packed()))
    file, exported = folder / "list.txt", str(folder / "export.csv")
    load, added = ("import", str(file), "--keep-local"), f"{size:,} added"
    for count, (name, (head, line)) in enumerate(_FORMATS.items()):
        if count:
            removing = timed(site, f"{size:,} removed", "import", "--remove", str(file))
            yield "import --remove", removing
        _write(file, [head, *map(line, listed)])
        yield f"import, {name}", timed(site, added, *load)

    yield "block", timed(site, "blocked", "block", _STRANGER)
    yield "allow", timed(site, "allowed", "allow", _STRANGER)
    yield "why", timed(site, "also blocked", "why", _STRANGER)
    yield "disallow", timed(site, "no longer", "disallow", _STRANGER)
    yield "unblock", timed(site, "no longer", "unblock", _STRANGER)
    yield "list", timed(site, "and more", "list")
    yield "list ADDRESS", timed(site, listed[0], "list", listed[0])
    yield "list --busiest", timed(site, "and more", "list", "--busiest")
    yield "sources", timed(site, f"{size:,}", "sources")
    yield "export --json", timed(site, listed[-1], "export", "--json")
    yield "export", timed(site, "", "export", exported)
    again = "import", exported, "--keep-local", "--name", file.name
    yield "import of that export", timed(site, f"has {size:,} prefixes: 0 added", *again)

    # The feed lists the same, so that only the changed hundredth reaches the switch.
    config, changed = site.config.read_text(), size // 100
    site.config.write_text(f"{config}\n[[feed]]\nfile = {json.dumps(str(file))}\nkeep_local = true")
    timed(site, "", "reload")
    timed(site, f"has {size:,}", "refresh")
    timed(site, f"{size:,} removed", "import", "--remove", file.name)
    _write(file, listed[changed:])
    yield "a feed's refresh", _until_blocked(site, size - changed)
    site.config.write_text(config)
    yield "a dropped feed's removal", timed(site, "", "reload") + _until_blocked(site, 0)


def _write(file: Path, lines: Sequence[str]) -> None:
    file.write_text("\n".join(lines) + "\n")


def _until_blocked(site: Site, count: int) -> float:
    began = time.monotonic()
    while (blocked := site.status()["lists"]["blocked"]) != count and time.monotonic() < began + 30:
        time.sleep(0.05)
    expect(blocked, count)
    return time.monotonic() - began
