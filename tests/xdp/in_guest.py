"""What else the oldest kernel must take: the host's side, and the program for many CPUs."""

import asyncio

from levee.p4runtime import pipeline
from levee_xdp.build import Build
from levee_xdp.program import Program
from levee_xdp.switch import XdpSwitch, detach
from xdp import guest
from xdp.wires import private_network, shell


def test_the_tc_programs_attach(tmp_path):
    async def attach():
        async with XdpSwitch({1: "p1", 2: "host"}, tmp_path) as switch:
            config = pipeline.load("xdp").config
            await switch._device.commit(config, keep_state=False)
            switch.attach()
            return switch.modes()

    with private_network():
        shell("ip link add p1 type veth peer name h1")
        assert asyncio.run(attach()) == {"p1": "native", "host": "tc"}
        detach(tmp_path)
        assert shell("tc filter show dev p1 egress") == ""


def test_the_program_for_many_cpus_loads(monkeypatch):
    monkeypatch.setattr("levee_xdp.storage.machine.possible_cpus", lambda: guest.MANY_CPUS)
    build = Build(pipeline.load("xdp").config)
    program = Program(build.layout, build.object_file(), {})
    assert program.counters["outcomes"].read(range(1)) == [[0, 0]]
