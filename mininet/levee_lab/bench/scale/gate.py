"""The gate with a usual load and with ten times as much, in each thing that can grow.

Most figures are CPU time, which other work on the machine disturbs least.
"""

import re
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from http.client import HTTPConnection
from itertools import islice
from pathlib import Path

import psutil

from levee.gate import pages, users
from levee.gate.engine import Pace
from levee.gate.methods.captcha import Captcha
from levee.gate.site import Site as GatedSite
from levee_lab import browser, plan, website, yard
from levee_lab.bench import gate_load
from levee_lab.bench.results import Result, at_most, expect
from levee_lab.bench.scale.growth import FLAT, compared, growth
from levee_lab.bench.sites import WEB, Site, Sites
from levee_lab.bench.timers import cpu_seconds, timed_output
from levee_lab.host import Host, python
from levee_lab.linux import raise_file_limit
from levee_lab.protection import Table
from levee_lab.waiting import wait_until

_URL = f"http://{yard.ADDRESS}/"
_PEERS = "192.0.2.0/24"
"""On loopback all clients have one address, which only a proxy may do in such numbers."""
_VISITOR = "198.51.100.10"
_PASSWORD = "sesame"
_WIDE_LANE = 4096
"""What the pacer comes to with a server this quick."""
_IDLE_SECONDS = 2
_HANDSHAKE_SECONDS = 3
_REQUESTS_A_CLIENT = 5
_WARM_UP = 10
_PATIENCE_SECONDS = 60


def run(sites: Sites) -> Iterator[Result]:
    raise_file_limit()
    for part in (_traffic, _challenges, _commands, _services, _bans):
        with sites.apart() as own:
            yield from part(own)


def _microseconds_each(gate: yard.Yard, job: Callable[[], int]) -> float:
    """What the engine spends on each of the things that the job does and counts."""
    pids = gate.engine.haproxy.pid, gate.engine.clerk.pid
    before, count = cpu_seconds(*pids), job()
    return 1e6 * (cpu_seconds(*pids) - before) / count


def _traffic(sites: Sites) -> Iterator[Result]:
    host, folder = sites.enter_context(yard.sealed_host()), sites.folder()
    host.run(
        *("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"),
        *("-nodes", "-subj", "/CN=site", "-keyout", folder / "key", "-out", folder / "chain"),
    )
    tls = f"ssl_certificate {folder}/chain; ssl_certificate_key {folder}/key;"
    gate_load.server(sites, sites, host, f"listen {yard.SERVER_PORTS[443]} ssl backlog=4096; {tls}")
    options = gate_load.UNLIMITED | {"proxies": _PEERS, "certificate": "chain", "key": "key"}
    gate = sites.enter_context(yard.Yard(host, folder, yard.web_service(options, folder)))
    gate.call(gate.engine.pace(0, Pace(main=_WIDE_LANE)))

    def timed(script: Path, url: str = _URL, connections: int = gate_load.CONNECTIONS) -> float:
        seconds = 1 if url == _URL else _HANDSHAKE_SECONDS
        load = partial(gate_load.wrk, host, script, url, connections=connections, seconds=seconds)
        return _microseconds_each(gate, lambda: load().checked(refused=False).requests)

    def holders(passes: int = 1000, size: int = 0) -> float:
        cookies = gate_load.cookies(gate, passes)
        return timed(gate_load.in_turn(sites, (f"{each}; more={'x' * size}" for each in cookies)))

    def clients(url: str, count: int) -> float:
        cookies = gate_load.cookies(gate, count, secure=url != _URL)
        return timed(gate_load.in_turn(sites, cookies, _REQUESTS_A_CLIENT * count), url, count)

    def upload(megabytes: int) -> float:
        cookie, body = gate_load.cookies(gate, 1)[0].split(": "), bytes(megabytes * 10**6)

        def post() -> int:
            with host.entered(), closing(HTTPConnection(yard.ADDRESS)) as line:
                for _ in range(rounds := 3):
                    line.request("POST", "/", body, {cookie[0]: cookie[1]})
                    expect(_status(line), 200)
            return rounds

        return _microseconds_each(gate, post) / 1000

    unit, secure = "µs of CPU", _URL.replace("http", "https")
    clients(secure, _WARM_UP)
    yield growth("A request", "clients at once", 200, partial(clients, _URL), unit, FLAT)
    yield growth("A request", "TLS clients at once", 50, partial(clients, secure), unit, FLAT)
    yield growth("A request", "pass holders", 2000, holders, unit, FLAT)
    yield growth("A request", "bytes of headers", 1400, lambda n: holders(size=n), unit)
    yield growth("An upload", "megabytes", 5, upload, "ms of CPU")


