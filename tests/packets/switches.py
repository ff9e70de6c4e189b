"""Either switch on three wires in a sealed namespace, with no controller."""

import asyncio
import itertools
import os
import queue
import select
import socket
import struct
import subprocess
import threading
import time
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextlib import ExitStack, contextmanager, suppress
from ipaddress import ip_network
from pathlib import Path

import grpc
from finsy.proto import U128, p4r, p4r_grpc
from pyroute2 import netns

from levee.p4runtime import pipeline
from levee.p4runtime.pipeline import DELETE, INSERT, MODIFY
from levee_bmv2.switch import Bmv2Switch
from levee_xdp.switch import XdpSwitch
from packets.frames import INSIDE, KEY, NEXT_KEY, OUTSIDE
from xdp.wires import private_network, shell

THIRD = 3
PORTS = (OUTSIDE, INSIDE, THIRD)
MTU = 9000
SALT = 0x0123456789ABCDEF
BUCKET_MASK = 8191  # The smaller of the two flow tables, so that flows collide alike.
WHITELIST_IDLE = 600_000
MARKER = bytes.fromhex("ffffffffffff 020000000009 88b5")

_USUAL_SECONDS = 0.1
_SOL_PACKET, _AUXDATA, _IGNORE_OUTGOING, _HAS_VLAN = 263, 8, 23, 1 << 4


