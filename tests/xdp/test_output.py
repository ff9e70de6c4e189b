"""Frames leave by the right ports, in native and in generic mode."""

import struct
import subprocess
from functools import partial
from pathlib import Path

import pytest

from levee_xdp import drivers
from levee_xdp.attachment import Attachment
from levee_xdp.drivers import Ability
from levee_xdp.errors import SwitchError
from levee_xdp.libbpf import add_label
from levee_xdp.needs import kernel_version
from levee_xdp.program import Program
from xdp import probe
from xdp.wires import Wires, frame, shell

PORT, GROUP, BUNDLE = range(3)
COPY = 128

# Bytes 16 to 23 of a frame say where it goes. The clone of a bundle has byte 24 inverted.
SOURCE = probe.main(
    f"""
    u32 ingress = ingress_port(ctx), how = w[2] & 0xffff, first = w[2] >> 16 & 0xffff;
    if (how == {PORT})
        return send(ctx, ingress, first);
    if (how == {GROUP})
        return send_group(ctx, ingress, group_ports(first));
    struct bundle bundle = {{group_ports(first), clone_ports(w[2] >> 32)}};
    u8 copy[{COPY}] = {{}};
    bpf_xdp_load_bytes(ctx, 0, copy, {COPY});
    copy[24] = ~copy[24];
    if (!bpf_xdp_adjust_head(ctx, -8 - {COPY}) && !bpf_xdp_store_bytes(ctx, 0, &bundle, 8)
            && !bpf_xdp_store_bytes(ctx, 8, copy, {COPY}))
        return send_bundle(ctx);""",
    clones=f"""
    INLINE int wanted(struct xdp_md *ctx, u32 offset) {{
        u32 ports = 0;
        bpf_xdp_load_bytes(ctx, offset, &ports, 4);
        return ports >> (egress_port(ctx) & 31) & 1;
    }}
    INLINE int levee_main_copy(struct xdp_md *ctx) {{
        return wanted(ctx, 0) && !bpf_xdp_adjust_head(ctx, 8 + {COPY}) ? XDP_PASS : XDP_DROP;
    }}
    INLINE int levee_clone(struct xdp_md *ctx) {{
        return wanted(ctx, 4) && !bpf_xdp_adjust_head(ctx, 8)
            && !bpf_xdp_adjust_tail(ctx, {COPY} - bpf_xdp_get_buff_len(ctx)) ? XDP_PASS : XDP_DROP;
    }}""",
)


def order(how: int, first: int, second: int = 0, size: int = 200, serial: int = 0) -> bytes:
    payload = struct.pack("<2xHHIBB", how, first, second, 0, serial)
    return frame(1, 2, payload).ljust(size, b"x")


def clone_of(data: bytes) -> bytes:
    return data[:24] + b"\xff" + data[25:COPY]


class Bench:
    def __init__(self, wires: Wires, directory: Path) -> None:
        directory.mkdir(exist_ok=True)
        self.wires, self.attachment = wires, Attachment(directory)
        self.program: Program = probe.load(probe.pipeline(), SOURCE)
        add_label(self.program.descriptor, self.attachment.label)

    def attach(self, *ports: int) -> None:
        self.attachment.attach(self.program, {port: f"p{port}" for port in ports})

    def modes(self) -> dict[str, str]:
        return {name: mode.name for name, (_, mode) in self.attachment.running([]).items()}

    def outcome(self, *frames: bytes) -> dict[int, list[bytes]]:
        """What each port gets when port 1 sends `frames`; a last frame to each marks the end."""
        ends = {port: order(PORT, port, serial=255) for port in (1, 2, 3)}
        for data in (*frames, *ends.values()):
            self.wires.send(1, data)
        received = {
            port: list(iter(partial(self.wires.receive, port), end)) for port, end in ends.items()
        }
        return {port: frames for port, frames in received.items() if frames}


@pytest.fixture(params=["native", "generic"])
def bench(request: pytest.FixtureRequest, wires: Wires, tmp_path: Path, one_cpu: None) -> Bench:
    bench = Bench(wires, tmp_path)
    for port in (1, 2, 3):
        wires.add(port, native=port != 3 or request.param == "native")
    bench.attach(1, 2, 3)
    assert bench.modes() == dict.fromkeys(["p1", "p2", "p3"], request.param)
    return bench


def test_a_frame_goes_to_one_port_or_nowhere(bench: Bench) -> None:
    back, onward = order(PORT, 1), order(PORT, 3, size=1514)
    assert bench.outcome(back, order(PORT, 4), order(PORT, 511), onward) == {1: [back], 3: [onward]}


@pytest.mark.parametrize("native", [True, False])
def test_jumbo_frames_pass(wires: Wires, tmp_path: Path, one_cpu: None, native: bool) -> None:
    bench = Bench(wires, tmp_path)
    for port in (1, 2, 3):
        wires.add(port, mtu=9000, native=native or port != 3)
    bench.attach(1, 2, 3)
    back, onward = order(PORT, 1, size=9014), order(PORT, 3, size=9014)
    assert bench.outcome(back, onward) == {1: [back], 3: [onward]}


