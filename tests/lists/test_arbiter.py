"""What the arbiter decides while no switch is in reach."""

import asyncio
from ipaddress import ip_network
from types import SimpleNamespace

import pytest

from levee.addresses import prefix_text
from levee.intents import Ban, Impose, Lift, Limit
from levee.sanctions import record
from levee.sanctions.arbiter import Arbiter
from levee.sanctions.book import key_of
from levee.store.handle import Lists
from levee.store.ledger import LISTS
from levee.switch.keys import Clock

WEB = SimpleNamespace(name="web", mode="auto", floods=True, gate=True, admission=None, agent=None)
BANS = [Ban("web", ip_network(f"192.0.2.{host}")) for host in range(6)]


def with_arbiter(folder, scenario, **sizes):
    schema = SimpleNamespace(tables={name: SimpleNamespace(size=n) for name, n in sizes.items()})

    class Unreachable:
        session = None
        has_rival = False
        site = SimpleNamespace(pipeline=SimpleNamespace(schema=schema))

    async def run():
        lists = Lists(folder / "ledger.db", dict.fromkeys(LISTS, 9))
        arbiter = Arbiter(lambda: SimpleNamespace(service=[WEB]), lists, [Unreachable()])
        await arbiter.open(Clock())
        await scenario(arbiter, lists)
        await arbiter.book.save()
        await lists.close()

    asyncio.run(run())


def test_what_does_not_fit_is_refused_until_there_is_room(tmp_path):
    async def scenario(arbiter, _):
        limit = Limit("web", "udp")
        why = await arbiter.submit("floods", [Impose(each, 60, "") for each in (*BANS[:3], limit)])
        assert "no switch is in reach" in why[BANS[0]]
        assert why[BANS[2]] == "the table bans is full, with 2 entries"
        assert why[limit] == "no switch has the table service_limits"
        await arbiter.submit("floods", [Lift(BANS[0], ""), Impose(BANS[2], 60, "")])
        assert set(arbiter.standing()) == set(BANS[1:3])

    with_arbiter(tmp_path, scenario, bans=2)


def test_two_defences_get_the_longest_time_and_the_lowest_rate_across_a_restart(tmp_path):
    limit = Limit("web", "udp", ip_network("2001:db8::/64"))

    async def before(arbiter, _):
        await arbiter.submit("floods", [Impose(limit, 600, "bad \udcff", {"pps": 7}, rate=50)])
        await arbiter.submit("gate", [Impose(limit, 60, "", rate=5)])

    async def after(arbiter, _):
        longest = arbiter.standing()[limit]
        assert (longest.evidence, longest.rate, 500 < longest.seconds < 601) == (
            {"pps": 7},
            50,
            True,
        )
        until, rate = arbiter.book.terms(key_of(limit))
        assert (until - arbiter.book.clock.now() > 500_000, rate) == (True, 5)
        await arbiter.submit("gate", [Lift(limit, "")])
        assert arbiter.book.terms(key_of(limit)) == (until, 50)

    for scenario in (before, after):
        with_arbiter(tmp_path, scenario, source_limits=1)


def test_history_is_bounded_and_never_costs_what_is_in_force(tmp_path, monkeypatch):
    monkeypatch.setattr(record, "HISTORY", 2)

    async def scenario(arbiter, lists):
        await arbiter.submit("floods", [Impose(each, 60, "") for each in BANS])
        await arbiter.submit("floods", [Lift(each, "") for each in BANS[1:]])
        await arbiter.book.save()
        await lists.transact(record.trim)
        kept = await lists.query(lambda db: record.about(db, [key_of(b).prefix for b in BANS]))
        assert [each.state for each in kept] == ["enforced", "lifted", "lifted"]

    with_arbiter(tmp_path, scenario, bans=9)


def test_objections_impose_nothing(tmp_path):
    async def scenario(arbiter, _):
        arbiter.spare("gate", [BANS[0].source])
        assert await arbiter.objections("floods", BANS) == {BANS[0]: "the source is spared by gate"}
        assert not arbiter.standing()

    with_arbiter(tmp_path, scenario, bans=9)


@pytest.mark.parametrize(
    ("typed", "lifted"),
    [
        ("192.0.2.2/31", 2),
        ("192.0.2.0 192.0.2.5", 2),
        ("2001:db8:0:1::7", 1),
        ("0.0.0.0/0", 6),
        ("::/0", 1),
    ],
)
def test_a_pardon_lifts_just_the_sources_that_it_touches(tmp_path, typed, lifted):
    async def scenario(arbiter, _):
        subjects = [*BANS, Ban("web", ip_network("2001:db8:0:1::/64")), Limit("web", "udp")]
        await arbiter.submit("floods", [Impose(each, 60, "") for each in subjects])
        assert await arbiter.pardon(list(map(prefix_text.exact, typed.split()))) == lifted
        assert len(arbiter.standing()) == len(subjects) - lifted

    with_arbiter(tmp_path, scenario, bans=9, service_limits=1)
