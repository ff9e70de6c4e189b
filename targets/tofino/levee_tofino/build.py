"""Compiles and assembles one chip's program, and packs it for P4Runtime."""

import json
import re
import shutil
import subprocess
from pathlib import Path

from finsy.proto import p4i
from google.protobuf import text_format

from levee_tofino.chips import Chip
from levee_xdp.pipeline_build import P4INFO, STAMP, sources_hash

COMPILER, ASSEMBLER = "p4c-barefoot", "bfas"
DEVICE_CONFIG, LOG = "levee.bin", "build.log"
PIPE = "pipe"


class BuildError(Exception):
    """A tool is missing, or refused the program."""


def build(chip: Chip, into: Path) -> None:
    """Leaves the P4Info and its stamp, and the tools' own output."""
    for tool in (COMPILER, ASSEMBLER):
        if shutil.which(tool) is None:
            raise BuildError(f"{tool} is not on PATH; install p4c with its Tofino back end")
    into = into.resolve()
    into.mkdir(parents=True, exist_ok=True)
    # A failed build must not leave an older config beside a newer P4Info.
    for name in (DEVICE_CONFIG, STAMP, LOG):
        (into / name).unlink(missing_ok=True)
    stamp, pipe = sources_hash(chip.source), into / PIPE

    _run(
        into,
        COMPILER,
        *("--target", chip.name, "--arch", chip.architecture, *chip.options),
        "--table-placement-in-order",  # Left to itself, p4c needs more stages than there are.
        *(f"-D__TARGET_TOFINO__={chip.generation}", "-g", "-o", into),
        *("--p4runtime-files", into / P4INFO, "--p4runtime-force-std-externs", chip.source),
    )
    _run(into, ASSEMBLER, "--target", chip.name.title(), "-o", pipe, pipe / f"{chip.name}.bfa")

    (into / P4INFO).write_text(standard_p4info((into / P4INFO).read_text()))
    (into / STAMP).write_text(stamp + "\n")


def pack(chip: Chip, directory: Path) -> Path:
    """Writes the device config of a finished build, if it is fit to be pushed."""
    pipe = directory / PIPE
    if not re.search(r"match: \[.*(half|byte)", (pipe / f"{chip.name}.bfa").read_text()):
        raise BuildError(
            f"no device config for {chip.name}: this {COMPILER} has left the conditions out of the "
            "parser, which would misread every frame; see docs/targets/tofino.md"
        )
    context = json.dumps(json.loads((pipe / "context.json").read_text()), separators=(",", ":"))
    binary = (pipe / f"{chip.name}.bin").read_bytes()
    (directory / DEVICE_CONFIG).write_bytes(device_config(binary, context.encode()))
    return directory / DEVICE_CONFIG


def standard_p4info(text: str) -> str:
    """Without the descriptions of Tofino's own externs, which Levee does not use."""
    p4info = text_format.Parse(text, p4i.P4Info())
    p4info.ClearField("externs")
    return text_format.MessageToString(p4info)


def device_config(binary: bytes, context: bytes) -> bytes:
    """As open-p4studio's P4Runtime server reads it. The empty part says that no more follow."""
    parts = (b"levee", binary, context, b"")
    return b"".join(len(part).to_bytes(4, "little") + part for part in parts)


def _run(directory: Path, *command: str | Path) -> None:
    with (directory / LOG).open("ab") as log:
        if subprocess.run(command, cwd=directory, stdout=log, stderr=log).returncode:
            raise BuildError(f"{command[0]} refused the program; see {directory / LOG}")