@pytest.mark.parametrize("lacking", [Ability(0), Ability.REDIRECTS, Ability.TRANSMITS])
def test_a_driver_that_cannot_redirect_gets_generic_mode(
    wires: Wires, tmp_path: Path, monkeypatch: pytest.MonkeyPatch, lacking: Ability
) -> None:
    reported = drivers._abilities
    monkeypatch.setattr(drivers, "_abilities", lambda ifindex: reported(ifindex) & ~lacking)
    wires.add(1)
    shell("ip tuntap add p2 mode tap")
    bench = Bench(wires, tmp_path)
    bench.attach(1, 2)
    is_noticed = lacking and kernel_version() >= (6, 3)
    assert set(bench.modes().values()) == {"generic" if is_noticed else "native"}


def test_a_frame_goes_to_each_port_of_its_group(bench: Bench) -> None:
    groups = bench.program.multicast_groups
    groups.put(1, [2, 3])
    groups.put(2, [1, 2, 9])
    groups.put(3, [])
    others, some = order(GROUP, 1, size=1514), order(GROUP, 2)
    assert bench.outcome(others, some, order(GROUP, 3), order(GROUP, 4)) == {
        1: [some],
        2: [others, some],
        3: [others],
    }
    groups.put(1, [3])
    groups.delete(2)
    assert bench.outcome(others, some) == {3: [others]}


def test_bundles_split_cleanly_among_plain_frames(bench: Bench) -> None:
    bench.program.multicast_groups.put(1, [2])
    bench.program.clone_sessions.put(1, [1])
    bench.program.clone_sessions.put(2, [2, 3])
    plain, apart, together = order(PORT, 2), order(BUNDLE, 1, 1), order(BUNDLE, 1, 2)
    assert bench.outcome(*[plain, apart, together] * 3) == {
        1: [clone_of(apart)] * 3,
        2: [plain, apart, together, clone_of(together)] * 3,
        3: [clone_of(together)] * 3,
    }


def settings(*names: str) -> list[str]:
    flags = [shell(f"ip link show {name}").split()[2].replace(",M-DOWN", "") for name in names]
    return [*flags, *(shell(f"ethtool -k {name}") for name in names)]


def test_interfaces_get_their_settings_back(wires: Wires, tmp_path: Path) -> None:
    bench = Bench(wires, tmp_path)
    for port in (1, 2):
        wires.add(port)
        shell(f"ip link set p{port} up")
    shell("ip link set p2 promisc on")
    before = {port: settings(f"p{port}", f"h{port}") for port in (1, 2)}
    bench.attach(1, 2)
    flags, _, port_features, host_features = settings("p1", "h1")
    assert "PROMISC" in flags
    assert "rx-vlan-offload: off" in port_features
    assert "tx-checksum-ip-generic: off" in host_features

    bench.attachment = Attachment(tmp_path)
    bench.attach(2)
    assert bench.modes() == {"p2": "native"}
    assert settings("p1", "h1") == before[1]
    Attachment(tmp_path).release()
    assert "xdp" not in shell("ip link")
    assert settings("p2", "h2") == before[2]


def test_a_veth_peer_in_another_namespace_is_set_up_too(wires: Wires, tmp_path: Path) -> None:
    bench = Bench(wires, tmp_path)
    wires.add(1)
    command = ["unshare", "--net", "sh", "-c", "echo; exec cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout
        holder.stdout.readline()
        shell(f"ip link set h1 netns {holder.pid}")
        features = f"nsenter --net --target {holder.pid} ethtool -k h1"
        before = shell(features)
        bench.attach(1)
        assert bench.modes() == {"p1": "native"}
        assert "generic-receive-offload: on" in shell(features)
        bench.attachment.release()
        assert shell(features) == before


def test_a_port_moves_between_a_device_and_the_one_above_it(
    wires: Wires, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    bench = Bench(wires, tmp_path)
    wires.add(1, native=False)
    for name, mode in (("v1", "native"), ("p1", "generic"), ("v1", "native")):
        bench.attachment.attach(bench.program, {1: name})
        assert bench.modes() == {name: mode}

    def refuse(*_: object) -> None:
        raise OSError("refused")

    monkeypatch.setattr(Attachment, "_attach_generic", refuse)
    with pytest.raises(SwitchError, match="cannot attach to p1: refused"):
        bench.attach(1)
    assert bench.modes() == {"v1": "native"}


def test_another_owners_program_is_left_alone(wires: Wires, tmp_path: Path) -> None:
    wires.add(1)
    wires.add(2)
    first, second = Bench(wires, tmp_path / "first"), Bench(wires, tmp_path / "second")
    first.attach(1)
    with pytest.raises(SwitchError, match="ip link set dev p1 xdpdrv off"):
        second.attach(2, 1)
    assert (first.modes(), second.modes()) == ({"p1": "native"}, {})
