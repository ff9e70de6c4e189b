"""Compiles the P4 core for BMv2 and XDP. Run it from a checkout, after any change to the P4."""

import hashlib
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

CHECKOUT = Path(__file__).resolve().parents[3]
TARGETS = ("bmv2", "xdp")
PIPELINE, P4INFO, STAMP = "levee.json", "levee.p4info.txtpb", "sources.sha256"


def committed(target: str) -> Path:
    return CHECKOUT / "targets" / target / f"levee_{target}" / "pipeline"


def sources_hash() -> str:
    sources = [*CHECKOUT.glob("p4src/*.p4")]
    sources += [path for name in TARGETS for path in CHECKOUT.glob(f"targets/{name}/*.p4")]
    digest = hashlib.sha256()
    for path in sorted(sources):
        digest.update(f"{path.relative_to(CHECKOUT)}\0".encode() + path.read_bytes())
    return digest.hexdigest()


def _without_source(node: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in node.items() if key not in ("source_info", "program")}


def compile_p4(source: Path, into: Path) -> None:
    """Writes the pipeline and its P4Info, with no trace of the files that they came from."""
    into.mkdir(parents=True, exist_ok=True)
    outputs: list[str | Path] = ["-o", into / PIPELINE, "--p4runtime-files", into / P4INFO]
    subprocess.run(["p4c-bm2-ss", *outputs, source.name], cwd=source.parent, check=True)
    pipeline = json.loads((into / PIPELINE).read_text(), object_hook=_without_source)
    (into / PIPELINE).write_text(json.dumps(pipeline, separators=(",", ":")) + "\n")


def build(target: str, into: Path) -> None:
    stamp = sources_hash()
    compile_p4(CHECKOUT / "targets" / target / "levee.p4", into)
    (into / STAMP).write_text(stamp + "\n")


def main() -> None:
    try:
        with ThreadPoolExecutor() as pool:
            list(pool.map(build, TARGETS, map(committed, TARGETS)))
    except FileNotFoundError:
        sys.exit("p4c-bm2-ss is not on PATH. Install p4c from the P4 project's packages.")
    except subprocess.CalledProcessError:
        sys.exit("p4c refused the program; the committed pipelines are unchanged.")


if __name__ == "__main__":
    main()
