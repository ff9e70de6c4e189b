"""The store of compiled programs: shared, private, bounded, and never stale."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from finsy import P4Schema

from levee_xdp import build, cache, compiler
from levee_xdp.errors import SwitchError

SAMPLE = Path(__file__).with_name("sample")


@pytest.fixture(autouse=True)
def store(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    monkeypatch.setenv("LEVEE_CACHE", str(tmp_path / "store"))
    return tmp_path / "store"


def sample() -> Path:
    schema = P4Schema(SAMPLE / "levee.p4info.txtpb", SAMPLE / "levee.json")
    return build.Build(schema.get_pipeline_config()).object_file()


def test_a_second_build_runs_neither_the_lowering_nor_clang(
    monkeypatch: pytest.MonkeyPatch,
) -> None:
    first = sample()
    monkeypatch.delattr(build, "lower")
    monkeypatch.delattr(compiler, "_compile")
    assert sample() == first


def test_other_cpus_get_another_object(monkeypatch: pytest.MonkeyPatch) -> None:
    first = sample()
    monkeypatch.setattr("levee_xdp.storage.machine.possible_cpus", lambda: 77)
    assert sample().read_bytes() != first.read_bytes()


def test_callers_at_once_make_a_file_once() -> None:
    made = []

    def make() -> bytes:
        made.append(True)
        time.sleep(0.05)
        return b"whole"

    with ThreadPoolExecutor(4) as threads:
        read = threads.map(lambda _: cache.fetch("a.o", make).read_bytes(), range(4))
    assert (list(read), len(made)) == ([b"whole"] * 4, 1)


@pytest.mark.parametrize(("mode", "owner"), [(0o777, 0), (0o770, 0), (0o700, 1000)])
def test_a_store_that_others_can_write_is_refused(store: Path, mode: int, owner: int) -> None:
    cache.fetch("a.o", bytes)
    store.chmod(mode)
    os.chown(store, owner, 0)
    with pytest.raises(SwitchError, match=r"other users can write .* LEVEE_CACHE"):
        cache.fetch("a.o", bytes)


def test_only_its_own_unused_files_are_forgotten(
    store: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr(cache, "_KEPT_FILES", 2)
    used, unused, newer, newest = (f"{cache.name_for(bytes(n))}.o" for n in range(4))
    for age, name in enumerate(("notes.c", used, unused, newer)):
        os.utime(cache.fetch(name, bytes), (age, age))
    cache.fetch(used, bytes)
    cache.fetch(newest, bytes)
    assert set(os.listdir(store)) == {"notes.c", used, newer, newest}
