"""The machine's store of compiled programs, each named by a hash of all that went into it."""

import fcntl
import hashlib
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from levee_xdp.errors import SwitchError
from levee_xdp.files import write_whole

_VARIABLE = "LEVEE_CACHE"
_DEFAULT = "/var/cache/levee"
_FIX = f"or set {_VARIABLE} to another directory"
_KEPT_FILES = 256


def name_for(*inputs: bytes) -> str:
    whole = b"".join(hashlib.sha256(each).digest() for each in inputs)
    return hashlib.sha256(whole).hexdigest()[:32]


def fetch(name: str, make: Callable[[], bytes]) -> Path:
    """The file of that name. One process makes it while the others wait; a hit needs no write."""
    try:
        path = _directory() / name
        if not path.exists():
            with _making(path):
                if not path.exists():
                    _forget_unused(path.parent)
                    write_whole(path, make())
    except OSError as error:
        raise SwitchError(f"cannot use the cache: {error}; mend that, {_FIX}") from error
    with suppress(OSError):
        os.utime(path)
    return path


def _directory() -> Path:
    """Whoever can write here chooses the code that the kernel runs."""
    directory = Path(os.environ.get(_VARIABLE) or _DEFAULT).absolute()
    directory.mkdir(0o700, parents=True, exist_ok=True)
    found = directory.stat()
    if found.st_uid != os.geteuid() or found.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        raise SwitchError(f"other users can write to the cache {directory}; remove it, {_FIX}")
    return directory


@contextmanager
def _making(path: Path) -> Iterator[None]:
    lock_file = path.with_name(f"{path.name}.lock")
    with lock_file.open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
        # Whoever locks a new file of this name will find the work done.
        lock_file.unlink(missing_ok=True)


def _forget_unused(directory: Path) -> None:
    """The directory may hold other files too, which are not ours to remove."""
    with suppress(FileNotFoundError):  # Another process is tidying up.
        files = sorted(directory.glob("[0-9a-f]" * 32 + ".[co]"), key=os.path.getmtime)
        for file in files[:-_KEPT_FILES]:
            file.unlink()
