"""The profiler without probes, on real servers in a network namespace of the test's own."""

import errno
import select
import socket
from contextlib import ExitStack

import pytest

from agent import sites
from agent.sites import CHEAP, CHEAP6, COSTLY, FORGED, GREEDY, ask, connect, finish, key
from levee.agent.profiler import Profiler
from xdp.wires import private_network, shell

CPU = "application_cpu_seconds"


@pytest.fixture
def stack():
    with private_network(), ExitStack() as entered:
        sites.assign_addresses()
        yield entered


def watch(stack, log=None):
    return sites.Books(stack.enter_context(Profiler(sites.ADDRESSES, [sites.PORT], None, log)))


def answer_all(books, lines):
    for line in lines:
        books.until(lambda line=line: select.select([line], [], [], 0)[0])
        finish(line)
    books.look()


def test_a_process_per_request_is_charged_to_its_client(stack, tmp_path):
    stack.enter_context(sites.shop(tmp_path))
    books = watch(stack, tmp_path / "access.log")
    stack.enter_context(ask(GREEDY, "/export?mb=40"))
    books.until(lambda: books.last.held[key(GREEDY)]["application_held_bytes"] > 38e6)
    assert books.last.held[key(GREEDY)]["application_held_bytes"] < 45e6
    costly = [ask(COSTLY, "/report?ms=500") for _ in range(2)]
    for source in (CHEAP, CHEAP6) * 3:
        answer_all(books, [ask(source)])
    answer_all(books, costly)
    assert books.spent[key(COSTLY)][CPU] == pytest.approx(1, rel=0.25)
    for source in (CHEAP, CHEAP6):
        assert books.spent[key(source)][CPU] < 0.15
        assert books.spent[key(source)]["requests"] >= 3


def test_a_thread_per_request_is_charged_to_its_client(stack, tmp_path):
    stack.enter_context(sites.shop(tmp_path, "--threads"))
    stack.enter_context(connect(GREEDY)).sendall(b"GET / HT")
    books = watch(stack, tmp_path / "access.log")
    books.until(lambda: books.last.held[key(GREEDY)]["connections"] and len(books.samples) > 3)
    for_its_own_bytes = books.spent[key(GREEDY)][CPU]
    costly = ask(COSTLY, "/report?ms=600")
    answer_all(books, [ask(CHEAP), ask(CHEAP), costly])
    assert books.spent[key(COSTLY)][CPU] == pytest.approx(0.6, rel=0.3)
    assert books.spent[key(GREEDY)][CPU] == for_its_own_bytes < 0.001
    assert books.spent[key(CHEAP)][CPU] < 0.15


def test_nginx_is_charged_to_the_client_that_it_is_stuck_on(stack, tmp_path):
    worker = stack.enter_context(sites.nginx(tmp_path, 300_000))
    slow, idle = (stack.enter_context(connect(source)) for source in (GREEDY, CHEAP6))
    slow.sendall(b"GET / HT")
    idle.sendall(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n")
    idle.recv(1000)
    for _ in range(40):  # New connections must show among many that last.
        stack.enter_context(connect(FORGED))
    books, before = watch(stack, tmp_path / "access.log"), sites.cpu_seconds(worker)
    books.until(lambda: books.last.held[key(FORGED)]["connections"] == 40)
    for _ in range(2):
        answer_all(books, [ask(COSTLY, "/costly.html"), ask(CHEAP)])
    truth = sites.cpu_seconds(worker) - before
    assert 0.6 * truth < books.spent[key(COSTLY)][CPU] <= truth + 0.02
    assert books.spent[key(GREEDY)][CPU] + books.spent[key(CHEAP6)][CPU] < 0.05 * truth


def test_only_requests_without_end_count_as_unfinished(stack, tmp_path):
    stack.enter_context(sites.nginx(tmp_path, 10))
    (tmp_path / "large.bin").write_bytes(bytes(20_000_000))
    books = watch(stack)
    idle, download = stack.enter_context(connect(CHEAP)), stack.enter_context(connect(CHEAP6))
    idle.sendall(b"GET / HTTP/1.1\r\nHost: a\r\n\r\n")
    download.sendall(b"GET /large.bin HTTP/1.1\r\nHost: a\r\n\r\n")
    download.recv(200_000, socket.MSG_WAITALL)
    reader = stack.enter_context(socket.socket())
    reader.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1)
    reader.bind((GREEDY, 0))
    reader.connect((sites.SERVER, sites.PORT))
    reader.sendall(b"GET /large.bin HTTP/1.1\r\nHost: a\r\n\r\n")
    for _ in range(237):
        stack.enter_context(connect(COSTLY)).sendall(b"GET / HT")

    def unfinished():
        return {client: n for client, held in books.last.held.items() if (n := held["unfinished"])}

    books.until(lambda: unfinished() == {key(COSTLY): 237, key(GREEDY): 1}, pause=0.2)
    assert books.last.usage["connections"] == 80  # of nginx's 300


