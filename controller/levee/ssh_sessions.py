"""Finds who is logged in to this machine over SSH."""

import grp
import os
import pwd
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from ipaddress import IPv6Address, ip_address

import psutil

from levee import procfs
from levee.addresses import packing

Found = dict[bytes, str]
"""By packed address, what it did."""

_SERVERS = (b"sshd\n", b"sshd-session\n")
# OpenSSH shows this only after authentication. Before, the title ends in [priv] or [net].
_SESSION = re.compile(rb"sshd(?:-session)?: (\S+)@(notty|pts/[0-9]+)\S*")
_ADMINISTRATORS = ("sudo", "wheel", "admin")


def starters() -> Found:
    """Where this process was started from. sudo strips the variables, but its parent has them."""
    this = psutil.Process()
    for process in (this, *this.parents()):
        with suppress(psutil.Error):
            environment = process.environ()
            if said := environment.get("SSH_CONNECTION") or environment.get("SSH_CLIENT"):
                return dict.fromkeys(_packed(said.partition(" ")[0]), "started Levee over SSH")
    return {}


def logged_in() -> Found:
    """Those with a terminal, and administrators without one too: not every user of git or SFTP."""
    found: Found = {}
    for pid in procfs.numbered("/proc"):
        if procfs.read(f"/proc/{pid}/comm") in _SERVERS:
            with suppress(psutil.Error):
                found |= _session(psutil.Process(pid))
    return found


def _session(process: psutil.Process) -> Found:
    title = _SESSION.fullmatch(procfs.read(f"/proc/{process.pid}/cmdline").rstrip(b"\0 "))
    # Any program can take that title, but none of a user's has root's sshd for a parent.
    if not (title and (parent := process.parent()) and parent.uids().real == 0):
        return {}
    if procfs.read(f"/proc/{parent.pid}/comm") not in _SERVERS and process.uids().real != 0:
        return {}
    user = os.fsdecode(title[1])
    if title[2] == b"notty" and not _is_administrator(user):
        return {}
    return dict.fromkeys(_packed(_client(process)), f"logged in over SSH as {user}")


@lru_cache(4096)  # It reads all of the machine's sockets, of which an attack makes many.
def _client(process: psutil.Process) -> str:
    """Its socket was opened first. Later ones are for forwarded ports."""
    peers = [(each.fd, each.raddr.ip) for each in process.net_connections("tcp") if each.raddr]
    return min(peers)[1] if peers else ""


def _is_administrator(user: str) -> bool:
    with suppress(KeyError):
        account = pwd.getpwnam(user)
        groups = (grp.getgrgid(each).gr_name for each in os.getgrouplist(user, account.pw_gid))
        return account.pw_uid == 0 or any(name in _ADMINISTRATORS for name in groups)
    return False


def _packed(text: str) -> Iterator[bytes]:
    with suppress(ValueError):
        address = ip_address(text)
        if isinstance(address, IPv6Address):
            address = address.ipv4_mapped or address
        if not address.is_loopback:
            yield packing.host(address.packed)
