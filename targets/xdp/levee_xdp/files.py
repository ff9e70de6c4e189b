"""Writes state files so that a crash or a full disk never leaves half of one."""

import os
from pathlib import Path

from levee_xdp.errors import SwitchError


def write_whole(path: Path, content: bytes) -> None:
    """Leaves a file alone if it is right already, so that a restart needs no free space."""
    if path.exists() and path.read_bytes() == content:
        return
    draft = path.with_name(f"{path.name}.draft")
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        draft.unlink(missing_ok=True)
        raise SwitchError(f"cannot write {path}: {error.strerror}") from error