def test_an_accept_queue_that_stands_still_is_a_full_pool(stack):
    stack.enter_context(socket.create_server((sites.SERVER, sites.PORT)))
    books = watch(stack)
    stack.enter_context(ask(CHEAP))
    assert books.look().usage["connections"] == 0
    books.until(lambda: books.last.usage["connections"] == 100)
    assert books.last.held[key(CHEAP)]["queued"] == 1
    assert books.last.held[key(CHEAP)]["unfinished"] == 0


def test_only_that_clients_connections_to_that_service_are_closed(stack):
    def connections():
        for port in (sites.PORT, 81):
            listener = socket.create_server(
                ("::", port), family=socket.AF_INET6, dualstack_ipv6=True
            )
            stack.enter_context(listener)
        ends = [(COSTLY,), (CHEAP6,), (CHEAP,), (COSTLY, 81), (COSTLY, 80, sites.OTHER_SERVER)]
        return [stack.enter_context(connect(*each)) for each in ends]

    with private_network():
        sites.assign_addresses()
        elsewhere = connections()
    lines = connections()
    sockets = watch(stack).profiler.sockets
    assert [sockets.close(key(source)) for source in (COSTLY, CHEAP6, FORGED)] == [1, 1, 0]
    for line in lines[:2]:
        assert select.select([line], [], [], 10)[0]
    errors = [line.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR) for line in lines + elsewhere]
    assert errors == [errno.ECONNRESET] * 2 + [0] * 8


def test_incomplete_datagrams_fill_reassembly_and_whole_ones_do_not(stack):
    books = watch(stack)
    assert books.last.usage["reassembly"] == 0
    sites.forge([sites.incomplete(GREEDY)] * 300)
    assert books.look().usage["reassembly"] > 1
    sites.forge([sites.incomplete(FORGED)] * 50)
    with socket.socket(socket.AF_INET6, socket.SOCK_DGRAM) as honest:
        shell("ip link set lo mtu 1280")
        honest.bind((CHEAP6, 0))
        honest.sendto(bytes(3000), (sites.SERVER6, 9))
    books.look()
    counts = {s: (c["fragments"], c["incomplete_fragments"]) for s, c in books.unproven.items()}
    assert counts == {("fragment", key(FORGED)): (50, 50), ("fragment", key(CHEAP6)): (3, 0)}
    assert not books.spent


class SteadyProbes:
    """One client's 5,000 requests a second, of 20 microseconds each, while they measure."""

    is_measuring, seconds, cpu = True, 0, 2e-5

    def set_measuring(self, is_on):
        self.is_measuring = is_on

    def pass_time(self, seconds):
        self.seconds += seconds * self.is_measuring
        return seconds

    def collect(self, sample):
        requests, self.seconds = 5000 * self.seconds, 0
        sample.spent[key(CHEAP)].add({"requests": requests, CPU: self.cpu * requests})
        if self.cpu == 0:
            sample.spent[key(COSTLY)][CPU] = requests / 5000


def test_probes_take_glimpses_of_cheap_work_and_watch_costly_work_throughout(stack):
    probes, now, requests = SteadyProbes(), 0, []
    profiler = stack.enter_context(Profiler(sites.ADDRESSES, [sites.PORT], probes))
    profiler.look(now)
    for look in range(6):
        probes.cpu = 0 if look == 5 else probes.cpu
        elapsed = probes.pass_time(0.25)
        elapsed += probes.pass_time(profiler.wake_probes(now + elapsed))
        assert probes.seconds < 0.1 * elapsed or look == 0
        now += elapsed
        requests.append(profiler.look(now).spent[key(CHEAP)]["requests"] / elapsed)
    assert requests[:5] == pytest.approx([5000] * 5)
    assert profiler.sees_costly_work
    assert probes.is_measuring
