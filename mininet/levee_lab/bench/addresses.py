"""Seeded block lists and senders from all over the address space. No such frame is ever sent."""

from dataclasses import dataclass
from functools import cache
from ipaddress import IPv4Network

import numpy as np

from levee_lab import plan
from levee_lab.bench.frames import Bytes, Clients, Numbers, big_endian

PREFIXES = 100_000
MANY_PREFIXES = 1_000_000

# Most entries are single addresses, a tenth are /24s, and the rest take every length from 20 up.
_IPV4_LENGTHS = [32] * 187 + [24] * 22 + [n for n in range(20, 32) if n != 24]
_IPV6_LENGTHS = (48, 64, 128)
_UNICAST = (1 << 24, 224 << 24)
_LAB = (plan.SERVER.ipv4, plan.CLIENT.ipv4, plan.ATTACKER.ipv4)
_SPARED = (
    IPv4Network("127.0.0.0/8"),
    plan.FORGED_IPV4,
    *(IPv4Network((address, 16), strict=False) for address in _LAB),
)


@dataclass(frozen=True)
class BlockList:
    networks: Numbers
    lengths: Numbers

    def packed(self) -> list[bytes]:
        """Each prefix's address, then its length."""
        rows = np.hstack([big_endian(self.networks), big_endian(self.lengths, 1)])
        return [row.tobytes() for row in rows]

    def members(self) -> Bytes:
        """One address within each prefix."""
        hosts = _ipv4(len(self.networks), seed=1) & ~_mask(self.lengths)
        return big_endian(self.networks | hosts)

    def singles(self, count: int) -> Bytes:
        return big_endian(self.networks[self.lengths == 32][:count])

    def outsiders(self, count: int, seed: int = 2) -> Bytes:
        """Addresses that no prefix holds."""
        candidates = _ipv4(2 * count + 100, seed)
        for length in np.unique(self.lengths):
            networks = self.networks[self.lengths == length]
            candidates = candidates[~np.isin(candidates & _mask(length), networks)]
        return big_endian(candidates[:count])


@cache
def block_list(count: int) -> BlockList:
    """IPv4 prefixes in no order, none of which holds a host of the lab."""
    drawn = count + count // 10
    lengths = np.random.default_rng(3).choice(np.array(_IPV4_LENGTHS, np.uint32), drawn)
    networks = _ipv4(drawn, seed=4) & _mask(lengths)
    _, firsts = np.unique(networks.astype(np.uint64) << 8 | lengths, return_index=True)
    chosen = np.sort(firsts)[:count]
    return BlockList(networks[chosen], lengths[chosen])


@cache
def senders(count: int = 200_000, seed: int = 2) -> Clients:
    """Clients that the usual block list lets through."""
    return Clients.at(block_list(PREFIXES).outsiders(count, seed))


def ipv6_addresses(count: int, seed: int = 5) -> Bytes:
    """From 2000::/3, which is so large that those of two seeds share no /48."""
    addresses = np.random.default_rng(seed).integers(0, 256, (count, 16), np.uint8)
    addresses[:, 0] = addresses[:, 0] & 0x1F | 0x20
    return addresses


def ipv6_block_list(count: int) -> list[bytes]:
    lengths = np.resize(_IPV6_LENGTHS, count).tolist()
    return [
        address[: length // 8].tobytes().ljust(16, b"\0") + bytes([length])
        for address, length in zip(ipv6_addresses(count, seed=6), lengths, strict=True)
    ]


def _ipv4(count: int, seed: int) -> Numbers:
    addresses = np.random.default_rng(seed).integers(*_UNICAST, 2 * count + 100, np.uint32)
    for spared in _SPARED:
        addresses = addresses[addresses & int(spared.netmask) != int(spared.network_address)]
    return addresses[:count]


def _mask(lengths: Numbers) -> Numbers:
    mask: Numbers = np.uint32(0xFFFFFFFF) << (32 - lengths)
    return mask
