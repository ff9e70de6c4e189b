"""What a list does not get to block unless it is told to."""

from collections.abc import Iterable

from levee.addresses import prefix_text, prefixes
from levee.addresses.packing import Cover

# IANA's special-purpose blocks that are not globally reachable, and multicast. What `ipaddress`
# says of these differs between patch releases of Python.
_NOT_GLOBAL = """
    0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24
    192.0.2.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 224.0.0.0/3
    ::-64:ff9a:ffff:ffff:ffff:ffff:ffff:ffff 64:ff9b::1:0:0-1fff:ffff:ffff:ffff:ffff:ffff:ffff:ffff
    2001:2::/48 2001:10::/28 2001:db8::/32 3fff::/20 4000::/2 8000::/1
"""
_WIDEST = 4

NOT_GLOBAL = "not globally routable"
OWN = "a protected service's own network"
TOO_WIDE = "a large part of the Internet"


def own_networks(of_services: Iterable[Iterable[prefixes.Prefix]]) -> list[str]:
    """Packed, in hex, for the process that reads a list."""
    return sorted({prefixes.pack(each).hex() for addresses in of_services for each in addresses})


class Aside:
    def __init__(self, own: Iterable[bytes]) -> None:
        reserved = [each for word in _NOT_GLOBAL.split() for each in prefix_text.read(word)]
        self._covers = {NOT_GLOBAL: Cover(reserved), OWN: Cover(own)}
        self._near = {
            (len(packed), first): any(cover.touches(packed) for cover in self._covers.values())
            for first in range(256)
            for packed in (bytes([first]) + bytes(rest) + b"\x08" for rest in (3, 15))
        }

    def sift(self, packed: bytes) -> tuple[list[bytes], str] | None:
        """What is left of a prefix and why, or None if it stays whole."""
        if packed[-1] >= 8 and not self._near[len(packed), packed[0]]:
            return None
        left, why = [packed], ""
        for name, cover in self._covers.items():
            if any(map(cover.touches, left)):
                left, why = [rest for each in left for rest in cover.outside(each)], name
        if left and packed[-1] < _WIDEST:
            return [], TOO_WIDE
        return (left, why) if why else None
