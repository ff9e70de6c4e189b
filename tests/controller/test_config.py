"""A wrong config gets the file, the key and the fix."""

import json
from contextlib import nullcontext
from itertools import product
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from levee import config, config_file
from levee.errors import LeveeError
from levee.state_dir import StateDir
from levee.switch import deployment

BUILT_IN = '[switch]\noutside = "wan0"\ninside = "lan0"\n'
REMOTE = '[[switch]]\naddress = "127.0.0.1:9559"\ntarget = "bmv2"\noutside = 1\ninside = 2\n'
WEB = '[[service]]\nname = "web"\naddress = "192.0.2.10"\nports = [80, 443]\n'
GOOD = BUILT_IN + WEB
STATION = '[[switch.station]]\nmac = "02:00:00:00:00:01"\nport = "lan0"\n'

FAULTS = [
    ("", "switch: is missing; add a [switch] table"),
    (GOOD.replace('inside = "lan0"', ""), 'switch.inside: is missing; add inside = "lan0"'),
    (GOOD.replace("lan0", "wan0"), "switch: 'wan0' is listed twice"),
    (GOOD.replace("ports", "port"), "service[1].port: unknown key; did you mean ports?"),
    (GOOD.replace("[[service]]", "[[services]]"), "services: unknown key; did you mean service?"),
    (GOOD + 'state_dir = "/x"', "service[1].state_dir: unknown key; move it to the top"),
    (GOOD + 'mode = "on"', "service[1].mode: 'on' will not do; make it 'auto', 'always' or"),
    (GOOD + 'bloom = "yes"', "service[1].bloom: 'yes' will not do; write true or false"),
    (GOOD.replace("443", "70000"), "service[1].ports: 70000 is not a TCP port"),
    (GOOD.replace("443", "true"), "service[1].ports: True is not a TCP port"),
    (GOOD.replace("80, 443", ""), "service[1].ports: is empty"),
    (GOOD.replace(".10", ".10/24"), "service[1].address: '192.0.2.10/24' has bits set"),
    (GOOD.replace('"web"', '"a\\u001b[2J"'), "service[1].name: 'a\\x1b[2J' is not a name"),
    (GOOD + WEB, "two have the name 'web'"),
    (GOOD + WEB.replace("web", "api"), "'web' and 'api' both have address 192.0.2.10 and port 80"),
    (GOOD.replace('"web"', "web"), "not valid TOML: Invalid value (at line 5"),
    (GOOD + STATION.replace("lan0", "lan1"), "a station has port 'lan1'; use one of"),
    (GOOD + STATION.replace("02:", "01:"), "switch.station[1].mac: '01:00:00:00:00:01' is a group"),
    (GOOD + STATION * 2, "station 02:00:00:00:00:01 in VLAN 0 is listed twice"),
    (GOOD.replace("wan0", "absent0"), "switch.outside: there is no interface 'absent0'; name one"),
    (f'state_dir = "/{"x" * 100}"\n' + GOOD, "state_dir: is too long"),
    (REMOTE.replace("inside = 2", "inside = 32"), "bmv2 has no port 32; use 1 to 31"),
    (REMOTE.replace('target = "bmv2"', ""), 'target: is missing; add target = "bmv2"'),
    (REMOTE.replace(":9559", ""), "is not HOST:PORT"),
    (REMOTE.replace("127.0.0.1", "192.0.2.9"), "in the clear; set ca, certificate and key"),
    (REMOTE + 'ca = "ca.pem"', "add certificate and key"),
    (REMOTE + 'ca = "a"\ncertificate = "b"\nkey = "c"', "switch.ca: No such file"),
    (REMOTE + 'pipeline = "nowhere"', "switch.pipeline: cannot load"),
    (REMOTE * 2, "127.0.0.1:9559 is listed twice"),
    (REMOTE + WEB.replace("443", '"1-65535"'), "service: needs 65,535 entries"),
]


