"""Real requests through HAProxy and the clerk."""

import base64
import re
import socket
import time
from contextlib import ExitStack, contextmanager
from functools import partial

import psutil
import pytest
from websocket import WebSocketBadStatusException, create_connection

from gate.visitor import HOME_ADDRESS, TRUSTING, Visitor, connect, exchange, request
from levee.gate import haproxy_config
from levee.gate.engine import Pace
from levee.gate.events import NOBODY
from levee_lab import browser, yard
from levee_lab.waiting import wait_until

PROXY, MONITOR = "198.51.100.200", "198.51.100.201"
STRICT, BOUND = "192.0.2.11", "192.0.2.70"
CLOSE, BROWSER = "Connection: close", "Accept: text/html"
# More than fit on one line of a pattern file.
MANY_PATHS = [f"/shop-{number}/*/stock" for number in range(1000)]
WEB = {
    "difficulty": 4,
    "certificate": "cert.pem",
    "key": "key.pem",
    "proxies": PROXY,
    "exempt_addresses": MONITOR,
    "exempt_paths": ["/feed.xml", "/api/", "/*.git", *MANY_PATHS, "/café menu"],
}


@pytest.fixture(scope="module")
def gate(host, folder):
    def small(name, address, **options):
        options["difficulty"] = 4
        return yard.web_service(options, folder, name=name, address=address, ports=[80])

    services = (
        yard.web_service(WEB, folder, admission=True),
        small("strict", STRICT, pass_requests=40, pass_rate=3, pass_outstanding=2),
        small("bound", "192.0.2.64/28", bind_address=True),
        small("neighbour", "192.0.2.80/28", ban_rate=1, pass_rate=1),
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(haproxy_config, "HEADER_SECONDS", 1)
        with yard.Yard(host, folder, *services) as gate:
            yield gate


pytestmark = pytest.mark.usefixtures("gate", "origin")


def statuses(replies):
    return [int(code) for code in re.findall(rb"HTTP/1\.[01] (\d{3}) ", replies)]


def minted(gate, number=0, seconds=3600, cost=1):
    site = gate.sites[number]
    return f"{site.cookie(secure=False)}={site.passes.issue(time.time() + seconds, cost)}"


@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize(
    ("source", "server"), [(HOME_ADDRESS, yard.ADDRESS), ("2001:db8:c::10", f"[{yard.ADDRESS6}]")]
)
def test_a_solution_lets_in_a_visitor_whose_address_the_server_sees(origin, scheme, source, server):
    with Visitor(source, f"{scheme}://{server}") as visitor:
        challenge = visitor.get("/")
        assert (challenge.status_code, challenge.headers["cache-control"]) == (503, "no-store")
        assert not origin.seen
        assert visitor.earn().startswith("__Host-") == (scheme == "https")
        assert visitor.post("/form", content=b"x" * 100_000).status_code == 200
    (seen,) = origin.seen
    assert (seen.client, seen.secure, len(seen.body)) == (source, scheme == "https", 100_000)


def test_a_solution_counts_once():
    with Visitor() as visitor:
        answer = browser.solved(*visitor.puzzle())
        assert [visitor.get(answer).status_code for _ in range(2)] == [303, 503]


def test_forged_expired_and_foreign_passes_are_challenged(gate, origin):
    good = minted(gate)
    name, token = good.split("=")
    expiry, body, seal = token.split(".")
    assert statuses(exchange(request("/good", f"Cookie: a=b; {good}; c=d", CLOSE))) == [200]
    for bad in (
        f"{name}={int(expiry) + 1}.{body}.{seal}",
        f"{name}={expiry}.0{body[1:]}.{seal}",
        f"{name}={expiry}.{body}.{seal[:-1]}",
        f"{name}={expiry}.{body}.",
        f"{name}={expiry}.{body}",
        f"{name}=",
        f"{name}={minted(gate, 1).split('=')[1]}",
        f"{name}={gate.sites[0].challenges.issue(time.time() + 60)}",
        minted(gate, seconds=-2),
    ):
        assert statuses(exchange(request("/bad", f"Cookie: {bad}", CLOSE))) == [503], bad
    assert origin.targets == ["/good"]


def test_every_pipelined_request_is_checked(gate, origin):
    cookie = f"Cookie: {minted(gate)}"
    pipeline = request("/1", cookie) + request("/2") + request("/3", cookie, CLOSE)
    assert statuses(exchange(pipeline)) == [200, 503, 200]
    assert origin.targets == ["/1", "/3"]


def test_websockets_need_a_pass_and_then_work(gate):
    url = f"ws://{yard.ADDRESS}/echo"
    with connect() as line, pytest.raises(WebSocketBadStatusException, match="503"):
        create_connection(url, socket=line)
    with connect() as line:
        talk = create_connection(url, socket=line, cookie=minted(gate))
        talk.send("hello")
        assert talk.recv() == "HELLO"


def test_an_upgrade_that_the_server_ignores_opens_no_tunnel(gate, origin):
    upgrade = request("/1", f"Cookie: {minted(gate)}", "Connection: upgrade", "Upgrade: other")
    assert statuses(exchange(upgrade + request("/2", CLOSE))) == [200, 503]
    assert origin.targets == ["/1"]


def test_no_upgrade_to_http_2_is_passed_on(origin):
    exchange(request("/robots.txt", "Connection: upgrade, close", "Upgrade: h2c"))
    assert "upgrade" not in origin.seen[0].headers


@pytest.mark.parametrize("tactic", ["slow body", "long body", "reads nothing"])
def test_stalled_answers_hold_up_no_other(gate, tactic):
    asked = request("/.levee/answer") * 300
    if size := {"slow body": 100, "long body": 20_000}.get(tactic):
        asked = request("/.levee/answer", "Content-Length: 100000", method="POST") + b"x" * size
    before = gate.call(gate.engine.traffic())[0].requests
    with ExitStack() as stack:
        for _ in range(8):
            line = stack.enter_context(connect("198.51.100.99"))
            line.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            line.sendall(asked)
        counts = []

        def stalled():
            time.sleep(0.2)
            counts.append(gate.call(gate.engine.traffic())[0].requests)
            return counts[-2:] == [counts[-1]] * 2

        wait_until(stalled, "them to stall", 60)
        assert counts[-1] - before < 8 * 300
        with Visitor() as visitor:
            assert visitor.get(browser.solved(*visitor.puzzle()), timeout=5).status_code == 303


@pytest.mark.parametrize(
    ("headers", "is_part"),
    [
        ({"accept": "image/avif,*/*"}, True),
        ({"accept": "*/*", "referer": "http://site.example/"}, True),
        ({"accept": "*/*", "sec-fetch-mode": "no-cors"}, True),
        ({"accept": "text/html,*/*", "referer": "http://site.example/"}, False),
        ({"accept": "*/*"}, False),
    ],
)
def test_the_parts_of_a_page_are_told_from_the_page(headers, is_part):
    with Visitor() as visitor:
        reply = visitor.get("/", headers=headers)
    assert (reply.status_code, browser.puzzle(reply.content) is None) == (503, is_part)


@pytest.mark.parametrize("method", ["POST", "PUT", "DELETE"])
def test_a_challenged_post_is_refused_and_leads_nowhere(origin, method):
    with Visitor() as visitor:
        refusal = visitor.request(method, "/order", content=b"a=b")
    assert (refusal.status_code, refusal.headers["cache-control"]) == (403, "no-store")
    assert "not sent" in refusal.text
    assert not re.search("location|refresh|<script", f"{refusal.headers}{refusal.text}")
    assert not origin.seen


@pytest.mark.parametrize(
    ("asked", "location"),
    [
        (b"/a/b?c=d&e=%2F", "/a/b?c=d&e=%2F"),
        (b"//evil.example/", "/.//evil.example/"),
        (b"/\\evil.example", "/%5Cevil.example"),
        (b"https://evil.example/", "/"),
        (b"/\r\nset-cookie: a=b", "/%0D%0Aset-cookie:%20a=b"),
    ],
)
def test_the_way_back_stays_on_the_site(asked, location):
    with Visitor() as visitor:
        to = base64.urlsafe_b64encode(asked).decode().rstrip("=")
        answer = visitor.get(f"{browser.solved(*visitor.puzzle())}&to={to}")
    assert answer.headers["location"] == location


@pytest.mark.parametrize("target", ['/"><script>alert(1)</script>%[src]', "/" + "x" * 12_000])
def test_the_page_holds_none_of_the_visitors_text(target):
    page = exchange(request(target, CLOSE))
    assert statuses(page) == [503]
    assert browser.puzzle(page)
    assert b"alert(1)" not in page
    assert page.rstrip().endswith(b"</html>")


@pytest.mark.parametrize(
    "headers",
    [
        ["Content-Length: 3", "Content-Length: 4"],
        ["Content-Length: +3"],
        ["Content-Length:"],
        ["Transfer-Encoding: chunked, chunked"],
        ["Transfer-Encoding: identity"],
        ["Transfer-Encoding : chunked"],
        ["Nul: a\0b"],
        ["Big: " + "x" * 20_000],
        [f"Many{n}: x" for n in range(200)],
    ],
    ids=lambda headers: repr(headers[0][:30]),
)
def test_malformed_requests_are_refused_even_with_a_pass(gate, origin, headers):
    bad = request("/", f"Cookie: {minted(gate)}", *headers, method="POST") + b"0\r\n\r\n"
    assert statuses(exchange(bad)) == [400]
    assert not origin.seen


CHUNKED = "Transfer-Encoding: chunked"
CHUNKS = b"3\r\nabc\r\n0\r\n\r\n"


@pytest.mark.parametrize("length", [3, len(CHUNKS), 200])
@pytest.mark.parametrize("order", [1, -1])
def test_two_kinds_of_length_are_refused(gate, origin, length, order):
    cookie, lengths = f"Cookie: {minted(gate)}", [f"Content-Length: {length}", CHUNKED][::order]
    plain = request("/", cookie, CHUNKED, method="POST") + CHUNKS
    ambiguous = request("/", cookie, *lengths, method="POST") + CHUNKS + request("/smuggled")
    assert statuses(exchange(plain + ambiguous)) == [200, 400]
    assert [seen.body for seen in origin.seen] == [b"abc"]


def test_chunks_may_be_cut_anywhere(gate, origin):
    head = request("/", f"Cookie: {minted(gate)}", CHUNKED, method="POST")
    with connect() as line:
        line.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for cut in range(len(CHUNKS)):
            line.sendall(head + CHUNKS[:cut])
            time.sleep(0.005)
            line.sendall(CHUNKS[cut:])
            assert statuses(line.recv(4096)) == [200]
    assert {seen.body for seen in origin.seen} == {b"abc"}


def test_two_kinds_of_length_that_leave_no_trace_smuggle_nothing(gate, origin):
    head = request("/", f"Cookie: {minted(gate)}", "Content-Length: 0", CHUNKED, method="POST")
    replies = exchange(head + CHUNKS + request("/smuggled"))
    assert len(statuses(replies)) == 1
    assert origin.targets == ["/"]
    assert not {"content-length", "transfer-encoding"} <= origin.seen[0].headers.keys()


def test_a_dripping_body_takes_no_place_at_the_server(gate, origin):
    cookie, length = f"Cookie: {minted(gate)}", "Content-Length: 2"
    before = gate.call(gate.engine.traffic())[0].forwarded
    with connect() as holder, connect() as stranger:
        holder.sendall(request("/form", cookie, length, method="POST") + b"a")
        stranger.sendall(request("/robots.txt", length, method="POST") + b"a")
        assert statuses(stranger.recv(4096)) == [403]
        assert gate.call(gate.engine.traffic())[0].forwarded == before
        holder.sendall(b"b")
        assert statuses(holder.recv(4096)) == [200]
    assert [seen.body for seen in origin.seen] == [b"ab"]


def test_tls_that_drips_is_closed_in_the_handshake_and_after_it(host, folder, monkeypatch):
    def drips_until_closed(line, data):
        line.settimeout(0.1)
        for byte in data:
            try:
                line.send(bytes([byte]))
                return line.recv(4096)
            except TimeoutError:
                continue
            except ConnectionError:
                return b""
        return None

    monkeypatch.setattr(haproxy_config, "SILENCE_SECONDS", 1)
    place = "192.0.2.20", 443
    with yard.Yard(host, folder, yard.web_service(WEB, folder, address=place[0], ports=[443])):
        with socket.create_connection(place) as line:
            assert drips_until_closed(line, b"\x16\x03\x01\x20\x00" + bytes(300)) == b""
        with TRUSTING.wrap_socket(socket.create_connection(place)) as line:
            assert statuses(drips_until_closed(line, request("/" + "x" * 300))) == [408]


def test_a_header_in_pieces_arrives_whole_and_an_unfinished_one_never(gate, origin):
    whole = request("/pieces", f"Cookie: {minted(gate)}", CLOSE)
    with connect() as line:
        line.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for at in range(0, len(whole), 7):
            line.sendall(whole[at : at + 7])
        assert statuses(line.recv(4096)) == [200]
    assert statuses(exchange(whole[:-2])) == [408]
    assert origin.targets == ["/pieces"]


@pytest.mark.parametrize(
    ("target", "status"),
    [
        ("/feed.xml?page=2", 200),
        ("/api", 200),
        ("/api/v1/things", 200),
        ("/levee.git/info/refs?service=git-upload-pack", 200),
        ("/caf%C3%A9%20menu", 200),
        ("/robots.txt", 200),
        ("/.well-known/acme-challenge/abc", 200),
        ("/feedaxml", 503),
        ("/apiary", 503),
        ("/search?/api/", 503),
        ("/search/x.git", 503),
        ("/api/../search", 503),
        ("/api/%2E%2e/search", 503),
        ("/api/..;/search", 503),
        ("/api/%252e%252e/search", 503),
        ("/shop-999/7/stock", 200),
        ("/shop-1000/7/stock", 503),
    ],
)
def test_exempt_paths(target, status):
    assert statuses(exchange(request(target, CLOSE))) == [status]


@pytest.mark.parametrize(
    ("source", "forwarded", "status"),
    [
        (MONITOR, "", 200),
        (HOME_ADDRESS, MONITOR, 503),
        (PROXY, MONITOR, 200),
        (PROXY, f"{MONITOR}, {PROXY}", 200),
        (PROXY, f"{MONITOR}, {HOME_ADDRESS}", 503),
        (PROXY, f"{MONITOR}, unknown", 503),
        (PROXY, f"{MONITOR}, {PROXY}, unknown", 503),
    ],
)
def test_only_a_proxy_is_believed_about_its_client(source, forwarded, status):
    asked = request("/", f"X-Forwarded-For: {forwarded}", CLOSE)
    assert statuses(exchange(asked, source=source)) == [status]


def test_the_paths_that_are_exempt_by_default_are_no_way_in_for_a_flood():
    flood = request("/robots.txt") * 300 + request("/robots.txt", CLOSE)
    replies = statuses(exchange(flood, server=BOUND))
    assert (replies[0], replies[-1]) == (200, 503)
    assert replies.count(200) < 150


def test_a_pass_moves_with_its_holder_unless_it_is_bound():
    for server, elsewhere in ((yard.ADDRESS, 200), (BOUND, 503)):
        with Visitor(site=f"http://{server}") as visitor:
            asked = request("/", f"Cookie: {visitor.earn()}", CLOSE)
        assert statuses(exchange(asked, server=server)) == [200]
        assert statuses(exchange(asked, server=server, source="198.51.100.11")) == [elsewhere]


def test_a_pass_has_a_rate_and_runs_out(gate):
    def use(cookie, times):
        asked = request("/", f"Cookie: {cookie}") * times + request("/robots.txt", CLOSE)
        return statuses(exchange(asked, server=STRICT))[:-1]

    assert use(minted(gate, 1), 42) == [200] * 30 + [429] * 10 + [503] * 2
    assert use(minted(gate, 1, cost=4), 11) == [200] * 10 + [503]


def test_a_pass_has_only_so_many_requests_outstanding(gate, origin):
    cookie = f"Cookie: {minted(gate, 1)}"
    origin.release.clear()
    with connect(server=STRICT) as one, connect(server=STRICT) as two:
        for line in (one, two):
            line.sendall(request("/hold", cookie))
        wait_until(lambda: len(origin.seen) == 2, "both to reach the server")
        assert statuses(exchange(request("/", cookie, CLOSE), server=STRICT)) == [429]
        origin.release.set()
        assert statuses(one.recv(4096) + two.recv(4096)) == [200, 200]
        assert statuses(exchange(request("/", cookie, CLOSE), server=STRICT)) == [200]


@contextmanager
def paced(gate, origin, pace):
    origin.release.clear()
    gate.call(gate.engine.pace(0, pace))
    try:
        with ExitStack() as stack:
            yield lambda *asked: stack.enter_context(connect()).sendall(request(*asked))
    finally:
        origin.release.set()
        gate.call(gate.engine.pace(0, Pace()))


def queued(gate, count):
    wait_until(lambda: gate.call(gate.engine.traffic())[0].queued == count, f"{count} to wait")


def test_those_who_have_asked_for_least_leave_the_queue_first(gate, origin):
    heavy, light = (f"Cookie: {minted(gate)}" for _ in range(2))
    exchange(request("/", heavy) * 20 + request("/", heavy, CLOSE))
    origin.seen.clear()
    with paced(gate, origin, Pace(main=1)) as ask:
        ask("/hold", heavy)
        wait_until(lambda: origin.seen, "it to take the slot")
        for place, turn in enumerate([("/first", heavy), ("/heavy", heavy), ("/light", light)], 1):
            ask(*turn)
            queued(gate, place)
        origin.release.set()
        wait_until(lambda: len(origin.seen) == 4, "all to be served")
    assert origin.targets == ["/hold", "/first", "/light", "/heavy"]


def test_a_full_narrow_lane_refuses_the_hasty_and_holds_up_no_other_visitor(gate, origin):
    def use(cookie, times, *headers):
        asked = request("/", cookie, *headers) * (times - 1) + request("/", cookie, *headers, CLOSE)
        return statuses(exchange(asked))

    def waited():
        return f"Cookie: {minted(gate, cost=4)}"

    hasty, calm = (f"Cookie: {minted(gate)}" for _ in range(2))
    with paced(gate, origin, Pace(strained=True)) as ask:
        assert use(hasty, 60) == [200] * 60, "with room in the lane, haste is no fault"
        origin.seen.clear()
        ask("/hold", waited())
        wait_until(lambda: origin.seen, "it to take the slot")
        for _ in range(101):
            ask("/", waited())
        queued(gate, 101)
        assert use(hasty, 20)[-1] == 429
        assert use(calm, 1) + use(calm, 100, "Accept: image/*") == [200] * 101
        origin.release.set()
        wait_until(lambda: len(origin.seen) == 203, "the lane to be served")
        gate.call(gate.engine.pace(0, Pace(strained=True, jammed=True)))
        assert use(f"Cookie: {minted(gate)}", 9) == [200] * 7 + [429] * 2, "nor may it fill again"
        assert use(waited(), 3) == [200] * 3


def test_a_crowd_that_cannot_answer_gets_the_room_that_is_left(gate, origin, monkeypatch):
    def ask(number, *asked, times=1, body=b"", **how):
        last = request(*asked, CLOSE, **how) + body
        together = request(*asked) * (times - 1) + last
        return statuses(exchange(together, source=f"198.51.100.{number}"))

    with monkeypatch.context() as patch:
        patch.setattr(gate.engine, "guard", partial(gate.engine.guard, lenient=True))
        gate.call(gate.guard())
        assert ask(30, "/", times=6) == [200] * 4 + [503] * 2, "bots still give themselves away"
        assert ask(31, "/", "Content-Length: 1", BROWSER, method="POST", body=b"a") == [200]
        assert ask(31, "/", BROWSER) + ask(31, "/.levee/answer") == [503, 503]
        assert statuses(exchange(request("/", CLOSE), server=STRICT)) == [503], "no admission"
        origin.seen.clear()
        with paced(gate, origin, Pace(main=1)) as hold:
            hold("/hold", f"Cookie: {minted(gate)}")
            wait_until(lambda: origin.seen, "it to take the slot")
            hold("/", f"Cookie: {minted(gate)}")
            queued(gate, 1)
            assert ask(32, "/") == [503]
            origin.release.set()
            wait_until(lambda: len(origin.seen) == 2, "both to be served")
    gate.call(gate.guard())
    assert ask(32, "/") == [503]


def test_a_calm_gate_challenges_nobody_and_lets_its_connections_go(gate):
    gate.guarded.remove(0)
    try:
        wait_until(lambda: statuses(exchange(request("/", CLOSE))) == [200], "calm")
        assert statuses(exchange(request("/"))) == [200]
    finally:
        gate.guarded.add(0)
        gate.call(gate.guard())


def test_haproxy_finds_no_fault_in_its_config(gate):
    assert "config :" not in gate.call(gate.engine.command("show startup-logs"))


def test_neither_process_is_root(gate):
    for process in (gate.engine.haproxy, gate.engine.clerk):
        assert set(psutil.Process(process.pid).uids()) == {NOBODY}


def test_bots_are_found_out_even_with_a_pass_but_not_beside_a_visitor(gate):
    """Sixty bots make a botnet. Two overuse passes, and two have a visitor beside them."""
    server = "192.0.2.81"
    sources = [f"198.51.100.{n}" for n in range(100, 160)]
    with Visitor(site=f"http://{server}") as visitor:
        visit = request("/", f"Cookie: {visitor.earn()}", CLOSE)
    for source in sources[:2]:
        assert statuses(exchange(visit, source=source, server=server)) == [200]
    cookies = {source: [f"Cookie: {minted(gate, 3)}"] for source in sources[1:3]}
    hexes = [socket.inet_aton(source).hex() for source in sources]

    def pester():
        for source in sources:
            own = cookies.get(source, [])
            exchange(
                request("/", *own) * 3 + request("/", *own, CLOSE), source=source, server=server
            )
        time.sleep(0.1)
        return gate.bots >= set(hexes[2:])

    wait_until(pester, "the bots to be found out", 60)
    assert not gate.bots.intersection(hexes[:2])
