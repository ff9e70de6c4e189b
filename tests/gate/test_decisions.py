"""The gate's pure parts: who is a bot, what an answer earns, and when the server can bear all."""

import base64
import random
import re
from itertools import count, islice, pairwise
from pathlib import Path
from urllib.parse import urljoin, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st

from levee.gate import pages, site, tokens, users
from levee.gate.desk import Desk, credentials, source_of
from levee.gate.engine import Lane, Traffic
from levee.gate.filters import SATURATED, CountingFilter, Deadlines
from levee.gate.holders import VOUCH_SECONDS, Holders
from levee.gate.judge import SLOT_SECONDS, Judge
from levee.gate.knocks import Knocks
from levee.gate.methods.digest import Digest
from levee.gate.methods.interface import Answer, Verdict
from levee.gate.pacer import Pacer
from levee.gate.probe_modes import Load
from levee.gate.relief import Period, Relief
from levee.gate.rules import path_pattern, path_patterns
from levee_lab import browser, yard

NOW = 1_800_000_000
VISITOR = source_of("198.51.100.10")
BOTS = [source_of(f"198.18.{n // 256}.{n % 256}") for n in range(200)]
SIGNER = tokens.Signer.derived(b"secret", "test")


def banned_after(seconds, *, pages=0, parts=0, botnet=False, lasting=None, each_slot=None):
    """When the visitor is ruled a bot, if it ignores so many challenges a second."""
    judge, sent = Judge(ban_rate=20), [0, 0]
    for slot in range(1, int(seconds / SLOT_SECONDS) + 1):
        now = slot * SLOT_SECONDS
        for kind, rate in enumerate((pages, parts)):
            if due := int(rate * min(now, lasting or now)) - sent[kind]:
                judge.challenged(VISITOR, due, part_of_page=bool(kind))
                sent[kind] += due
        for bot in BOTS if botnet else ():
            judge.challenged(bot, 3)
        if each_slot:
            each_slot(judge)
        if VISITOR in judge.step(NOW + now).bots:
            return now
    return None


@pytest.mark.parametrize("botnet", [False, True])
@pytest.mark.parametrize("lasting", [0.5, 2, 5, 10])
def test_a_page_of_a_hundred_parts_bans_nobody(botnet, lasting):
    assert not banned_after(12, pages=1, parts=100 / lasting, lasting=lasting, botnet=botnet)


def test_an_honest_script_is_not_banned():
    assert not banned_after(60, pages=20)
    assert not banned_after(15, pages=200, lasting=10)
    assert not banned_after(30, pages=2, botnet=True)


def test_a_crowd_that_solves_its_challenges_is_no_botnet():
    def crowd(judge):
        for source in BOTS:
            judge.solved(source)

    assert not banned_after(20, pages=10, botnet=True, each_slot=crowd)


def test_a_bot_is_banned_and_sooner_in_a_botnet():
    assert 10 < banned_after(20, pages=100) < 15
    assert banned_after(20, pages=5, botnet=True) == 5
    assert banned_after(20, parts=100, botnet=True), "posing as part of a page only delays it"


def test_solutions_and_pass_holders_keep_an_address_from_a_ban():
    assert not banned_after(20, pages=100, each_slot=lambda judge: judge.solved(VISITOR))

    def vouch(judge):
        judge.holders.vouch(VISITOR, "idle", NOW + 20 - VOUCH_SECONDS)

    assert banned_after(30, pages=100, each_slot=vouch) == 20


def test_a_crowd_that_has_only_just_arrived_is_no_botnet():
    arrivals = (n.to_bytes(4) for n in count())

    def crowd(judge):
        for source in islice(arrivals, 1000):
            judge.challenged(source)

    assert not banned_after(10, pages=10, each_slot=crowd)


@pytest.mark.parametrize("neighbours", [0, 1, 50])
def test_a_pass_that_ignores_refusals_spares_its_address_no_longer(neighbours):
    def overuse(judge):
        for name in [*range(neighbours), "bot"]:
            judge.holders.vouch(VISITOR, str(name), NOW)
        judge.refused(VISITOR, "bot", 3)

    assert bool(banned_after(10, botnet=True, each_slot=overuse)) == (not neighbours)


def test_a_holder_who_was_refused_for_a_moment_still_spares_the_address():
    slots = count()

    def visit(judge):
        if (slot := next(slots)) == 0:
            judge.holders.vouch(VISITOR, "visitor", NOW)
        elif 10 <= slot < 14:
            judge.refused(VISITOR, "visitor", 20)

    assert not banned_after(15, pages=100, botnet=True, each_slot=visit)


def test_no_number_of_other_passes_makes_a_holder_forgotten():
    holders = Holders()
    holders.vouch(VISITOR, "visitor", NOW)
    for number in range(20_000):
        holders.vouch(number.to_bytes(4), "bot", NOW)
    assert holders.among([VISITOR, BOTS[0]], NOW + 1) == {VISITOR}
    assert not holders.among([VISITOR], NOW + VOUCH_SECONDS)