class Switch:
    def __init__(self, target, channel, hosts, stack):
        self.target = target
        self.pipeline = pipeline.load(target)
        self.schema = self.pipeline.schema
        self.enums = self.schema.enums
        self._hosts = hosts
        self._rows = []
        self._batch = None
        self._count_requests = {}
        self._markers = itertools.count()
        self._services = itertools.cycle(range(1, 256))
        self.wired = True
        self.markers_spared = 0
        self.program = None  # XDP's, for test runs and quick counter reads.
        self._network = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
        stack.callback(os.close, self._network)

        self._stub = p4r_grpc.P4RuntimeStub(channel)
        self._identity = {"device_id": 1, "election_id": U128.encode(1)}
        closing = threading.Event()
        stack.callback(closing.set)

        def requests():
            yield p4r.StreamMessageRequest(arbitration=self._identity)
            closing.wait()

        def listen():
            with suppress(grpc.RpcError):
                for message in self._stub.StreamChannel(requests()):
                    self._messages.put(message)

        self._messages = queue.SimpleQueue()
        threading.Thread(target=listen, daemon=True).start()
        self._messages.get(timeout=20)
        self._push()

    def _push(self):
        push = p4r.SetForwardingPipelineConfigRequest(
            action="VERIFY_AND_COMMIT", config=self.pipeline.config, **self._identity
        )
        self._stub.SetForwardingPipelineConfig(push)
        self._replicate(INSERT)

    def _replicate(self, kind):
        entries = []
        for port in PORTS:
            others = [{"egress_port": other, "instance": 0} for other in PORTS if other != port]
            group = {"multicast_group_id": port, "replicas": others}
            own = [{"egress_port": port, "instance": 0}]
            session = {"session_id": port, "replicas": own}
            entries += [{"multicast_group_entry": group}, {"clone_session_entry": session}]
        entities = [{"packet_replication_engine_entry": entry} for entry in entries]
        self.write(*(p4r.Update(type=kind, entity=entity) for entity in entities))

    def _wipe(self):
        if self.program:
            for name, register in self.program.registers.items():
                register.write(range(self.schema.registers[name.rpartition(".")[2]]), 0)
        else:
            self._replicate(DELETE)  # BMv2 would keep the old replicas beside the new.
            self._push()
            self._rows.clear()

    @contextmanager
    def afresh(self):
        """Empty registers before and after, for a test whose results depend on all of them."""
        self._wipe()
        try:
            yield self
        finally:
            self._wipe()

    @contextmanager
    def in_network(self):
        with open("/proc/thread-self/ns/net") as home:
            netns.setns(self._network)
            try:
                yield
            finally:
                netns.setns(home.fileno())

    def write(self, *updates):
        if self._batch is None:
            self._stub.Write(p4r.WriteRequest(updates=updates, **self._identity))
        else:
            self._batch += updates

    @contextmanager
    def batched(self):
        """The writes within make one call, which costs more than all its updates."""
        if self._batch is not None:
            yield
            return
        batch = self._batch = []
        try:
            yield
        finally:
            self._batch = None
        self.write(*batch)

    def insert(self, table, key, action, *arguments):
        self.write(self.schema.update(INSERT, table, key, (action, arguments)))
        self._rows.append((table, key))

    def delete(self, table, key):
        self.write(self.schema.update(DELETE, table, key))
        self._rows.remove((table, key))

    def set(self, table, *arguments):
        self.write(self.schema.update(MODIFY, table, (), (f"set_{table}", arguments)))

    def set_time(self, milliseconds, running=False):
        self.set("clock", milliseconds, running)

    def set_keys(self, changeover, old=KEY, new=NEXT_KEY):
        self.set("keys", *struct.unpack("<4Q", old + new), changeover)

    def set_limits(self, budget=0, bucket_mask=BUCKET_MASK):
        self.set("limits", SALT, bucket_mask, budget, WHITELIST_IDLE)

    def set_meter(self, name, index, rate, burst):
        config = {"cir": rate, "cburst": burst, "pir": rate, "pburst": burst}
        (meter,) = (m for m in self.pipeline.config.p4info.meters if m.preamble.alias == name)
        entry = {"meter_id": meter.preamble.id, "index": {"index": index}, "config": config}
        self.write(p4r.Update(type=MODIFY, entity={"meter_entry": entry}))

    def hits(self, table):
        """The packets that each entry has matched."""
        entry = {"table_entry": {"table_id": self.schema.tables[table].preamble.id}}
        request = p4r.ReadRequest(device_id=1, entities=[{"direct_counter_entry": entry}])
        entities = (entity for each in self._stub.Read(request) for entity in each.entities)
        return [entity.direct_counter_entry.data.packet_count for entity in entities]

    def add_prefix(self, table, prefix, action="listed", *arguments):
        network = ip_network(prefix, strict=False)
        key = int(network.network_address), network.prefixlen
        self.insert(f"{table}{network.version}", key, action, *arguments)

    def begin(self, time, wired=True):
        """Empties the tables. Registers cannot be, so `time` must be far past their contents."""
        with self.batched():
            self.write(*(self.schema.update(DELETE, *row) for row in self._rows))
            self._rows.clear()
            self.wired = wired
            for port in PORTS[:2] if wired else PORTS:
                way = ("wire", OUTSIDE + INSIDE - port) if wired else ("bridge", port)
                self.insert("ports", (port,), way[0], port != OUTSIDE, way[1])
            self.set_time(time)
            self.set_keys(2**48 - 1)
            self.set_limits()

    def protect(self, prefix, **choices):
        """Port 80 of the prefix becomes a service, whose number is returned."""
        service = next(self._services)
        with self.batched():
            self.add_prefix("servers", prefix, "member", service)
            self.insert("services", (service, 80), "protect", *self._service(service, **choices))
        return service

    def choose(self, service, **choices):
        action = "protect", self._service(service, **choices)
        self.write(self.schema.update(MODIFY, "services", (service, 80), action))

    def _service(self, service, mode="always", strategy="cookie", scope="source", bloom=0):
        choices = zip(("Mode", "Strategy", "Scope"), (mode, strategy, scope), strict=True)
        return service, *(self.enums[kind][name] for kind, name in choices), bloom

    def counts(self, service, counter="outcomes"):
        """The named cells of one service's row that are not zero."""
        if not self.program:
            return self._ask_counts(service, counter)
        # Straight from XDP's memory, which is quick enough to follow every packet.
        names, row = self._row(service, counter)
        cells = self.program.counters[counter].read(row)
        return {name: cells[number][0] for name, number in names.items() if cells[number][0]}

    def _ask_counts(self, service, counter):
        names, row = self._row(service, counter)
        if (service, counter) not in self._count_requests:
            request = self._count_requests[service, counter] = p4r.ReadRequest(device_id=1)
            for number in names.values():
                cell = request.entities.add().counter_entry
                cell.counter_id = self.schema.counters[counter].preamble.id
                cell.index.index = row[number]
        answers = self._stub.Read(self._count_requests[service, counter])
        packets = [e.counter_entry.data.packet_count for each in answers for e in each.entities]
        return {name: count for name, count in zip(names, packets, strict=True) if count}

    def _row(self, service, counter):
        width = self.schema.counters[counter].size // 256
        names = self.enums[counter.removesuffix("s").title()]
        return names, range(service * width, (service + 1) * width)

    def tally(self, services):
        """Both counters, by service and name, over P4Runtime. Subtract an earlier tally from it."""
        return Counter(
            {
                (service, name): count
                for service in services
                for counter in ("outcomes", "events")
                for name, count in self._ask_counts(service, counter).items()
            }
        )

    def outcome_totals(self, services):
        totals = Counter()
        for service in services:
            totals.update(self.counts(service))
        return totals

    @contextmanager
    def digests(self, name, service=None):
        """Gives a function that waits for the fields of the next digest, or the service's next.

        BMv2 begins with what it saw while no one listened.
        """
        entry = {"digest_id": self.schema.digests[name], "config": {"max_list_size": 1}}

        def each_digest():
            while True:
                digest = self._messages.get(timeout=20).digest
                for data in digest.data if digest.digest_id == entry["digest_id"] else ():
                    yield tuple(int.from_bytes(member.bitstring) for member in data.struct.members)

        while not self._messages.empty():  # What an earlier test left unread.
            self._messages.get()
        self.write(p4r.Update(type=INSERT, entity={"digest_entry": entry}))
        try:
            yield (fields for fields in each_digest() if service in (None, fields[0])).__next__
        finally:
            self.write(p4r.Update(type=DELETE, entity={"digest_entry": entry}))

    def send(self, port, frame):
        self._hosts[port].send(frame)

    def exchange(self, port, frame):
        """All that one frame causes, by port. Markers sent behind it show when that is all."""
        if port in self._ports:
            self.send(port, frame)
        else:
            self._send_on_unused(port, frame)
            port = OUTSIDE
        return self.outputs(port)

    def outputs(self, port):
        """All that the last frame caused. Markers must start at its port, where its twin leaves."""
        return self._tidied(port, self._collect(port))

    def exchange_expecting(self, port, frame, expected):
        """The same, but sends no markers once `expected` has come, as they cost most of the time.

        A frame too many then shows in a later result, so end with a plain `exchange`.
        """
        if not expected or port not in self._ports:
            return self.exchange(port, frame)
        self.send(port, frame)
        received = {each: [] for each in self._ports}
        for each, frames in expected.items():
            for _ in frames:
                if select.select([self._hosts[each]], [], [], _USUAL_SECONDS)[0]:
                    received[each].append(self.receive(each))
        if self._tidied(port, received) == expected:
            self.markers_spared += 3
            return expected
        rest = self._collect(port)
        return self._tidied(port, {each: received[each] + rest[each] for each in rest})

    @property
    def _ports(self):
        return PORTS[:2] if self.wired else PORTS

    def _tidied(self, _sender, received):
        return {each: sorted(frames) for each, frames in received.items() if frames}

    def _collect(self, port):
        ports = self._ports
        received = {each: [] for each in ports}
        # The third is for a twin that follows a reply, which BMv2 may queue behind the second.
        for sender in (port, *[next(each for each in ports if each != port)] * 2):
            marker = MARKER + next(self._markers).to_bytes(46)
            self.send(sender, marker)
            for each in ports:
                while each != sender and (arrived := self.receive(each)) != marker:
                    received[each].append(arrived)
        return received

    def _send_on_unused(self, port, frame):
        """No marker can follow there, so only the counters show that the frame is done with."""
        before, deadline = self.counts(0), time.monotonic() + 20
        self.send(port, frame)
        while self.counts(0) == before:
            assert time.monotonic() < deadline, "the frame was never counted"

    def receive(self, port):
        frame, notes, *_ = self._hosts[port].recvmsg(MTU + 100, 64)
        status, *_, tag, kind = struct.unpack("IIIHHHH", notes[0][2])
        # The kernel moves the outer tag out of the frame.
        restored = struct.pack(">HH", kind, tag) if status & _HAS_VLAN else b""
        return frame[:12] + restored + frame[12:]


