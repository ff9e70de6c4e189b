"""Lists as publishers and people save them."""

from contextlib import suppress
from ipaddress import ip_address, ip_network

import pytest
from hypothesis import given
from hypothesis import strategies as st

from levee.addresses import packing, prefix_text
from levee.errors import LeveeError
from levee.feeds import reading, spreadsheet
from levee.feeds.aside import Aside
from levee.feeds.harvest import Rules
from levee.store.ledger import LISTS

ROOM = dict.fromkeys(LISTS, 1000)
BOTH = ["192.0.2.0/24", "198.51.100.7"]


def read(text, encoding="utf-8", **rules):
    return reading.read(text.encode(encoding), Rules(ROOM, **rules))


def blocked(harvest):
    return [packing.show(p) for n in ("blocked4", "blocked6") for p in sorted(harvest.entries[n])]


def fault_lines(harvest):
    return [int(fault.split(":")[0].removeprefix("line ")) for fault in harvest.faults]


FORMS = {
    "plain": "# a list\n\n192.0.2.0/24\n198.51.100.7\n198.51.100.7/32",
    "spamhaus": "; DROP of 10.0.0.1\n192.0.2.0/24 ; SBL1\n198.51.100.7/32 ; SBL2\n",
    "json lines": '{"cidr":"192.0.2.0/24","sblid":"SBL1"}\n{"cidr":"198.51.100.7/32"}\n'
    '{"type":"metadata","records":2}\n',
    "json array": '[\n  "192.0.2.0/24",\n  {"ip": "198.51.100.7",\n   "via": "10.0.0.1"}\n]\n',
    "wrapped json": '{"meta": {}, "data": [{"ipAddress": "192.0.2.0/24"}, "198.51.100.7"]}',
    "ipsum": "# IP\tnumber of lists\n#\n198.51.100.7\t24\n192.0.2.0/24\t3\n",
    "dshield": "Start\tEnd\tNetblock\tAttacks\tName\n192.0.2.0\t192.0.2.255\t24\t9\t\n"
    "198.051.100.007\t198.051.100.007\t32\t8\tA, B\n",
    "dshield without a header": "192.0.2.0 192.0.2.255 24 9\n198.51.100.7\t198.51.100.7\t32\t8\n",
    "tor": "@type tordnsel 1.0\nExitNode 00AA\nPublished 2030-01-01 10:00:00\n"
    "LastStatus 2030-01-01 11:00:00\nExitAddress 198.51.100.7 2030-01-01 11:02:00\n192.0.2.0/24\n",
    "ipset": "create a hash:net family inet\nadd a 198.51.100.7 packets 1 bytes 60\n"
    'create b hash:ip netmask 24 comment\nadd b 192.0.2.0 comment "not nomatch"\n',
    "ranges": "192.0.2.0 \u2013 192.0.2.255 a scanner\n198.51.100.7-7\n",
    "netmasks": "192.0.2.0 255.255.255.0\n198.51.100.7 netmask 255.255.255.255 // one\n",
    "wildcards": "192.0.2.*\n192.0.2.0 0.0.0.255\n::ffff:198.51.100.7\n",
    "remarks": "Bad\n---\n192.0.2.0 / 24 seen by 10.0.0.1\n\u200b198.51.100.7\xa0 # 10.0.0.2\n",
    "spreadsheet": 'Blocked IP addresses,,\n,,\nSeen,IP address,Note\n1.2.2030,192.0.2.0/24,"a,\n'
    '10.0.0.1"\n,,\n2.2.2030, 198.51.100.7 ,10.0.0.2\n',
    "semicolons": "sep=;\nWho;IP;Share\n;192.0.2.0/24;0,5\nme;198.51.100.7;1,5\n",
    "lookalikes": "Version,Dest IP,Source IP\n1.2.3.4,10.0.0.1,192.0.2.0/24\n"
    "1.2.3.5,10.0.0.1,198.51.100.7\n",
    "length column": "#,Network,Prefix length\n1,192.0.2.0,24\n#2,10.0.0.1,\n3,198.51.100.7,\n",
    "mask column": "address|mask\n192.0.2.0|255.255.255.0\n198.51.100.7|/32\n",
    "commented header": "# first_ip,last_ip\n192.0.2.0,192.0.2.255\n198.51.100.7,198.51.100.7\n",
    "foreign header": "Datum;Absender\n01.02.2030;192.0.2.0/24\n02.02.2030;198.51.100.7\n",
    "one column": '"IP"\n"192.0.2.0/24"\n"198.51.100.7"\n',
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_prefixes_however_it_is_saved(form):
    for encoding, newline in (("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r")):
        harvest = read(FORMS[form].replace("\n", newline), encoding)
        assert (blocked(harvest), harvest.faults, harvest.cut_off) == (BOTH, [], "")


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("192.0.2.256", "not an address"),
        ("192.0.2", "does not begin"),
        ("192.0.2.7/24", "bits set"),
        ("192.0.2.0/33", "not an address"),
        ("192.0.2.0 255.0.255.0", "not an address"),
        ("192.0.2.9-192.0.2.1", "not a range"),
        ("192.0.2.1 - 192.0.2", "not an address"),
        ("192.0.2.1 - 20", "may be a range"),
        ("192.0.2.0 24", "a length or a count"),
        ("192.0.2.1:8080", "has a port"),
        ("192.0.2.1, 192.0.2.9", "several addresses"),
        ("192.0.2.0\t192.0.2.255\t23", "several addresses"),
        ("192.0.2.1 allow", "exception"),
        ("allow 192.0.2.1", "does not begin"),
        ("!192.0.2.1", "does not begin"),
        ("unknown,1.2.3.4", "another column"),
        ("example.org", "does not begin"),
        ("3221225985", "does not begin"),
    ],
)
def test_a_doubtful_line_is_reported_and_never_guessed_at(line, advice):
    harvest = read(f"198.51.100.7\n\n{line}\n")
    assert (blocked(harvest), fault_lines(harvest)) == (["198.51.100.7"], [3])
    assert advice in harvest.faults[0]