def _challenges(sites: Sites) -> Iterator[Result]:
    host, folder = sites.enter_context(yard.sealed_host()), sites.folder()
    usual_users, usual_paths = 1000, 20
    options: dict[str, Table] = {"work": {"difficulty": 1}, "captcha": {"challenge": "captcha"}}
    for scale in (1, 10):
        _register(folder / f"users{scale}", scale * usual_users)
        paths = [f"/api/*/part{n}" for n in range(scale * usual_paths)]
        options[f"digest{scale}"] = {"challenge": "digest", "users": f"users{scale}"}
        options[f"paths{scale}"] = {"exempt_paths": paths}
    addresses = {name: f"192.0.2.{n}" for n, name in enumerate(options, 10)}
    services = (
        yard.web_service(options[name], folder, name=name, address=address, ports=[80])
        for name, address in addresses.items()
    )
    gate = sites.enter_context(yard.Yard(host, folder, *services))
    gated = {site.service.name: site for site in gate.sites}

    def visitors(name: str, answer: _Answer, count: int) -> float:
        def visit(count: int) -> int:
            with host.entered():
                line = HTTPConnection(addresses[name], source_address=(_VISITOR, 0))
                with closing(line):
                    for _ in range(count):
                        line.request("GET", "/")
                        challenge = line.getresponse()
                        text = f"{challenge.headers}{challenge.read().decode()}"
                        answer(line, gated[name], text)
            return count

        visit(_WARM_UP)
        return _microseconds_each(gate, partial(visit, count))

    def strangers(count: int) -> float:
        script = gate_load.script(sites, _EACH_FOR_ANOTHER_PATH)
        url = f"http://{addresses[f'paths{count // usual_paths}']}/"
        load = partial(gate_load.wrk, host, script, url)
        return _microseconds_each(gate, lambda: load().checked(refused=True).requests)

    def sign_in(count: int) -> float:
        return visitors(f"digest{count // usual_users}", _sign_in, 200)

    unit = "µs a visitor"
    yield growth("A proof of work", "visitors", 100, partial(visitors, "work", _prove), unit, FLAT)
    yield growth(
        "A CAPTCHA", "visitors", 10, partial(visitors, "captcha", _read_picture), unit, FLAT
    )
    yield growth("A Digest login", "users", usual_users, sign_in, unit, FLAT)
    yield growth("A challenge", "exempt paths", usual_paths, strangers, "µs of CPU", FLAT)


_Answer = Callable[[HTTPConnection, GatedSite, str], None]
"""Takes the challenge's headers and page."""
_EACH_FOR_ANOTHER_PATH = """
local turn = 0
function request()
  turn = turn + 1
  return wrk.format(nil, "/api/" .. turn .. "/search")
end
"""


def _prove(line: HTTPConnection, site: GatedSite, text: str) -> None:
    line.request("GET", browser.solved(_challenge(text), site.gate.difficulty))
    expect(_status(line), 303)


def _read_picture(line: HTTPConnection, site: GatedSite, text: str) -> None:
    challenge = _challenge(text)
    line.request("GET", f"{pages.PICTURE_PATH}?challenge={challenge}")
    expect(_status(line), 200)
    typed = Captcha(site.challenges).text(challenge)
    line.request("GET", f"{pages.ANSWER_PATH}?challenge={challenge}&text={typed}")
    expect(_status(line), 303)


def _sign_in(line: HTTPConnection, site: GatedSite, text: str) -> None:
    nonce, md5 = _challenge(text), partial(users.hashed, "MD5")
    proof = md5(md5("user0", site.users.realm, _PASSWORD), nonce, "1:c:auth", md5("GET:/"))
    fields = f'username="user0", uri="/", nonce="{nonce}", nc=1, cnonce=c, qop=auth'
    line.request("GET", "/", headers={"Authorization": f"Digest {fields}, response={proof}"})
    expect(_status(line), 307)


def _challenge(text: str) -> str:
    return str(re.findall(r'(?:challenge|nonce)="?([\w.-]+)', text)[0])


def _register(file: Path, count: int) -> None:
    registered = users.Users()
    for each in range(count):
        registered.set_password(f"user{each}", _PASSWORD)
    users.write(file, registered)


