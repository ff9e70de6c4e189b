"""Real TCP connections, and what the kernels at their ends know about them."""

import random
import socket
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from levee_lab.host import Host

# Longer than any recovery takes; a connection that is silent for this long hangs.
PATIENCE = 15.0
# Shorter than the wait for a retransmitted SYN.
PROMPTLY = 0.9

TCP_REPAIR, TCP_REPAIR_QUEUE, TCP_QUEUE_SEQ = 19, 20, 21
REPAIR_ON, REPAIR_OFF_SILENTLY = 1, -1
RECEIVE_QUEUE, SEND_QUEUE = 1, 2


@dataclass(frozen=True)
class Info:
    """Part of the kernel's `struct tcp_info`. A scale is None where scaling is off."""

    timestamps: bool
    sack: bool
    ecn: bool
    syn_data_acked: bool
    own_scale: int | None
    peer_scale: int | None
    mss: int  # payload and options, as the MSS option counts
    path_mtu: int
    unacknowledged: int
    bytes_retransmitted: int
    segments_in: int


def info(end: socket.socket) -> Info:
    raw = end.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 216)
    options, scales = raw[5], raw[6]

    def word(offset: int) -> int:
        return int(struct.unpack_from("I", raw, offset)[0])

    return Info(
        timestamps=bool(options & 1),
        sack=bool(options & 2),
        ecn=bool(options & 8),
        syn_data_acked=bool(options & 32),
        own_scale=scales >> 4 if options & 4 else None,
        peer_scale=scales & 15 if options & 4 else None,
        mss=word(16) + (12 if options & 1 else 0),
        path_mtu=word(60),
        unacknowledged=word(24),
        bytes_retransmitted=int(struct.unpack_from("Q", raw, 208)[0]),
        segments_in=word(140),
    )


def statistic(host: Host, name: str) -> int:
    """One of the host's counters, by the name that nstat gives it."""
    tables = Path(f"/proc/{host.node.pid}/net")
    lines = ((tables / "netstat").read_text() + (tables / "snmp").read_text()).splitlines()
    for names, values in zip(lines[::2], lines[1::2], strict=True):
        group, *keys = names.split()
        for key, value in zip(keys, values.split()[1:], strict=True):
            if group.rstrip(":") + key == name:
                return int(value)
    raise KeyError(name)


def receive(end: socket.socket, size: int) -> bytes:
    data, received = memoryview(bytearray(size)), 0
    while received < size:
        count = end.recv_into(data[received:])
        assert count, f"the stream ended after {received} of {size} bytes"
        received += count
    return bytes(data)


def abort(end: socket.socket) -> None:
    """Closes with a RST."""
    end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    end.close()


def vanish(end: socket.socket) -> None:
    """Closes without a packet, as a reboot would."""
    end.setsockopt(socket.IPPROTO_TCP, TCP_REPAIR, REPAIR_ON)
    end.close()


def _next_sequence_number(end: socket.socket, queue: int) -> int:
    # Repair mode forgets this option.
    reuse = end.getsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR)
    end.setsockopt(socket.IPPROTO_TCP, TCP_REPAIR, REPAIR_ON)
    end.setsockopt(socket.IPPROTO_TCP, TCP_REPAIR_QUEUE, queue)
    number = end.getsockopt(socket.IPPROTO_TCP, TCP_QUEUE_SEQ)
    end.setsockopt(socket.IPPROTO_TCP, TCP_REPAIR, REPAIR_OFF_SILENTLY)
    end.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, reuse)
    return number


@dataclass(frozen=True)
class Connection:
    client: socket.socket
    server: socket.socket

    @property
    def spliced(self) -> bool:
        """Whether the two ends number the server's bytes differently. Ask when all is read."""
        sent = _next_sequence_number(self.server, SEND_QUEUE)
        return sent != _next_sequence_number(self.client, RECEIVE_QUEUE)

    def quiet(self) -> bool:
        return info(self.client).unacknowledged == info(self.server).unacknowledged == 0

    def exchange(self, size: int = 20_000) -> float:
        """Sends `size` bytes each way at once and checks every one. Returns the seconds taken."""
        upload, download = _payloads(size)
        start = time.monotonic()
        with ThreadPoolExecutor(4) as pool:
            uploaded = pool.submit(receive, self.server, size)
            downloaded = pool.submit(receive, self.client, size)
            sends = [
                pool.submit(_send, self.client, upload),
                pool.submit(_send, self.server, download),
            ]
        seconds = time.monotonic() - start
        # Compared here, so that pytest does not print megabytes.
        whole = uploaded.result() == upload and downloaded.result() == download
        assert whole, "the data was corrupted"
        for send in sends:
            send.result()
        return seconds

    def finish(self) -> None:
        """Closes in order, the client first, and checks that no stray byte is left."""
        self.client.shutdown(socket.SHUT_WR)
        assert self.server.recv(1) == b""
        self.server.close()
        assert self.client.recv(1) == b""
        self.client.close()


@lru_cache(maxsize=8)
def _payloads(size: int) -> list[bytes]:
    return [random.Random(seed).randbytes(size) for seed in (1, 2)]


def _send(end: socket.socket, data: bytes) -> None:
    # Unlike sendall, this starts the timeout afresh whenever there is progress.
    rest = memoryview(data)
    while rest:
        rest = rest[end.send(rest) :]