def test_false_bans_among_a_hundred_thousand_bots_are_rare_and_the_filter_decays():
    sources = [n.to_bytes(4) for n in random.Random(1).sample(range(1 << 32), 200_000)]
    bots, others, counters = sources[:100_000], sources[100_000:], CountingFilter()
    assert all(counters.add(bots, [SATURATED] * len(bots)))
    assert sum(counters.add(others, [1] * len(others))) / len(others) < 0.001
    counters.decay(SATURATED)
    assert not any(counters.add(bots[:1000], [SATURATED // 2 - 1] * 1000))


def test_a_source_is_an_ipv4_address_or_an_ipv6_network():
    assert source_of("::ffff:198.51.100.10") == VISITOR
    assert source_of("2001:db8::1") == source_of("2001:db8::2:0") != source_of("2001:db8:0:1::1")


@given(st.text(), st.integers(0, 60))
def test_no_changed_token_is_ours(text, at):
    token = SIGNER.issue(NOW)
    changed = token[:at] + text + token[at + 1 :]
    assert SIGNER.expiry(changed) == (NOW if changed == token else None)


@given(st.lists(st.sampled_from([b"/", b"\\", b"\t", b".", b"@", b":"]) | st.binary(max_size=4)))
def test_no_return_address_leaves_the_site(pieces):
    location = pages.local_address(b"".join(pieces))
    assert re.fullmatch(r"/(?!/)[!-\[\]-~]*", location)
    assert urlsplit(urljoin("https://site.example/a", location)).netloc == "site.example"


@given(st.text(st.characters(codec="utf-8")))
def test_any_exempt_path_makes_a_pattern_on_one_line(text):
    assert not re.search(r"\s", path_pattern(f"/{text}"))
    re.compile(path_pattern(f"/{text}"))


_PATHS = st.text("ab-|/* ", max_size=4).map("/".__add__)


@given(st.lists(_PATHS, max_size=5), st.sampled_from([0, 300]), _PATHS)
def test_joined_path_patterns_match_what_one_of_them_does(some, others, path):
    paths = [*some[:2], *(f"/c-{number}" for number in range(others)), *some[2:]]
    matches = any(re.search(path_pattern(each), path) for each in paths)
    assert any(re.search(line, path) for line in path_patterns(paths)) == matches


@given(st.text())
def test_any_authorization_header_is_read_without_a_fault(text):
    assert credentials(f'Digest uri="/a,b", nc=1, {text}').keys() >= {"uri", "nc"}


class Window:
    def __init__(self, **options):
        service = yard.web_service({"difficulty": 8} | options, Path("/"))
        self.desk = Desk(site.load(service, b"secret"), Deadlines())

    def hand_in(self, after, proof=None, source=VISITOR):
        challenge = self.desk.site.challenges.issue(NOW + tokens.CHALLENGE_SECONDS)
        fields = {"challenge": challenge, "to": base64.urlsafe_b64encode(b"/a").decode()}
        if proof:
            fields["proof"] = proof(challenge)
        answer = Answer(fields, "GET", pages.ANSWER_PATH, source)
        return self.desk.answer(answer, NOW + after, secure=False, network="").status


def test_a_proof_must_be_right_and_in_time():
    def proof(bits):
        return lambda challenge: browser.solved(challenge, bits).rpartition("=")[2]

    assert Window().hand_in(299, proof(8)) == 303
    assert Window().hand_in(300, proof(8)) == 503
    assert Window(difficulty=26).hand_in(1, proof(1)) == 503


def test_waiting_takes_its_time_and_earns_a_source_only_so_many_passes():
    window = Window()
    assert window.hand_in(4.9) == 503
    assert [window.hand_in(5) for _ in range(11)] == [303] * 10 + [429]
    assert window.hand_in(5, source=BOTS[0]) == window.hand_in(12) == 303
    assert Window(without_javascript=False).hand_in(60) == 503


def test_guesses_from_many_sources_lock_a_user_out_for_a_while():
    registered = users.Users()
    registered.set_password("ada", "sesame")
    digest = Digest(registered, max_failures=2, lock_out=60)

    def sign_in(source, password, now):
        secret = users.hashed("MD5", "ada", registered.realm, password)
        response = users.hashed("MD5", secret, "n", "1", "c", "auth", users.hashed("MD5", "GET:/"))
        header = 'Digest username="ada", uri="/", nonce=n, nc=1, cnonce=c, qop=auth, response='
        fields = credentials(header + response)
        return digest.check(Answer(fields, "GET", "/", source), now, now)

    assert {sign_in(bot, "guess", NOW) for bot in BOTS[:20]} == {Verdict.WRONG}
    assert sign_in(VISITOR, "sesame", NOW + 59) is Verdict.LOCKED
    assert sign_in(VISITOR, "sesame", NOW + 61) is Verdict.EARNED


class Server:
    """Its response time reaches the normal threshold at 400 requests a second, a period late."""

    def __init__(self, history=(50, 250, 40, 40, 2000, 2000, 50, 50)):
        self.relief, self.now, self.served = Relief(), 0, 0
        for rate in history:
            self.live(1, served=rate)

    def live(self, seconds, served=50, **period):
        outlooks = []
        for _ in range(seconds):
            self.now += 1
            seen = Period(0.01 + self.served / 10_000, 0.05, served, **period)
            self.served = served
            outlooks.append(self.relief.step(seen, self.now))
        return outlooks


def test_the_banned_are_rehabilitated_once_the_server_could_bear_them():
    server = Server()
    attacked = server.live(100, shed=400, has_bans=True)
    assert attacked[-1].critical_rate == pytest.approx(400)
    assert not any(outlook.rehabilitate for outlook in attacked)
    assert [o.rehabilitate for o in server.live(3, shed=300, has_bans=True)] == [False, False, True]


@given(st.integers(10, 200), st.integers(500, 100_000), st.integers(400, 100_000))
def test_probes_that_give_up_make_no_server_look_stronger_than_it_is(usual, flood, shed):
    relief, served = Relief(), [usual] * 5 + [flood] * 2 + [usual] * 30
    for now, (before, rate) in enumerate(pairwise(served)):
        load = 0.2 if before == flood else 0.003
        seen = Period(load, 0.05, rate, shed=shed * (now > 8), has_bans=now > 8)
        outlook = relief.step(seen, now)
        assert outlook.critical_rate <= 400
        assert not outlook.rehabilitate


def test_a_server_that_the_gate_has_paced_is_taken_to_bear_no_more():
    assert Server().live(5, served=300, queued=True)[-1].critical_rate == 300


def test_a_bot_whose_syns_back_off_still_counts_and_one_that_stops_does_not():
    def rates(syns, seconds):
        knocks = Knocks(0, 0)
        return [knocks.rate(sum(at < t for at in syns), 1, 5, t) for t in range(seconds)]

    backing_off = [0.5 + 2**n - 1 for n in range(8)]
    assert set(rates(backing_off, 130)) == {5}
    assert rates(backing_off, 260)[-1] == 0
    assert rates(range(10), 15)[10:] == [5, 5, 5, 0, 0]


def test_nobody_is_rehabilitated_while_the_server_is_slow():
    assert not any(o.rehabilitate for o in Server().live(50, served=900, has_bans=True))


def test_an_attack_in_pulses_waits_longer_each_time():
    server, waits = Server(), []
    for _ in range(4):
        server.live(5, shed=5000, has_bans=True)
        waits.append([o.rehabilitate for o in server.live(30, has_bans=True)].index(True))
        server.live(2)
    assert waits == [2, 4, 8, 16]


def test_the_gate_stays_while_what_it_turns_away_would_overload_the_server():
    server = Server()
    assert server.live(200, turned_away=5000, guarded=True, botnet=True)[-1].keep_guarding
    assert not server.live(3, turned_away=100, guarded=True)[-1].keep_guarding
    assert not Server().live(62, turned_away=500, guarded=True)[-1].keep_guarding


@given(st.integers(0, 3000), st.floats(0.001, 0.01))
def test_the_pacer_keeps_a_swamped_server_busy_but_responsive(long_lived, cost):
    pacer, forwarded, average, loads = Pacer(), 0, 0, []
    for _ in range(200):
        working = max(0, pacer.pace.main - long_lived)
        forwarded += int(SLOT_SECONDS / cost) if working else 0
        loads.append(working * cost)
        average += (min(loads[-1], 0.4) - average) / 4
        lane = Lane(forwarded, pacer.pace.main, queued=999)
        pacer.step(Traffic(0, lane), Load(average, cost, 0.1, 0.2))
    assert 0 < min(loads[-30:]) <= max(loads[-30:]) < 0.2


@pytest.mark.parametrize(("seconds", "steps"), [(0.01, 0), (0.02, 60)])
def test_a_narrow_lane_that_could_not_widen_counts_as_jammed_for_a_while(seconds, steps):
    pacer, load = Pacer(), Load(seconds, 0.01, 0.07, 0.14)
    queues = [100, 101, *[0] * 100]
    jammed = [pacer.step(Traffic(narrow=Lane(queued=n)), load).jammed for n in queues]
    assert (jammed[0], sum(jammed)) == (False, steps)


@given(st.integers(0, 100), st.integers(1, 32))
def test_the_narrow_lane_gets_what_the_server_can_give_without_slowing(long_lived, workers):
    pacer, forwarded, average, cost, history = Pacer(), 0, 0.01, 0.01, []
    for _ in range(200):
        working = max(0, pacer.pace.narrow - long_lived)
        forwarded += int(min(working, workers) * SLOT_SECONDS / cost)
        history.append(working)
        average += (cost * max(1, (working + 1) / workers) - average) / 4
        lane = Lane(forwarded + pacer.pace.narrow, pacer.pace.narrow, queued=999)
        assert pacer.step(Traffic(narrow=lane), Load(average, cost, 0.07, 0.14)).strained
    assert workers / 3 <= sum(history[-50:]) / 50 <= 2 * workers + long_lived / 4
