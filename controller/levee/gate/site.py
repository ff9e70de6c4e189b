"""All that HAProxy and the clerk need to know of one service."""

import secrets
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from levee import config
from levee.errors import LeveeError
from levee.gate.settings import Gate
from levee.gate.tokens import Signer
from levee.gate.users import Users
from levee.state_dir import StateDir

Protocol = Literal["http", "tls"]
PROBE_HEADER = "x-levee-probe"
_MOST_PORTS = 64


@dataclass(frozen=True)
class Site:
    service: config.Service
    gate: Gate
    ports: Mapping[int, Protocol]
    passes: Signer = field(repr=False)
    challenges: Signer = field(repr=False)
    users: Users
    pem: bytes = field(repr=False)

    def cookie(self, *, secure: bool) -> str:
        """Services may share a host name. And http:// cannot replace a cookie that is Secure."""
        name = f"levee_{zlib.crc32(self.service.name.encode()):08x}"
        return f"__Host-{name}" if secure else name

    def with_new_challenges(self) -> "Site":
        """A new engine cannot know which challenges were spent, so it must accept no older ones."""
        return replace(self, challenges=Signer.random())

    @property
    def probe_secret(self) -> str:
        """Takes Levee's own probes past `auth_request`."""
        return self.passes.seal("probe")


def lasting_secret(state: StateDir) -> bytes:
    """Kept on disk, so that passes outlive a restart."""
    if not (secret := state.recall("gate").get("secret")):
        secret = secrets.randbits(256)
        state.remember("gate", {"secret": secret})
    return str(secret).encode()


def load(service: config.Service, secret: bytes) -> Site:
    gate = service.gate
    assert gate is not None
    return Site(
        service,
        gate,
        _ports(service, gate),
        Signer.derived(secret, f"{gate.challenge} {service.name}"),
        Signer.random(),
        gate.read_users(),
        gate.read_pem(),
    )


def _ports(service: config.Service, gate: Gate) -> dict[int, Protocol]:
    """What HAProxy expects on each. Nothing is steered to it until the server has said the same."""
    ports = gate.ports or service.ports
    if strays := {*ports, *(gate.tls_ports or ())}.difference(service.ports):
        raise LeveeError(f"service {service.name}: add port {min(strays)} to its own ports first")
    if len(ports) > _MOST_PORTS:
        raise LeveeError(
            f"service {service.name} has over {_MOST_PORTS} ports; name the web ones in gate.ports"
        )
    tls = gate.tls_ports or {443, 8443}.intersection(ports) or set(ports) - {80}
    return {port: "tls" if gate.certificate and port in tls else "http" for port in ports}