@pytest.mark.parametrize(
    "line",
    [
        '{"ip": "192.0.2.1", "Action": "Allow"}',
        '{"ipAddress": "192.0.2.1", "isWhitelisted": true}',
        '{"allowlist": ["192.0.2.1"]}',
        '{"policy": "permit", "addresses": ["192.0.2.1"]}',
    ],
)
def test_what_json_marks_as_an_exception_is_not_blocked(line):
    text = f'{{"ip": "198.51.100.7", "action": "deny", "allowed": false}}\n{line}\n'
    harvest = read(text)
    assert (blocked(harvest), fault_lines(harvest)) == (["198.51.100.7"], [2])
    assert not read(text, verdict="allowed").faults


def test_a_title_above_json_lines_is_all_that_is_reported():
    harvest = read("My list\n" + FORMS["json lines"])
    assert (blocked(harvest), fault_lines(harvest)) == (BOTH, [1])


def test_a_bad_first_entry_is_not_mistaken_for_a_title():
    harvest = read("My list\nexample.org\n192.0.2\n198.51.100.7\n")
    assert (fault_lines(harvest), harvest.notes) == ([2, 3], ["1 taken as a heading: line 1"])


def test_a_bad_cell_does_not_fall_back_on_another_column():
    rows = "ip,gateway,action\nn/a,10.0.0.1,\n,10.0.0.1,\n192.0.2.1,,Allow\n198.51.100.7,,deny\n"
    harvest = read(rows)
    assert (blocked(harvest), fault_lines(harvest)) == (["198.51.100.7"], [2, 3, 4])


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("", "no list"),
        ("# nothing today\n", "no list"),
        ("<html>\n192.0.2.1\n</html>\n", "web page"),
        ("PK\x03\x04192.0.2.1", "save it as CSV"),
        ("ip one,ip two\n192.0.2.1,192.0.2.2\n", "name the right one"),
        ("host,version\nweb,1.2.3.4\n", "name the right one"),
        ('ip,note\n192.0.2.1,"open\n192.0.2.2,x\n', "line 2: a quote"),
        ("".join(f"2001:db8::{n:x}\n" for n in range(1001)), "holds 1,000 prefixes"),
    ],
    ids=lambda value: value[:12],
)
def test_what_is_no_usable_list_is_refused(text, advice):
    with pytest.raises(LeveeError, match=advice):
        read(text)


def test_an_ipset_keeps_its_exceptions_and_its_meaning():
    harvest = read(
        "create a hash:net\nadd a 192.0.2.0/24\nadd a 192.0.2.0/25 nomatch\nadd a 192.0.2.9\n"
        "create b hash:ip,port\nadd b 198.51.100.1,tcp:80\n"
        "create c hash:mac\nadd c 02:00:00:00:00:01\n"
        "create whitelist hash:ip\nadd whitelist 198.51.100.2\n"
    )
    assert (blocked(harvest), fault_lines(harvest)) == (["192.0.2.9", "192.0.2.128/25"], [6, 8, 10])


