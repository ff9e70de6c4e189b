"""Compiles C to an eBPF object, and keeps the result for the next start."""

import hashlib
import platform
import shutil
import subprocess
from pathlib import Path

from levee_xdp.errors import SwitchError
from levee_xdp.files import write_whole

# Newer versions make faster code.
_COMPILERS = ("clang-19", "clang")
# The verifier needs the type information of -g to check global functions separately.
_FLAGS = ("-O2", "-g", "-target", "bpf", "-mcpu=v3", "-fno-strict-aliasing", "-fno-stack-protector")
_KEPT_OBJECTS = 8


def find_clang() -> str | None:
    return next(filter(None, map(shutil.which, _COMPILERS)), None)


def compile_source(source: str, cache: Path) -> Path:
    """The object file for `source`, which is left beside it for reading."""
    digest = hashlib.sha256(repr((_FLAGS, source)).encode()).hexdigest()[:24]
    target = cache / f"{digest}.o"
    if not target.exists():
        cache.mkdir(parents=True, exist_ok=True)
        _forget_oldest(cache)
        write_whole(target.with_suffix(".c"), source.encode())
        write_whole(target, run_clang(target.with_suffix(".c")))
    return target


def run_clang(source: Path) -> bytes:
    clang = find_clang()
    if clang is None:
        raise SwitchError("clang is not installed; run: apt-get install clang-19")
    headers = f"-I/usr/include/{platform.machine()}-linux-gnu"
    result = subprocess.run([clang, *_FLAGS, headers, "-c", source, "-o", "-"], capture_output=True)
    if result.returncode:
        report = result.stderr.decode(errors="replace")[:2000]
        raise SwitchError(f"clang could not compile the pipeline:\n{report}")
    return result.stdout


def _forget_oldest(cache: Path) -> None:
    sources = sorted(cache.glob("*.c"), key=lambda path: path.stat().st_mtime)
    for source in sources[:-_KEPT_OBJECTS]:
        source.with_suffix(".o").unlink(missing_ok=True)
        source.unlink()
