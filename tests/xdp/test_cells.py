"""Registers, counters, digests and the clock, from both sides."""

import asyncio
import os
import time

from levee_xdp.storage import Layout
from levee_xdp.storage.region import Json
from xdp import probe


def registers(size: int, *widths: int, first: int = 0) -> list[Json]:
    return [
        {"id": number, "name": f"r{number}", "size": size, "bitwidth": width}
        for number, width in enumerate(widths, first)
    ]


def test_registers_do_not_overlap_and_a_wild_index_touches_none() -> None:
    json = probe.pipeline(register_arrays=registers(4, 1, 48, 16) + registers(5, 20, first=3))
    source = probe.main("""
        *register_0(w[0]) = 1, *register_1(w[0]) = w[1], *register_2(w[0] & 3) = 7;
        *register_3(w[0]) = 9, w[2] = *register_3(1), *register_3(5) = 8;""")
    program = probe.load(json, source)
    program.registers["r3"].write(range(1, 2), 77)
    assert probe.run(program, 2, 2**47)[2] == 77
    probe.run(program, 2**32 + 1, 5)
    probe.run(program, 4, 5)
    assert [program.registers[f"r{n}"].read(range(5)) for n in range(4)] == [
        [0, 0, 1, 0],
        [0, 0, 2**47, 0],
        [7, 7, 7, 0],
        [0, 77, 9, 0, 9],
    ]


def test_a_row_of_registers_fills_one_cache_line() -> None:
    (group,) = Layout(
        probe.pipeline(register_arrays=registers(8, 8, *[64] * 6, 32))
    ).register_groups
    assert group.stride == 64


def test_an_upgrade_keeps_only_what_is_laid_out_as_before() -> None:
    before = registers(4, 8) + registers(5, 8, first=1)
    after = registers(4, 8) + registers(5, 16, first=1)
    old = probe.load(probe.pipeline(register_arrays=before), probe.main(""))
    for register in old.registers.values():
        register.write(range(4), 3)
    new = probe.load(probe.pipeline(register_arrays=after), probe.main(""), old.maps)
    assert [new.registers[name].read(range(1)) for name in ("r0", "r1")] == [[3], [0]]
    assert old.registers["r1"].read(range(1)) == [3]


def test_counters_add_up_over_all_cpus() -> None:
    json = probe.pipeline(counter_arrays=[{"id": 0, "name": "c", "size": 3, "is_direct": False}])
    program = probe.load(json, probe.main("count_0(w[0], w[1]);"))
    cpus = os.sched_getaffinity(0)
    try:
        for cpu in cpus:
            os.sched_setaffinity(0, {cpu})
            probe.run(program, 1, 60, repeat=10)
            probe.run(program, 3, 60)
    finally:
        os.sched_setaffinity(0, cpus)
    counter = program.counters["c"]
    assert counter.read(range(3)) == [[0, 0], [10 * len(cpus), 600 * len(cpus)], [0, 0]]
    counter.write(range(1, 2), 4, 5)
    assert counter.read(range(1, 2)) == [[4, 5]]


def test_a_burst_of_digests_arrives_whole_and_in_order() -> None:
    elements = [{"type": "field", "value": ["h", name]} for name in ("f9", "f100")]
    json = probe.pipeline(learn_lists=[{"id": 1, "name": "d", "elements": elements}])
    program = probe.load(json, probe.main("digest_1(w[0], w[1]++, w[2]);"))

    async def receive() -> list[tuple[str, tuple[int, ...]]]:
        queue: asyncio.Queue[tuple[str, tuple[int, ...]]] = asyncio.Queue()
        program.watch_digests(lambda *digest: queue.put_nowait(digest))
        probe.run(program, 300, 0, 1, repeat=1000)
        async with asyncio.timeout(10):
            received = [await queue.get() for _ in range(1000)]
        program.stop_watching()
        return received

    assert asyncio.run(receive()) == [("d", (300, 2**64 + n)) for n in range(1000)]


def test_the_clock_counts_microseconds() -> None:
    program = probe.load(probe.pipeline(), probe.main("w[0] = clock_us();"))

    def reading() -> tuple[float, float, float]:
        return time.monotonic(), probe.run(program)[0] / 1e6, time.monotonic()

    first = reading()
    time.sleep(0.3)
    second = reading()
    assert second[0] - first[2] - 0.05 < second[1] - first[1] < second[2] - first[0] + 0.05
