"""What else the oldest kernel must take: the host's side, and the program for many CPUs."""

from levee.p4runtime import pipeline
from levee_xdp.build import Build
from levee_xdp.program import Program
from levee_xdp.switch import detach
from xdp import guest
from xdp.wires import shell


def test_the_tc_programs_attach(xdp):
    """To the switch of the packet cases, which spares the verifier a second look at that."""
    with xdp.in_network():
        shell("ip link add wan type veth peer name far")
        xdp.device.set_ports({1: "wan", 2: "host"})
        assert xdp.device.modes() == {"wan": "native", "host": "tc"}
        detach(xdp.directory)
        assert shell("tc filter show dev wan egress") == ""


def test_the_program_for_many_cpus_loads(monkeypatch):
    monkeypatch.setattr("levee_xdp.storage.machine.possible_cpus", lambda: guest.MANY_CPUS)
    build = Build(pipeline.load("xdp").config)
    program = Program(build.layout, build.object_file(), {})
    assert program.counters["outcomes"].read(range(1)) == [[0, 0]]