@pytest.mark.parametrize(("text", "message"), FAULTS, ids=[message for _, message in FAULTS])
def test_faults(tmp_path: Path, text: str, message: str) -> None:
    file = tmp_path / "levee.toml"
    file.write_text(text)
    with pytest.raises(LeveeError) as raised:
        deployment.resolve(file)
    assert all(line.startswith(f"{file}: ") for line in str(raised.value).splitlines())
    assert message in str(raised.value)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + GOOD,
        GOOD.replace("\n", "\r\n"),
        GOOD.replace("[[service]]", "[service]").replace("[switch]", "[[switch]]"),
        GOOD.replace("[80, 443]", '["443", 80, "80-80"]'),
        GOOD.replace('"192.0.2.10"', '["192.0.2.10/32"]').replace('"lan0"', '["lan0"]'),
        GOOD + 'mode = "Auto"\nstrategy = "COOKIE"',
    ],
)
def test_other_spellings_mean_the_same(tmp_path: Path, text: str) -> None:
    (tmp_path / "clean").write_text(GOOD)
    (tmp_path / "typed").write_bytes(text.encode())
    assert config_file.load(tmp_path / "typed") == config_file.load(tmp_path / "clean")


def test_the_host_may_be_written_in_capitals(tmp_path: Path) -> None:
    (tmp_path / "levee.toml").write_text(GOOD.replace("lan0", "HOST"))
    assert config_file.load(tmp_path / "levee.toml").switch.protects_host


@given(st.lists(st.tuples(*[st.sets(st.integers(1, 4), min_size=1)] * 2), max_size=4))
def test_services_are_refused_exactly_if_two_share_an_address_and_a_port(services) -> None:
    tables = [
        {"name": str(n), "address": [f"192.0.2.{host}" for host in hosts], "ports": list(ports)}
        for n, (hosts, ports) in enumerate(services)
    ]
    pairs = [pair for hosts, ports in services for pair in product(hosts, ports)]
    is_shared = len(set(pairs)) < len(pairs)
    with pytest.raises(LeveeError, match="both have") if is_shared else nullcontext():
        config_file.validate(config.Common, {"service": tables}, Path("levee.toml"))


def test_another_encoding_is_named(tmp_path: Path) -> None:
    (tmp_path / "levee.toml").write_text(GOOD, "utf-16")
    with pytest.raises(LeveeError, match="save it as UTF-8"):
        config_file.load(tmp_path / "levee.toml")


def test_the_quick_path_and_the_full_one_find_the_same_state(tmp_path: Path) -> None:
    file = tmp_path / "levee.toml"
    file.write_text('state_dir = "s"\n' + GOOD)
    assert StateDir.find(file).path == config_file.load(file).state_dir == tmp_path / "s"


@pytest.mark.parametrize(
    ("strategy", "forgeable"),
    [("cookie", 0), ("auth-cookie", 0), ("auth-full", 1), ("auth_wrong", 1), ("auth-ttl", 1)],
)
def test_forgeable_strategies_say_so(tmp_path: Path, strategy: str, forgeable: int) -> None:
    (tmp_path / "levee.toml").write_text(f'{GOOD}strategy = "{strategy}"')
    warnings = config_file.load(tmp_path / "levee.toml").warnings
    assert sum("forged packets can pass" in warning for warning in warnings) == forgeable


scalars = st.integers(-1, 70000) | st.booleans() | st.text("a.:/-1 ", max_size=6)


@given(
    st.sampled_from([GOOD + STATION, REMOTE + WEB]),
    st.integers(0, 12),
    scalars | st.lists(scalars | st.lists(scalars), max_size=3),
)
def test_any_value_loads_or_gets_a_message(
    tmp_path_factory: pytest.TempPathFactory, text: str, place: int, value: object
) -> None:
    lines = text.splitlines()
    place %= len(lines)
    lines[place] = f"{lines[place].split(' = ')[0].strip('[]')} = {json.dumps(value)}"
    file = tmp_path_factory.getbasetemp() / "mutated.toml"
    file.write_text("\n".join(lines))
    try:
        outcome = f"{file}: {config_file.load(file).model_dump_json()}"
    except LeveeError as error:
        outcome = str(error)
    assert outcome.startswith(f"{file}: ")
