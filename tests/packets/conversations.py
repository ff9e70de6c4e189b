"""Two rough TCP ends that mostly answer what they hear, and sometimes say something else."""

import struct

from packets import wire
from packets.frames import M, N, S, T, W
from packets.wire import ACK, FIN, PSH, RST, SYN

NUMBERS = 2**32
_TIMESTAMPS = 8
_MSS_VALUES = (40, 48, 536, 1199, 1220, 1300, 1400, 1440, *[1460] * 8, 8960)
_WINDOWS = (0, 1, 336, 511, 512, 4000, 29200, 65535)
_DISTANCES = (1, 2, 1000, 65535, 65536, 1 << 22, 1 << 30, 1 << 31)


class End:
    def __init__(self, random, template):
        self.random, self.template = random, template
        self.mss = random.choice(_MSS_VALUES)
        self.scale = random.choice([None, 0, 2, 7, 7, 9, 14, 200])
        self.sack, self.stamps = random.random() < 0.8, random.random() < 0.7
        self.clock = random.getrandbits(32)
        self.restart()

    def restart(self):
        near_the_wrap = NUMBERS - self.random.randrange(1, 50)
        self.first = self.random.choice([near_the_wrap, *[self.random.getrandbits(32)] * 3])
        self.next, self.expects, self.echo = self.first + 1, None, 0
        self.agreed_stamps = self.stamps
        self.owed = self.last = self.hello = None

    def hear(self, segment):
        stamps = segment.option(_TIMESTAMPS)
        self.echo = int.from_bytes(stamps[:4]) if stamps else self.echo
        if segment.flags & RST:
            if self.random.random() < 0.7:
                self.restart()
        elif segment.flags & SYN:
            if segment.flags & ACK and segment.ack != (self.first + 1) % NUMBERS:
                self.owed = self.template.but(flags=RST, seq=segment.ack)
                return
            self.expects, self.agreed_stamps = segment.end, self.stamps and bool(stamps)
            self.next = self.first + 1
            self.owed = self.segment(ACK) if segment.flags & ACK else self.syn(SYN | ACK)
        elif self.expects is not None:
            if segment.seq == self.expects:
                self.expects = segment.end
            if self.random.random() < 0.5:
                self.owed = self.segment(ACK)

    def syn(self, flags=SYN):
        stamps = self.agreed_stamps if flags & ACK else self.stamps
        pieces = [M(self.mss), S * self.sack, T(self.clock, self.echo) * stamps]
        pieces += [b"" if self.scale is None else N + W(self.scale)]
        pieces += [self.random.choice([b"", b"", N * 12, b"\x1e\4\1\1", b"\x22\2"])]
        self.random.shuffle(pieces)
        return self.segment(flags).but(seq=self.first, options=b"".join(pieces))

    def segment(self, flags, payload=b""):
        random = self.random
        self.clock += random.randrange(3)
        padding = N * random.choice([2, 2, 2, 0, 1])
        options = (padding + T(self.clock, self.echo)) * self.agreed_stamps
        if self.expects is not None and random.random() < 0.15:
            blocks = random.randint(1, 3 if options else 4)
            edges = [(self.expects + 100 * n) % NUMBERS for n in range(1, 2 * blocks + 1)]
            options += padding + struct.pack(f">BB{len(edges)}I", 5, 2 + 8 * blocks, *edges)
        return self.template.but(
            flags=flags,
            seq=self.next % NUMBERS,
            ack=self.expects or 0,
            window=random.choice(_WINDOWS),
            options=options,
            payload=payload,
        )

    def speak(self, calls):
        """`calls` is how likely this end is to begin a connection when it has none."""
        random, owed, self.owed = self.random, self.owed, None
        if owed and random.random() < 0.9:
            said = owed
        elif self.last and random.random() < 0.2:
            said = self.last
        elif self.hello and random.random() < 0.06:
            said = self.hello.but(seq=self.hello.seq + random.choice([0, 5000]))
        elif self.expects is None and random.random() < calls:
            said = self.syn()
        else:
            flags = random.choice([ACK, ACK | PSH] * 10 + [ACK | FIN] * 3 + [RST, RST | ACK])
            said = self.segment(flags, random.randbytes(random.randint(1, 99) * (flags & PSH > 0)))
            self.next = said.end
        self.last, self.hello = said, said if said.flags & SYN else self.hello
        return said


class Conversation:
    def __init__(self, random, client):
        self.random, self.wildness = random, random.choice([0.05, 0.1, 0.3])
        self.client, self.server = End(random, client), End(random, client.answer())
        if random.random() < 0.8:  # Most servers are as Levee expects, so that splices last.
            self.server.mss, self.server.stamps = 1460, True
        if random.random() < 0.15:  # It began before Levee did.
            self.client.expects, self.server.expects = self.server.next, self.client.next

    def next_frame(self):
        """Whether the client sends it, the frame, and the segment if the frame is a sound one."""
        random, client, server = self.random, self.client, self.server
        if server.last and random.random() < 0.03:
            return True, icmp_error(client.template, server.last), None
        if random.random() < 0.02:
            random.choice([client, server]).restart()
        weights = (1 + 6 * bool(client.owed), 0.05 + bool(server.expects) + 6 * bool(server.owed))
        (speaker,) = random.choices((client, server), weights)
        segment = speaker.speak(0.9 if speaker is client else 0.4)
        if random.random() < self.wildness:
            segment = _perturbed(random, segment)
        if random.random() < self.wildness / 3:
            return speaker is client, _damaged(random, segment.frame()), None
        return speaker is client, segment.frame() + bytes(random.choice([0, 0, 0, 6])), segment

    def deliver(self, frame):
        if segment := wire.read(frame):
            to_client = segment.target == self.client.template.source
            (self.client if to_client else self.server).hear(segment)


def icmp_error(template, about):
    frame = about.but(tags=b"").frame()
    if len(template.source) == 4:
        return template.carrying(1, b"\3\4\x12\x34\0\0\5\0" + frame[14:42])
    return template.carrying(58, b"\2\0\x12\x34\0\0\5\0" + frame[14:80])


def _perturbed(random, segment):
    distance = random.choice(_DISTANCES) * random.choice([-1, 1])
    changes = [
        {"seq": segment.seq + distance},
        {"seq": segment.seq - 1},
        {"ack": segment.ack + distance},
        {"flags": random.getrandbits(8)},
        {"flags": segment.flags | 0xC0},
        {"options": b""},
        {
            "options": bytes(
                random.choices([0, 1, 1, 2, 3, 4, 5, 8, 10, 18], k=random.randint(1, 40))
            )
        },
        {"options": (N * random.randint(1, 3) + segment.options)[:40]},
        {"payload": random.randbytes(random.choice([1, 7, 1400, 3000]))},
        {"extras": N * 4 * random.randint(1, 10)},
        {"fragmented": True},
        {"ttl": random.choice([1, 63, 255])},
        {"tags": wire.tags(*range(1, random.randint(1, 9)))},
    ]
    return segment.but(**random.choice(changes))


def _damaged(random, frame):
    """Leaves the addresses as they are."""
    _, tcp, *_ = wire.locate(frame)
    if random.random() < 0.3:
        return frame[: random.randrange(tcp, len(frame))]
    at = random.randrange(tcp + 4, min(len(frame), tcp + 60))
    return frame[:at] + bytes([frame[at] ^ 1 << random.randrange(8)]) + frame[at + 1 :]
