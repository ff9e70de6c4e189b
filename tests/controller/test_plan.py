"""From services to rows, on the shipped pipeline's P4Info."""

from collections.abc import Collection
from ipaddress import ip_address, ip_network

import pytest
from hypothesis import given
from hypothesis import strategies as st

from levee.config import Service
from levee.p4runtime import pipeline
from levee.switch import list_sync, services
from levee.switch.services import Plan, Rule

SCHEMA = pipeline.load("bmv2").schema
OBSERVE = SCHEMA.enums["Mode"]["observe"]
EMPTY = Plan({}, {name: {} for name in services.TABLES})


def service(name: str, address: str, *ports: int) -> Service:
    return Service.model_validate({"name": name, "address": address, "ports": list(ports)})


def after(before: Plan, *wanted: Service, spliced: Collection[int] = ()) -> Plan:
    return services.plan(wanted, before.rows, spliced, SCHEMA)


def look_up(plan: Plan, address: str, port: int) -> Rule | None:
    """As the switch does: the longest prefix alone, then the port."""
    rules = services.rules_of(plan.rows)
    wider = (ip_network(address).supernet(by) for by in range(ip_network(address).prefixlen + 1))
    longest = [each for each in wider if each in rules][:1]
    return rules[longest[0]].get(port) if longest else None


WEB = service("web", "192.0.2.10", 80, 443)
MAIL = service("mail", "2001:db8::/64", 25)
ALL = service("all", "192.0.2.0/24", 22, 80)


def test_numbers_survive_reordering_renaming_and_widening() -> None:
    first = after(EMPTY, WEB, MAIL)
    second = after(first, service("new", "192.0.2.99", 1), MAIL, service("w", "192.0.2.0/28", 443))
    assert second.numbers == {"new": 3, "mail": first.numbers["mail"], "w": first.numbers["web"]}


def test_a_nested_service_does_not_take_the_number_of_the_wider_one() -> None:
    first = after(EMPTY, ALL)
    assert after(first, WEB, ALL).numbers == {"all": 1, "web": 2}


def test_a_removed_service_observes_until_its_splices_close() -> None:
    removed = after(after(EMPTY, WEB), MAIL)
    waiting = after(removed, MAIL, spliced={1})
    for plan in (removed, waiting):
        rule = look_up(plan, "192.0.2.10", 443)
        assert rule is not None
        assert (rule.service, rule.mode, plan.numbers["mail"]) == (1, OBSERVE, 2)
    assert look_up(after(waiting, MAIL), "192.0.2.10", 443) is None


NESTED = ["192.0.2.0/24", "192.0.2.0/28", "192.0.2.10/32", "192.0.2.200/32", "::/0"]
configs = st.dictionaries(
    st.sampled_from(NESTED), st.sets(st.sampled_from([22, 80, 443]), min_size=1)
).map(lambda chosen: [service(address, address, *ports) for address, ports in chosen.items()])


@given(st.lists(configs, min_size=1, max_size=4), st.sets(st.integers(1, 6)))
def test_any_reloads_protect_what_is_configured(
    reloads: list[list[Service]], spliced: set[int]
) -> None:
    plan = EMPTY
    for wanted in reloads:
        plan = after(plan, *wanted, spliced=spliced)
        assert len(set(plan.numbers.values())) == len(wanted)
        assert after(plan, *wanted, spliced=range(256)) == plan, "an audit must change nothing"
        for address in ("192.0.2.1", "192.0.2.10", "192.0.2.99", "192.0.2.200", "2001:db8::1"):
            for port in (22, 80, 443):
                owners = [
                    each
                    for each in wanted
                    if port in each.ports and ip_address(address) in each.address[0]
                ]
                rule = look_up(plan, address, port)
                if owners:
                    narrowest = max(owners, key=lambda each: each.address[0].prefixlen)
                    assert rule is not None
                    assert rule.service == plan.numbers[narrowest.name]
                    assert rule.mode != OBSERVE
                else:
                    assert rule is None or rule.mode == OBSERVE


@pytest.mark.parametrize("table", ["blocked4", "allowed4", "blocked6", "allowed6"])
@given(data=st.data())
def test_the_quick_encoder_agrees_with_the_plain_one(table: str, data: st.DataObject) -> None:
    bits = 32 if table.endswith("4") else 128
    for length in range(bits + 1):
        value = data.draw(st.integers(0, 2**length - 1)) << bits - length if length % 32 == 0 else 0
        packed = value.to_bytes(bits // 8) + length.to_bytes()
        [update] = list_sync.encode(SCHEMA, pipeline.INSERT, table, [packed]).updates
        entry = update.entity.table_entry
        assert (SCHEMA.table_of(entry), SCHEMA.key_of(entry)) == (table, (value, length))
        assert SCHEMA.action_of(entry) == ("listed", ())
