"""Addresses and durations as people type them."""

from ipaddress import ip_network

import pytest
from hypothesis import given
from hypothesis import strategies as st

from levee import durations
from levee.addresses import packing, prefixes

any_prefix = st.ip_addresses().flatmap(
    lambda address: st.integers(0, address.max_prefixlen).map(
        lambda length: ip_network((address, length), strict=False)
    )
)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        (" 192.0.2.7 ", "192.0.2.7"),
        ("192.0.2.7/32", "192.0.2.7"),
        ("192.0.2.0/255.255.255.0", "192.0.2.0/24"),
        ("2001:DB8:0::1", "2001:db8::1"),
        ("::ffff:192.0.2.7", "192.0.2.7"),
        ("::ffff:192.0.2.0/120", "192.0.2.0/24"),
        ("192.000.002.010", "192.0.2.10"),
        ("192.0.2.0 255.255.255.0", "192.0.2.0/24"),
        ("192.0.2.8 - 192.0.2.15", "192.0.2.8/29"),
        ("0.0.0.0/0", "0.0.0.0/0"),
    ],
)
def test_spellings_of_a_prefix(typed: str, meant: str) -> None:
    assert prefixes.show(prefixes.parse(typed)) == meant


@pytest.mark.parametrize(
    ("typed", "advice"),
    [
        ("192.0.2.7/24", "192.0.2.0/24 for the network or 192.0.2.7 for"),
        ("192.0.2.1-192.0.2.6", "a range of 4 prefixes"),
        ("192.0.2.0/33", "write it like"),
        ("example.org", "write it like"),
        ("fe80::1%eth0", "zone"),
        ("", "write it like"),
    ],
)
def test_an_ambiguous_prefix_is_refused(typed: str, advice: str) -> None:
    with pytest.raises(ValueError, match=advice):
        prefixes.parse(typed)


@given(any_prefix)
def test_packing_loses_nothing(prefix: prefixes.Prefix) -> None:
    assert prefixes.unpack(prefixes.pack(prefix)) == prefix


@given(any_prefix, st.lists(any_prefix), st.integers(1, 9))
def test_nesting_finds_what_encloses(
    prefix: prefixes.Prefix, others: list[prefixes.Prefix], step: int
) -> None:
    enclosing = list(map(prefixes.unpack, packing.enclosing(prefixes.pack(prefix))))
    assert enclosing == [prefix.supernet(by) for by in range(prefix.prefixlen + 1)]
    members = {*others, *enclosing[::step]}
    expected = [each for each in reversed(enclosing) if each in members]
    assert prefixes.Nesting(members).holding(prefix) == expected


@pytest.mark.parametrize(
    ("typed", "seconds"), [("90s", 90), ("1h30m", 5400), ("1.5 h", 5400), ("2w", 1209600)]
)
def test_durations(typed: str, seconds: int) -> None:
    assert durations.parse(typed) == seconds


@pytest.mark.parametrize("typed", ["", "10", "0s", "-5m", "5ms", "1M", "1h30", "1,5h", "99999d"])
def test_an_unclear_duration_is_refused(typed: str) -> None:
    with pytest.raises(ValueError, match=r"write it like|out of range"):
        durations.parse(typed)


@given(st.lists(st.tuples(st.integers(1, 99), st.sampled_from("smhd")), min_size=1, max_size=4))
def test_parts_of_a_duration_add_up(parts: list[tuple[int, str]]) -> None:
    units = {"s": 1, "m": 60, "h": 3600, "d": 86400}
    typed = "".join(f"{count}{unit}" for count, unit in parts)
    assert durations.parse(typed) == sum(count * units[unit] for count, unit in parts)
