"""The file of Digest's users. Each line is NAME:REALM:HASH, as Apache's htdigest writes it."""

import hashlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from levee.errors import LeveeError

_ALGORITHMS = {64: "SHA-256", 32: "MD5"}
"""By the length of a hash, the better first."""
_LINE = re.compile(r"([^:]+):([\w .@/-]+):([0-9a-fA-F]{64}|[0-9a-fA-F]{32})", re.ASCII)


def hashed(algorithm: str, *parts: str) -> str:
    text = ":".join(parts).encode(errors="surrogateescape")
    return hashlib.new(algorithm.replace("-", "").lower(), text).hexdigest()


@dataclass(frozen=True)
class Users:
    realm: str = "Levee"
    hashes: dict[str, dict[str, str]] = field(default_factory=dict, repr=False)
    """By name and algorithm."""
    lines: list[str] = field(default_factory=list, repr=False, compare=False)
    """The file as it was read, so that its comments stay where they are."""

    @property
    def algorithms(self) -> list[str]:
        """Those that every user can answer, since a client picks before it says who it is."""
        return [a for a in _ALGORITHMS.values() if all(a in own for own in self.hashes.values())]

    def set_password(self, name: str, password: str) -> None:
        self.hashes[name] = {a: hashed(a, name, self.realm, password) for a in _ALGORITHMS.values()}


def read(file: Path) -> Users:
    try:
        lines = file.read_text("utf-8-sig").splitlines()
    except OSError as error:
        raise LeveeError(f"{file}: {error.strerror}; `levee gate user` writes it") from None
    except UnicodeDecodeError:
        raise LeveeError(f"{file}: not UTF-8 text; save it as UTF-8") from None
    realm = None
    hashes: dict[str, dict[str, str]] = {}
    for number, line in enumerate(map(str.strip, lines), 1):
        if _is_remark(line):
            continue
        if not (parts := _LINE.fullmatch(line)):
            raise LeveeError(f"{file}:{number}: not NAME:REALM:HASH; use `levee gate user`")
        realm = realm or parts[2]
        if parts[2] != realm:
            raise LeveeError(f"{file}:{number}: a second realm; keep only the users of {realm!r}")
        hashes.setdefault(parts[1], {})[_ALGORITHMS[len(parts[3])]] = parts[3].lower()
    users = Users(realm, hashes, lines) if realm else Users(lines=lines)
    if not users.algorithms:
        raise LeveeError(f"{file}: some users have only MD5 and some only SHA-256; set them anew")
    return users


def write(file: Path, users: Users) -> None:
    file = file.resolve()
    draft = file.with_name(f"{file.name}.new")
    try:
        with open(draft, "w", encoding="utf-8", opener=_private) as output:
            output.writelines(f"{line}\n" for line in _lines_of(users))
        draft.replace(file)
    except OSError as error:
        raise LeveeError(f"{file}: {error.strerror}") from None


def _lines_of(users: Users) -> Iterator[str]:
    unwritten = dict(users.hashes)

    def entries(name: str) -> list[str]:
        return [f"{name}:{users.realm}:{each}" for each in unwritten.pop(name, {}).values()]

    for line in users.lines:
        yield from [line] if _is_remark(line) else entries(line.strip().partition(":")[0])
    for name in list(unwritten):
        yield from entries(name)


def _is_remark(line: str) -> bool:
    return line.lstrip()[:1] in ("", "#")


def _private(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW, 0o600)
