"""The state directory: where it is, what it holds, and who may use it.

Every command imports this, so it reads the config file without validating it.
"""

import fcntl
import hashlib
import json
import logging
import os
import re
import tomllib
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from levee.errors import LeveeError

DEFAULT = Path("/var/lib/levee")

_SIGNPOSTS = Path("/run/levee")

log = logging.getLogger(__name__)


def read_toml(config_file: Path) -> dict[str, Any]:
    try:
        text = config_file.read_text("utf-8-sig")
        return tomllib.loads(text)
    except OSError as error:
        fix = "name a readable config file with `levee -c FILE`, or write one with `levee init`"
        raise LeveeError(f"{config_file}: {error.strerror}; {fix}") from None
    except UnicodeDecodeError:
        raise LeveeError(f"{config_file}: not UTF-8 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        fix = 'write each line as key = "text", key = 80 or key = [80, 443], under its [table]'
        fix = _pasted_character(text, str(error)) or fix
        raise LeveeError(f"{config_file}: not valid TOML: {error}; {fix}") from None


def _pasted_character(text: str, error: str) -> str:
    """Names the culprit on a line that looks right, as with a no-break space or a curly quote."""
    if not (place := re.search(r"at line (\d+), column (\d+)", error)):
        return ""
    line, column = int(place[1]) - 1, int(place[2]) - 1
    found = text.split("\n")[line][column : column + 1]
    if found.isascii() or found.isalnum():
        return ""
    return f"the character there is {unicodedata.name(found, ascii(found))}; type it again"


def beside(config_file: Path, path: str | Path) -> Path:
    """A path in the config file means the same from any working directory."""
    return config_file.absolute().parent / os.path.expanduser(path)


@dataclass(frozen=True)
class StateDir:
    path: Path

    @classmethod
    def find(cls, config_file: Path) -> "StateDir":
        """The directory of the controller that runs this file, even if the file has gone bad."""
        signpost = _signpost(config_file)
        if os.path.isdir(signpost):
            return cls(signpost.readlink())
        named = read_toml(config_file).get("state_dir", str(DEFAULT))
        if not isinstance(named, str):
            raise LeveeError(f'{config_file}: state_dir: write a path in quotes, like "{DEFAULT}"')
        return cls(beside(config_file, named))

    @property
    def control_socket(self) -> Path:
        return self.path / "control.sock"

    @property
    def ledger(self) -> Path:
        return self.path / "ledger.db"

    @contextmanager
    def claim(self, config_file: Path) -> Iterator[None]:
        """Be the only controller here. The lock ends with the process, however it ends."""
        os.umask(0o077)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock = (self.path / "controller.lock").open("a")
        except OSError as error:
            fix = "run as root, or set state_dir to a directory that can be written"
            raise LeveeError(f"{self.path}: {error.strerror}; {fix}") from None
        with lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                fix = "use `levee reload`, or give this config a state_dir of its own"
                raise LeveeError(f"a controller already runs in {self.path}; {fix}") from None
            signpost = _signpost(config_file)
            with suppress(OSError):  # Only root may write there, and commands work without it.
                _SIGNPOSTS.mkdir(exist_ok=True)
                for old in _SIGNPOSTS.iterdir():
                    if old == signpost or not old.exists():
                        old.unlink(missing_ok=True)
                signpost.symlink_to(self.path)
            try:
                yield
            finally:
                with suppress(OSError):
                    signpost.unlink()

    def recall(self, name: str) -> dict[str, int]:
        """Numbers kept by `remember`; none if the file is missing or damaged."""
        file = self.path / f"{name}.json"
        try:
            return {key: int(value) for key, value in json.loads(file.read_bytes()).items()}
        except FileNotFoundError:
            return {}
        except (OSError, ValueError, TypeError, AttributeError):
            log.warning("%s is damaged and will be written anew", file)
            return {}

    def remember(self, name: str, numbers: dict[str, int]) -> None:
        """Replace a small file whole. Protection does not depend on it, so failure is logged."""
        file = self.path / f"{name}.json"
        draft = file.with_suffix(".new")
        try:
            draft.write_text(json.dumps(numbers))
            draft.replace(file)
        except OSError as error:
            log.error("cannot write %s: %s; protection stays on", file, error.strerror)

    def forget(self, name: str) -> None:
        (self.path / f"{name}.json").unlink(missing_ok=True)


def _signpost(config_file: Path) -> Path:
    return _SIGNPOSTS / hashlib.sha256(bytes(config_file.resolve())).hexdigest()[:32]
