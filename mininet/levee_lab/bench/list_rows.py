"""Rows for importing, refreshing and showing a million prefixes."""

import json
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from levee.addresses import packing
from levee_lab.bench import addresses, kernel
from levee_lab.bench.addresses import MANY_PREFIXES
from levee_lab.bench.results import Result, WrongOutcomeError, at_most, expect, number
from levee_lab.bench.sites import WEB, Site, Sites
from levee_lab.bench.timers import timed
from levee_lab.host import Process

_CHANGED = MANY_PREFIXES // 100
_TOO_MANY = 1_100_000
_PROBE_SECONDS = 1
_PATIENCE_SECONDS = 120


def importing(sites: Sites) -> Iterator[Result]:
    with sites.apart() as own:
        site, file = own.levee([WEB], 0), own.folder() / "list.txt"
        packed = addresses.block_list(_TOO_MANY).packed()
        _write(file, packed)
        began = time.monotonic()
        refused = site.command("import", str(file), "--keep-local")
        seconds = time.monotonic() - began
        expect((refused.returncode, "this list has more" in refused.stderr), (1, True))
        expect(site.status()["lists"]["blocked"], 0)
        yield Result(f"Refusing {_TOO_MANY:,} prefixes", [seconds], "s")

        _write(file, packed[:MANY_PREFIXES])
        began, answers = time.monotonic(), []
        with site.spawn("import", str(file), "--keep-local", "--json") as command:
            while not _has_ended(command):
                answers.append(timed(site, "blocked", "block", "198.18.0.1"))
            seconds = time.monotonic() - began
            expect(json.loads(command.communicate()[0] or "{}").get("written"), MANY_PREFIXES)
        peak = kernel.proc_number(Path(f"/proc/{site.process.pid}/status"), "VmHWM") / 1000
        detail = f"controller's peak memory {peak:.0f} MB"
        yield Result(f"Importing {MANY_PREFIXES:,} prefixes", [seconds], "s", at_most(30), detail)
        detail = f"worst {number(max(answers))} s"
        yield Result("levee block, during that import", answers, "s", at_most(0.3), detail)

        one = packing.show(packed[0])
        yield Result("levee list, after it", [timed(site, "and more", "list")], "s", at_most(0.3))
        yield Result("levee list ADDRESS", [timed(site, one, "list", one)], "s", at_most(0.3))
        seconds = timed(site, "", "export", str(file))
        expect(file.read_text().count(",0,,,\n"), MANY_PREFIXES + 1)
        yield Result("levee export, with every count", [seconds], "s")


def refreshing(sites: Sites) -> Iterator[Result]:
    with sites.apart() as own:
        site, file = own.levee([WEB], 0), own.folder() / "list.txt"
        packed = addresses.block_list(_TOO_MANY).packed()
        _write(file, packed[:MANY_PREFIXES])
        feed = f"\n[[feed]]\nfile = {json.dumps(str(file))}\nkeep_local = true\n"
        site.config.write_text(site.config.read_text() + feed)
        timed(site, "", "reload")
        _wait_for_feed(site, None)
        loaded = _feed(site)["loaded"]
        _write(file, packed[_CHANGED : MANY_PREFIXES + _CHANGED])
        began = time.monotonic()
        _wait_for_feed(site, loaded)
        seconds = time.monotonic() - began
        expect(f"{_CHANGED:,} added, {_CHANGED:,} removed" in site.log.read_text(), True)
        name = f"Refreshing {MANY_PREFIXES:,} prefixes, {_CHANGED:,} of them new"
        yield Result(name, [seconds], "s")


def _write(file: Path, packed: Sequence[bytes]) -> None:
    file.write_text("".join(f"{packing.show(prefix)}\n" for prefix in packed))


def _has_ended(command: Process) -> bool:
    with suppress(subprocess.TimeoutExpired):
        command.wait(_PROBE_SECONDS)
    return command.returncode is not None


def _feed(site: Site) -> Any:
    return site.status().get("feeds", {}).get("list.txt", {})


def _wait_for_feed(site: Site, loaded: str | None) -> None:
    """Until it was loaded at another time than this."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while (feed := _feed(site)).get("loaded") == loaded:
        if feed.get("error") or time.monotonic() > deadline:
            raise WrongOutcomeError(f"the feed did not load: {feed}")
        time.sleep(_PROBE_SECONDS / 4)