def _add_wire(port, stack):
    shell(f"ip link add p{port} mtu {MTU} type veth peer name h{port} mtu {MTU}")
    for end in (f"p{port}", f"h{port}"):
        shell(f"ip link set {end} arp off up")
    host = stack.enter_context(socket.socket(socket.AF_PACKET, socket.SOCK_RAW))
    for option in (_AUXDATA, _IGNORE_OUTGOING):
        host.setsockopt(_SOL_PACKET, option, 1)
    host.bind((f"h{port}", 3))
    host.settimeout(20)
    return host


@contextmanager
def _served(switch):
    entered, done = Future(), Future()

    async def serve():
        async with switch:
            entered.set_result(switch)
            await asyncio.wrap_future(done)

    with ThreadPoolExecutor(1) as thread:
        serving = thread.submit(asyncio.run, serve())
        try:
            yield next(as_completed([entered, serving])).result()
        finally:
            done.set_result(None)
        serving.result()


def _relay(path, address, stack):
    """gRPC connects from threads of its own, which are not in the switch's namespace."""
    far = stack.enter_context(socket.create_connection(tuple(address.split(":"))))
    far.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    listener = stack.enter_context(socket.create_server(str(path), family=socket.AF_UNIX))

    def carry():
        with listener.accept()[0] as near, suppress(OSError, ValueError):
            while True:
                for end in select.select([near, far], [], [])[0]:
                    if not (data := end.recv(1 << 20)):
                        return
                    (far if end is near else near).sendall(data)

    threading.Thread(target=carry, daemon=True).start()


@contextmanager
def running(target, directory: Path):
    """The switch's namespace has no link to any other, and owns every address."""
    path = directory / "p4runtime.sock"
    unlimited = [("grpc.max_receive_message_length", -1)]
    with grpc.insecure_channel(f"unix:{path}", unlimited) as channel, ExitStack() as stack:
        with private_network():
            Path("/proc/sys/net/ipv6/conf/lo/disable_ipv6").write_text("0")
            shell("ip link set lo up")
            for family in ("-4", "-6"):
                shell(f"ip {family} route add local default dev lo")
            hosts = {port: _add_wire(port, stack) for port in PORTS}
            interfaces = {port: f"p{port}" for port in PORTS}
            if target == "xdp":
                device = stack.enter_context(_served(XdpSwitch(interfaces, directory)))
                switch = Switch(target, channel, hosts, stack)
                device.attach()
                switch.program = device._device.pipeline
                switch.device, switch.directory = device, directory
            else:
                for name in interfaces.values():
                    subprocess.run(["ethtool", "-K", name, "txvlan", "off"], capture_output=True)
                _relay(path, stack.enter_context(Bmv2Switch(interfaces, directory)).address, stack)
                switch = Switch(target, channel, hosts, stack)
        yield switch
