"""Compiles the P4 core for BMv2 and XDP. Run it from a checkout, after any change to the P4."""

import hashlib
import json
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

CHECKOUT = Path(__file__).resolve().parents[3]
TARGETS = ("bmv2", "xdp")
HARDWARE = "hardware"  # Tofino's pipeline, on BMv2.
NAMES = (*TARGETS, HARDWARE)
PIPELINE, P4INFO, STAMP = "levee.json", "levee.p4info.txtpb", "sources.sha256"


def committed(name: str) -> Path:
    if name == HARDWARE:
        return CHECKOUT / "targets/bmv2/levee_bmv2/hardware"
    return CHECKOUT / "targets" / name / f"levee_{name}" / "pipeline"


def source(name: str) -> Path:
    return CHECKOUT / "targets" / ("bmv2/hardware" if name == HARDWARE else name) / "levee.p4"


def _included(path: Path) -> set[Path]:
    names = re.findall(r'^#include "(.+)"', path.read_text(), re.MULTILINE)
    return {path}.union(*(_included((path.parent / name).resolve()) for name in names))


def sources_hash(*programs: Path) -> str:
    """Of these programs and all that they include; by default, of the software core's."""
    digest = hashlib.sha256()
    for path in sorted(set().union(*map(_included, programs or map(source, TARGETS)))):
        digest.update(f"{path.relative_to(CHECKOUT)}\0".encode() + path.read_bytes())
    return digest.hexdigest()


def stamp_of(name: str) -> str:
    return sources_hash(source(name)) if name == HARDWARE else sources_hash()


def _without_source(node: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in node.items() if key not in ("source_info", "program")}


def compile_p4(program: Path, into: Path) -> None:
    """Writes the pipeline and its P4Info, with no trace of the files that they came from."""
    into.mkdir(parents=True, exist_ok=True)
    outputs: list[str | Path] = ["-o", into / PIPELINE, "--p4runtime-files", into / P4INFO]
    subprocess.run(["p4c-bm2-ss", *outputs, program.name], cwd=program.parent, check=True)
    pipeline = json.loads((into / PIPELINE).read_text(), object_hook=_without_source)
    (into / PIPELINE).write_text(json.dumps(pipeline, separators=(",", ":")) + "\n")


def build(name: str, into: Path) -> None:
    stamp = stamp_of(name)
    compile_p4(source(name), into)
    (into / STAMP).write_text(stamp + "\n")


def main() -> None:
    names = sys.argv[1:] or NAMES
    if not set(names) <= set(NAMES):
        sys.exit(f"name any of {', '.join(NAMES)}, or none for all")
    if not shutil.which("p4c-bm2-ss"):
        sys.exit("p4c-bm2-ss is not on PATH. Install p4c from the P4 project's packages.")
    try:
        with ThreadPoolExecutor() as pool:
            list(pool.map(build, names, map(committed, names)))
    except FileNotFoundError as error:
        sys.exit(f"{error.filename} is included, but missing.")
    except subprocess.CalledProcessError:
        sys.exit("p4c refused the program; the committed pipelines are unchanged.")


if __name__ == "__main__":
    main()
