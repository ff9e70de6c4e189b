"""Writes state files so that a crash or a full disk never leaves half of one."""

from pathlib import Path

from levee_xdp.errors import SwitchError


def write_whole(path: Path, content: bytes) -> None:
    draft = path.with_suffix(".draft")
    try:
        draft.write_bytes(content)
        draft.replace(path)
    except OSError as error:
        draft.unlink(missing_ok=True)
        raise SwitchError(f"cannot write {path}: {error.strerror}") from error
