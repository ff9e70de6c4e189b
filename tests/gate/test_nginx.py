"""The shipped snippet, in an nginx that holds the certificate and asks the gate."""

import subprocess
import sys

import httpx
import pytest

from gate.visitor import HOME_ADDRESS, Visitor
from levee.gate import users
from levee_lab import browser, yard
from levee_lab.waiting import wait_until

SITE = f"https://{yard.ADDRESS}:4443"
PROXY, MONITOR = "198.51.100.200", "198.51.100.201"
GATE = {
    "auth_request": "127.0.0.1:9180",
    "difficulty": 4,
    "pass_rate": 1,
    "proxies": PROXY,
    "exempt_addresses": MONITOR,
    "exempt_paths": "/feed",
}
NGINX = """
daemon off;
master_process off;
pid nginx.pid;
events {}
http {
    access_log off;
    client_body_temp_path temp; fastcgi_temp_path temp; proxy_temp_path temp;
    scgi_temp_path temp; uwsgi_temp_path temp;
    upstream levee_gate { server 127.0.0.1:9180; keepalive 32; }
    server {
        listen 4443 ssl;
        ssl_certificate cert.pem;
        ssl_certificate_key key.pem;
        add_header Content-Security-Policy "script-src 'none'" always;
        include levee.conf;
        location / { client_max_body_size 0; proxy_pass http://127.0.0.1; }
        location /private { deny all; }
    }
}
"""


@pytest.fixture(scope="module")
def nginx(host, folder):
    snippet = subprocess.check_output([sys.executable, "-m", "levee", "gate", "nginx"])
    (folder / "levee.conf").write_bytes(snippet)
    upstream = f"unix:{folder}/site.sock"
    site = f"server {{ listen {upstream}; client_max_body_size 0; return 200 $request_method; }}\n"
    config = NGINX.replace("127.0.0.1;", f"{upstream};").replace("    server {", f"{site}server {{")
    (folder / "nginx.conf").write_text(config)
    with host.running("nginx", "-p", folder, "-c", "nginx.conf", "-e", folder / "log") as nginx:
        wait_until(lambda: (folder / "nginx.pid").exists() or nginx.poll(), "nginx")
        assert nginx.poll() is None, (folder / "log").read_text()
        yield


@pytest.fixture
def start(host, folder, nginx):
    with host.entered():
        yield lambda **more: yard.Yard(host, folder, yard.web_service(GATE | more, folder))


def status(target="/", source=HOME_ADDRESS, **headers):
    with Visitor(source, SITE) as visitor:
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        return visitor.get(target, headers=named).status_code


def test_nginx_challenges_and_admits(start):
    with start() as gate, Visitor(site=SITE) as visitor:
        page = visitor.get("/a?b=c")
        assert (page.status_code, page.headers["cache-control"]) == (503, "no-store")
        assert "script-src 'none'" not in page.headers["content-security-policy"]
        refusal = visitor.post("/order", content=b"a=b")
        assert (refusal.status_code, "not sent" in refusal.text) == (403, True)

        answer = visitor.get(browser.solved(*browser.puzzle(page.content)))
        assert answer.headers["set-cookie"].startswith("__Host-")
        assert visitor.post("/order", content=b"x" * 2_000_000).text == "POST"
        denied = visitor.get("/private")
        assert (denied.status_code, "nginx" in denied.text) == (403, True)
        replies = [visitor.get("/") for _ in range(30)]
        assert (replies[0].status_code, replies[-1].status_code) == (200, 429)
        assert replies[-1].headers["cache-control"] == "no-store"

        assert (status("/feed"), status("/feed/%2e%2e/a")) == (200, 503)
        assert status(source=MONITOR) == status(source=PROXY, x_forwarded_for=MONITOR) == 200
        assert status(x_forwarded_for=MONITOR, x_real_ip=MONITOR, x_levee_wants="verdict") == 503
        assert status(x_levee_probe=gate.sites[0].probe_secret) == 200
        assert status(x_levee_probe="guess") == 503
        wait_until(lambda: gate.tallies[0].challenges == 5, "each challenge to be counted once")
        assert gate.call(gate.engine.traffic())[0].forwarded >= 10

        gate.guarded.clear()
        wait_until(lambda: status() == 200, "the calm gate to admit all")
        subprocess.run(["curl", "-skf", "--noproxy", "*", f"{SITE}/?q=é"], check=True)
    assert status() == 200, "without its gate the site is open"


def test_digest_works_behind_nginx_and_only_the_servers_may_ask(start, folder):
    registered = users.Users()
    registered.set_password("ada", "sesame")
    users.write(folder / "users", registered)
    with start(challenge="digest", users="users"), Visitor(site=SITE) as visitor:
        signed = visitor.post("/a?b", auth=httpx.DigestAuth("ada", "sesame"), content=b"c")
        assert (signed.status_code, signed.headers["location"]) == (307, "/a?b")
        assert visitor.post("/a?b", content=b"c").text == "POST"
        with Visitor(site="http://127.0.0.1:9180") as stranger, pytest.raises(httpx.TransportError):
            stranger.get("/", headers={"x-real-ip": MONITOR})
