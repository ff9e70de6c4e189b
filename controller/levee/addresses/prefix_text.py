"""Addresses, prefixes, netmasks and ranges as people type them. Results are packed."""

import re
import unicodedata
from functools import lru_cache
from ipaddress import IPv4Network
from socket import AF_INET, AF_INET6, inet_pton

from levee.addresses import packing

_QUAD = r"\d+(?:\.\d+){3}"
_IPV6 = r"(?:[\da-f]{0,4}:){2,7}[\da-f.]*"
_MASK = r"(?:255(?:\.\d+){3}|0(?:\.\d+){2}\.\d*[13579])(?![\d./-])"
_DASH = re.compile(rf"(?<=[\da-f:])(?:\s*-\s*|\s+to\s+)(?=\d+\.\d|{_IPV6}(?<!\d\d:\d\d))", re.I)
_SLASH = re.compile(r"(?<=[\da-f:])\s*/\s*(?=\d)", re.I)
_MASKED = re.compile(rf"(?<![\d./])({_QUAD})[\s,;|\"]+(?:(?:net)?mask\s+)?(?={_MASK})", re.I)
_MAY_BE_MASKED = re.compile(r"[^\d./](?:255|0)\.")
_PORT = re.compile(rf"(?:{_QUAD}|\[.*\]):\d+")
_SHAPE = re.compile(r"\[?(?:(?:[\d*]+\.){3}[\d*]|[\da-f:]*::|(?:[\da-f]+:){6})\S*", re.I)
_OCTETS = re.compile(r"[0-9]{1,3}(?:\.[0-9]{1,3}){3}")
_STARS = re.compile(r"([0-9.]+?)((?:\.\*){1,3})")
_LENGTHS = {str(length): length.to_bytes() for length in range(129)}
_MAPPED = bytes(10) + b"\xff\xff"
_DASHES = dict.fromkeys(map(ord, "\u2010\u2011\u2012\u2013\u2014\u2212"), "-")
_INVISIBLE = dict.fromkeys(map(ord, "\u00ad\u200b\u200c\u200d\u200e\u200f\u202a\u202c\u2060\ufeff"))
_LONGEST = 120


def plain(text: str) -> str:
    """Without what word processors and web pages slip into pasted text."""
    if text.isascii():
        return text
    return unicodedata.normalize("NFKC", text).translate(_DASHES | _INVISIBLE)


def joined(text: str) -> str:
    """Makes one word of each range, and of each address with its netmask."""
    if "-" in text or "to" in text.lower():  # These tests cost far less than the patterns.
        text = _DASH.sub("-", text)
    if " /" in text or "/ " in text:
        text = _SLASH.sub("/", text)
    return _MASKED.sub(r"\1/", text) if _MAY_BE_MASKED.search(text) else text


def is_address_like(word: str) -> bool:
    """Meant as an address, though perhaps a wrong one. A date, a time or a MAC address is not."""
    return _SHAPE.fullmatch(word) is not None


def is_mask(word: str) -> bool:
    return re.fullmatch(_MASK, word) is not None


def exact(text: str) -> bytes | None:
    """An address or prefix in the form that programs write, which is worth reading quickly."""
    address, slash, length = text.partition("/")
    try:
        raw = inet_pton(AF_INET6 if ":" in address else AF_INET, address)
    except (OSError, ValueError):
        return None
    if raw.startswith(_MAPPED):
        return None
    if not slash:
        return raw + (b"\x20" if len(raw) == 4 else b"\x80")
    if (byte := _LENGTHS.get(length)) is None or (free := 8 * len(raw) - byte[0]) < 0:
        return None
    return None if int.from_bytes(raw) & (1 << free) - 1 else raw + byte


def read(text: str) -> list[bytes]:
    """One address, prefix or range. Raises ValueError with the fix."""
    if found := exact(text):
        return [found]
    shown = repr(text if len(text) <= _LONGEST else text[:_LONGEST] + "...")
    if len(text) > _LONGEST:
        raise ValueError(f"{shown} is too long for an address or prefix")
    word = joined(plain(text).strip())
    if "%" in word:
        raise ValueError(f"{shown} has a zone, which packets do not carry; leave it out")
    if ":" in word and _PORT.fullmatch(word):
        raise ValueError(f"{shown} has a port, but a list holds whole addresses; leave it out")
    first, dash, last = word.partition("-")
    try:
        if not dash:
            start, length = _with_length(word)
        else:
            start = _address(first)
            end = _address(f"{first.rpartition('.')[0]}.{last}" if last.isdecimal() else last)
    except (OSError, ValueError):
        raise ValueError(
            f"{shown} is not an address or prefix; write it like 192.0.2.10, 192.0.2.0/24, "
            "192.0.2.10-192.0.2.19 or 2001:db8::/32"
        ) from None
    if dash:
        start, end = _unmapped(start, 128)[0], _unmapped(end, 128)[0]
        if len(start) != len(end) or start > end:
            raise ValueError(f"{shown} is not a range; go from a lower address to a higher one")
        return packing.between(
            packing.span(packing.host(start))[0], packing.span(packing.host(end))[0]
        )
    start, length = _unmapped(start, length)
    free = 8 * len(start) - length
    network = (int.from_bytes(start) >> free << free).to_bytes(len(start)) + length.to_bytes()
    if network[:-1] != start:
        raise ValueError(
            f"{shown} has bits set beyond its length; write {packing.show(network)} for the "
            f"network or {packing.show(packing.host(start))} for the one address"
        )
    return [network]


def _with_length(word: str) -> tuple[bytes, int]:
    if "*" in word and (stars := _STARS.fullmatch(word)):
        return _address(word.replace("*", "0")), 32 - 4 * len(stars[2])
    address, slash, length = word.partition("/")
    raw = _address(address)
    if not slash:
        return raw, 8 * len(raw)
    if len(raw) == 4 and "." in length:
        return raw, _mask_length(length)
    if not length.isdecimal() or int(length) > 8 * len(raw):
        raise ValueError
    return raw, int(length)


@lru_cache
def _mask_length(mask: str) -> int:
    return IPv4Network(f"0.0.0.0/{_decimal(mask)}").prefixlen


def _address(text: str) -> bytes:
    if ":" in text:
        return inet_pton(AF_INET6, text[1:-1] if text[0] + text[-1] == "[]" else text)
    return inet_pton(AF_INET, _decimal(text))


def _decimal(text: str) -> str:
    """Leading zeros pad a column. Nobody who lists addresses means octal by them."""
    if not _OCTETS.fullmatch(text):
        raise ValueError
    return ".".join([octet.lstrip("0") or "0" for octet in text.split(".")])


def _unmapped(raw: bytes, length: int) -> tuple[bytes, int]:
    """Dual-stack servers log IPv4 clients as ::ffff:a.b.c.d, which no packet carries."""
    return (raw[12:], length - 96) if raw.startswith(_MAPPED) and length >= 96 else (raw, length)