def _commands(sites: Sites) -> Iterator[Result]:
    def seconds(*arguments: str | Path) -> float:
        return timed_output(python("levee", "gate", *arguments), b"new\n")[0]

    def add_user(count: int) -> float:
        _register(file := sites.folder() / "users", count)
        spent = seconds("user", file, "ada")
        expect(len(users.read(file).hashes), count + 1)
        return spent

    yield growth("levee gate user", "users", 1000, add_user, "s")
    yield Result("levee gate nginx", [seconds("nginx")], "s", at_most(0.3))


def _services(sites: Sites) -> Iterator[Result]:
    usual, figures = 10, []
    for count in (usual, 10 * usual):
        with sites.apart() as own:
            figures.append(_gate_services(own, count))
    works = [
        ("A reload", "s"),
        ("The controller and the engine at rest", "% of a core"),
        ("The engine's memory", "MB"),
    ]
    for (work, unit), pair in zip(works, zip(*figures, strict=True), strict=True):
        yield compared(work, "gated services", usual, pair, unit)


def _gate_services(sites: Sites, count: int) -> tuple[float, float, float]:
    pool = plan.FORGED_IPV4.subnets(new_prefix=30)
    prefixes = list(islice(pool, 1, count + 1))

    def services(difficulty: int) -> list[Table]:
        table = {"ports": [website.PORT], "gate": {"difficulty": difficulty}}
        return [table | {"name": f"web{n}", "address": str(p)} for n, p in enumerate(prefixes)]

    site = sites.levee(services(16), 0)
    network = site.network
    network.router.ip(*(f"route add {prefix} via {plan.SERVER.ipv4}" for prefix in prefixes))
    network.server.ip(*(f"route add local {prefix} dev lo" for prefix in prefixes))
    sites.serve(network.server)

    def are_probed() -> bool:
        gates = [service["defences"]["gate"] for service in site.status()["services"]]
        known = {each["address"] for gate in gates for each in gate["servers"] if each["speaks"]}
        unknown = {str(address) for prefix in prefixes for address in prefix} - known
        for address in unknown:
            expect(_get(network.client, address), 200)
        time.sleep(0.2)
        return not unknown

    wait_until(are_probed, "each server to be probed", _PATIENCE_SECONDS)
    site.configure(services(17))
    began = time.monotonic()
    expect(site.command("reload").returncode, 0)
    reloading = time.monotonic() - began
    engine = site.status()["gate"]["processes"].values()
    before = cpu_seconds(site.process.pid, *engine)
    time.sleep(_IDLE_SECONDS)
    share = (cpu_seconds(site.process.pid, *engine) - before) / _IDLE_SECONDS
    return reloading, 100 * share, sum(psutil.Process(p).memory_info().rss for p in engine) / 1e6


def _bans(sites: Sites) -> Iterator[Result]:
    """The bots are those that a trusted proxy forwards, so that `wrk` can be all of them."""
    gate = {"always": True, "proxies": plan.CLIENT.ipv4, "ban_rate": 1}
    site = sites.levee([{**WEB, "gate": gate}], 0)
    client, bots = site.network.client, plan.FORGED_IPV4.hosts()
    sites.serve(site.network.server)
    wait_until(lambda: _get(client, plan.SERVER.ipv4) == 503, "a challenge", _PATIENCE_SECONDS)
    usual, figures = 1000, []
    for count in (usual, 10 * usual):
        script = gate_load.in_turn(sites, (f"X-Forwarded-For: {b}" for b in islice(bots, count)))
        figures.append(_ban(site, script, count))
    seconds, worst = zip(*figures, strict=True)
    yield compared("Banning", "bots", usual, seconds, "s")
    yield compared("The slowest status meanwhile", "bots", usual, worst, "ms")


def _ban(site: Site, script: Path, count: int) -> tuple[float, float]:
    answers = []

    def banned() -> int:
        asked = time.monotonic()
        gate = site.service("web")["defences"]["gate"]
        answers.append(time.monotonic() - asked)
        time.sleep(0.1)
        return int(gate["banned"] + gate["rehabilitated"])

    wanted, began = banned() + count, time.monotonic()
    command = ("wrk", "-t1", f"-d{_PATIENCE_SECONDS}s", "-s", script, f"http://{plan.SERVER.ipv4}/")
    with site.network.client.running(*command):
        wait_until(lambda: banned() >= wanted, "the bans", _PATIENCE_SECONDS)
        return time.monotonic() - began, 1000 * max(answers)


def _get(client: Host, address: str) -> int:
    with client.entered(), closing(HTTPConnection(address, timeout=_PATIENCE_SECONDS)) as line:
        line.request("GET", "/")
        return _status(line)


def _status(line: HTTPConnection) -> int:
    response = line.getresponse()
    response.read()
    return response.status
