"""Servers and clients on the loopback interface of a network namespace that the caller made.

The guest imports this too, so it imports little.
"""

import os
import random
import socket
import struct
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import contextmanager
from functools import cache
from ipaddress import ip_address, ip_network

from levee.agent.costs import Cost, client_of

SERVER, SERVER6, OTHER_SERVER = "192.0.2.10", "2001:db8:5::10", "192.0.2.11"
ADDRESSES = [ip_network(SERVER), ip_network(SERVER6)]
PORT = 80
COSTLY, CHEAP, GREEDY, FORGED = (f"198.51.100.{host}" for host in range(1, 5))
CHEAP6 = "2001:db8:c::1"
NGINX = """
daemon off;
user root;
pid nginx.pid;
events { worker_connections 300; }
http {
    access_log access.log;
    client_body_temp_path temp;
    fastcgi_temp_path temp;
    proxy_temp_path temp;
    scgi_temp_path temp;
    uwsgi_temp_path temp;
    sendfile on;
    gzip on;
    gzip_comp_level 9;
    server { listen 80; listen [::]:80; listen 81; root .; }
}
"""


def assign_addresses():
    commands = [
        "link set lo up",
        *(f"address add {each} dev lo" for each in ("192.0.2.1/24", "198.51.100.254/24")),
        *(f"address add {each} dev lo nodad" for each in (SERVER6, CHEAP6)),
    ]
    with open("/proc/sys/net/ipv6/conf/lo/disable_ipv6", "w") as setting:
        setting.write("0")
    subprocess.run(["ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


@cache
def key(address):
    return client_of(ip_address(address).packed)


@contextmanager
def _running(*command):
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def shop(folder, *options):
    (folder / "index.html").write_text("The site is up.")
    (folder / "access.log").touch()
    with _running(
        sys.executable, "-m", "levee_lab.agents.shop", str(PORT), folder, *options
    ) as process:
        assert process.stdout.readline()
        yield process


@contextmanager
def nginx(folder, costly_bytes):
    """`/costly.html` is text of two letters, on which gzip works hardest. Yields the worker."""
    (folder / "index.html").write_text("The site is up.")
    (folder / "costly.html").write_bytes(
        random.Random(1).randbytes(costly_bytes).translate(b"ab" * 128)
    )
    (folder / "nginx.conf").write_text(NGINX)
    with _running("nginx", "-p", folder, "-c", "nginx.conf", "-e", "stderr") as master:
        while master.poll() is None and not (worker := children(master.pid)):
            time.sleep(0.02)
        yield int(worker)


def _text(path):
    with open(path) as file:
        return file.read()


def cpu_seconds(pid):
    """With that of the children that it has waited for."""
    return sum(map(int, _text(f"/proc/{pid}/stat").split()[13:17])) / os.sysconf("SC_CLK_TCK")


def children(pid):
    return _text(f"/proc/{pid}/task/{pid}/children")


def connect(source, port=PORT, server=None):
    server = server or (SERVER6 if ":" in source else SERVER)
    return socket.create_connection((server, port), 60, (source, 0))


def ask(source, path="/", port=PORT, server=None):
    line = connect(source, port, server)
    headers = "Host: a\r\nAccept-Encoding: gzip\r\nConnection: close"
    line.sendall(f"GET {path} HTTP/1.1\r\n{headers}\r\n\r\n".encode())
    return line


def finish(line):
    with line, line.makefile("rb") as answer:
        assert b" 200 " in answer.read()[:20]


def forge(packets):
    """Each is its source, its protocol, its fragment's word and its payload."""
    with socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_RAW) as raw:
        for number, (source, protocol, place, payload) in enumerate(packets, 1):
            header = struct.pack("!B3xHHBB2x", 0x45, number, place, 64, protocol)
            ends = socket.inet_aton(source) + socket.inet_aton(SERVER)
            raw.sendto(header + ends + payload, (SERVER, 0))


def incomplete(source):
    return source, socket.IPPROTO_UDP, 0x2001, bytes(8)


class Books:
    """Adds up what a profiler finds."""

    def __init__(self, profiler):
        self.profiler = profiler
        self.samples = []
        self.spent, self.unproven = defaultdict(Cost), defaultdict(Cost)
        self.look()

    def look(self):
        now = time.monotonic()
        self.last = self.profiler.look(now)
        self.samples.append((now, self.last))
        for totals, found in ((self.spent, self.last.spent), (self.unproven, self.last.unproven)):
            for source, cost in found.items():
                totals[source].add(cost)
        return self.last

    def until(self, condition, pause=0.04):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline, self.last
            time.sleep(pause)
            self.look()
