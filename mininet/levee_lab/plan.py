"""The lab's addresses. All come from ranges set aside for documentation and benchmarks."""

from dataclasses import dataclass
from ipaddress import IPv4Network, IPv6Network


@dataclass(frozen=True)
class Station:
    """One end of a cable between the router and a host."""

    ipv4: str
    ipv6: str
    mac: str

    def address(self, version: int) -> str:
        return {4: self.ipv4, 6: self.ipv6}[version]


SERVER = Station("192.0.2.10", "2001:db8:5::10", "02:00:00:00:05:10")
SERVER_GATEWAY = Station("192.0.2.1", "2001:db8:5::1", "02:00:00:00:05:01")
CLIENT = Station("198.51.100.10", "2001:db8:c::10", "02:00:00:00:0c:10")
CLIENT_GATEWAY = Station("198.51.100.1", "2001:db8:c::1", "02:00:00:00:0c:01")
ATTACKER = Station("203.0.113.10", "2001:db8:a::10", "02:00:00:00:0a:10")
ATTACKER_GATEWAY = Station("203.0.113.1", "2001:db8:a::1", "02:00:00:00:0a:01")
ATTACKER_INTERFACE = "attacker-eth0"

# Further addresses of the client host, so that it can stand for many visitors.
VISITORS = tuple(f"198.51.100.{host}" for host in range(20, 220))

# The attacker host owns these, and drops whatever is sent to them.
FORGED_IPV4 = IPv4Network("198.18.0.0/15")
FORGED_IPV6 = IPv6Network("2001:db8:bad::/64")

# Every address of the lab lies in one of these.
RANGES: tuple[IPv4Network | IPv6Network, ...] = (
    *(IPv4Network(f"{host.ipv4}/24", strict=False) for host in (SERVER, CLIENT, ATTACKER)),
    FORGED_IPV4,
    IPv6Network("2001:db8::/32"),
)

# No common stack uses this TTL, so a capture tells the server's packets from Levee's.
SERVER_TTL = 99
