"""Clients for the tests of the gate."""

import socket
import ssl
import subprocess

import httpx

from levee_lab import browser, yard

HOME_ADDRESS = "198.51.100.10"
TRUSTING = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
TRUSTING.check_hostname = False
TRUSTING.verify_mode = ssl.CERT_NONE


def certify(folder, name="site.example"):
    subprocess.run(
        [
            *("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"),
            *("-nodes", "-subj", f"/CN={name}", "-keyout", "key.pem", "-out", "cert.pem"),
        ],
        cwd=folder,
        check=True,
        capture_output=True,
    )


class Visitor(httpx.Client):
    def __init__(self, source=HOME_ADDRESS, site=f"http://{yard.ADDRESS}", **options):
        transport = httpx.HTTPTransport(local_address=source, verify=TRUSTING)
        super().__init__(base_url=site, transport=transport, trust_env=False, timeout=30, **options)

    def puzzle(self, target="/"):
        return browser.puzzle(self.get(target).content)

    def earn(self):
        """Solves a challenge, and returns the cookie as a header has it."""
        answer = self.get(browser.solved(*self.puzzle()))
        assert answer.status_code == 303
        return answer.headers["set-cookie"].partition(";")[0]


def connect(source=HOME_ADDRESS, server=yard.ADDRESS):
    return socket.create_connection((server, 80), 30, (source, 0))


def request(target="/", *headers, method="GET"):
    lines = [f"{method} {target} HTTP/1.1", "Host: site.example", *headers, "", ""]
    return "\r\n".join(lines).encode("latin-1")


def exchange(data, **where):
    """All that the gate says before it closes the connection."""
    with connect(**where) as line:
        line.sendall(data)
        chunks = []
        try:
            while chunk := line.recv(65536):
                chunks.append(chunk)
        except ConnectionResetError:
            pass
        return b"".join(chunks)