@pytest.mark.parametrize(
    "text",
    [
        "# Entries   : 3 subnets, 9 unique IPs\n192.0.2.1\n192.0.2.2\n",
        '{"cidr":"192.0.2.0/24"}\n{"type":"metadata","records":2}\n',
        '{"cidr":"192.0.2.0/24"}\n{"cidr":"198.5',
        '["192.0.2.1",\n"192.0.2.2",\n',
        "192.0.2.1\n192.0.",
    ],
)
def test_a_missing_end_is_noticed(text):
    assert read(text).cut_off


def test_local_networks_are_cut_out_of_whatever_covers_them():
    aside = Aside(prefix_text.read("11.0.0.0/9"))
    local = "192.168.1.1\n169.254.0.0/16\n224.0.0.0/3\nfe80::/10\n2001:db8::1\n11.0.0.5\n"
    harvest = read(local + "8.0.0.0/6\n0.0.0.0/0\n::/0\n2001:db9::/32\n", aside=aside)
    assert blocked(harvest) == ["8.0.0.0/7", "11.128.0.0/9", "2001:db9::/32"]
    assert [note.partition(":")[0] for note in harvest.notes] == [
        "5 set aside, as not globally routable",
        "1 set aside, as a protected service's own network",
        "1 set aside in part, as a protected service's own network",
        "2 set aside, as a large part of the Internet",
    ]


def test_only_an_import_of_an_export_may_allow():
    text = "prefix,verdict,source,expires\n192.0.2.1,allowed,operator,\n192.0.2.2,blocked,x,\n"
    assert len(read(text, may_allow=True).entries["allowed4"]) == 1
    feed = read(text)
    assert (feed.entries["allowed4"], blocked(feed)) == ({}, ["192.0.2.2"])


def test_a_reason_is_kept_as_one_harmless_line():
    harvest = read('ip,Reason\n192.0.2.1,"two\nlines\x1b[0m"\n')
    assert list(harvest.entries["blocked4"].values()) == [("two lines", None)]


@given(st.ip_addresses(), st.integers(0, 70_000))
def test_a_range_covers_exactly_its_addresses(first, size):
    last = type(first)(min(int(first) + size, 2**first.max_prefixlen - 1))
    if first.version == 4 or not (first.ipv4_mapped or last.ipv4_mapped):
        parts = [ip_network(packing.show(p)) for p in prefix_text.read(f"{first} - {last}")]
        assert (parts[0][0], parts[-1][-1]) == (first, last)
        assert sum(part.num_addresses for part in parts) == int(last) - int(first) + 1


small = st.builds(
    lambda host, length: str(ip_network((0xC0000200 + host, length), strict=False)),
    st.integers(0, 63),
    st.integers(26, 32),
)


@given(small, st.lists(small, max_size=5))
def test_cutting_out_leaves_just_the_rest(whole, holes):
    def addresses(texts):
        return {ip_address(address) for text in texts for address in ip_network(text)}

    cover, packed = packing.Cover(map(prefix_text.exact, holes)), prefix_text.exact(whole)
    assert addresses(map(packing.show, cover.outside(packed))) == addresses([whole]) - addresses(
        holes
    )
    assert cover.touches(packed) == bool(addresses([whole]) & addresses(holes))


PIECES = [
    *',;\t "#\n\r-/[]{}:\0\xb2',
    "ip",
    "192.0.2.0",
    "24",
    "::",
    "add a ",
    "start",
    "255.0.0.0",
]


@given(st.lists(st.sampled_from(PIECES), max_size=25).map("".join) | st.text())
def test_no_text_gets_anything_but_a_result_or_a_message(text):
    for head in ("", "ip,mask\n192.0.2.1,\n", "create a hash:ip\n", '{"ip":"192.0.2.1"}\n'):
        with suppress(LeveeError):
            assert read(head + text).read


@given(st.text("=+-@'; \"a"))
def test_no_cell_is_a_formula_and_each_comes_back(text):
    guarded = spreadsheet.guard(text)
    assert not any(cell.lstrip(' "').startswith(tuple("=+-@")) for cell in guarded.split(";"))
    assert spreadsheet.unguard(guarded) == text
