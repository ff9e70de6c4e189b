"""Finds the floods on one service, and says what to do about them. Pure."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import asdict, fields

from levee.floods.alarm import Alarm, Streak
from levee.floods.baseline import SUSPICIOUS, Baseline, Reading, high_water
from levee.floods.channels import CHANNELS
from levee.floods.features import WINDOW_SECONDS, Observation, Source, entropy
from levee.floods.monitor import LEASE_SECONDS, Monitor
from levee.floods.settings import Floods
from levee.floods.talkers import Sustained, Talkers
from levee.intents import Ban, Impose, Intent, Limit, Subject

MOST_SOURCES = 20_000
"""Under sanctions at once, since each must be watched. The shared limit meets the rest."""

# What a client may send before its first answer, such as queries for A and AAAA records.
_FORGIVEN_BY_FIRST_ANSWER = 4
# One burst can fall into two windows, which is too little for a ban.
_WINDOWS_OF_EVIDENCE = {"limit": 2, "block": 3}
_NOTABLE_RISE = 1.25
_FLOW_RATE_SLACK, _FLOW_RATE_GAIN = 200, 0.2


class Detector:
    def __init__(self, service: str, settings: Floods) -> None:
        self.service = service
        self.settings = settings
        self.alarms = {name: Alarm(settings.floor) for name in CHANNELS}
        self.monitor = Monitor()
        self.is_bypassed = False
        self._talkers = Talkers(_WINDOWS_OF_EVIDENCE[settings.action])
        self._overflows: defaultdict[str, Streak] = defaultdict(Streak)
        self._source_peak = 0.0
        self._flow_rate = self._calm_flow_rate = 0.0
        """Of the packets in known TCP flows, which only real addresses can raise."""
        self._has_heard_server = False

    @property
    def normal_source_rate(self) -> float:
        """The highest that one source keeps up in peace."""
        return max(self._source_peak, self.settings.least_source_rate / SUSPICIOUS)

    @property
    def flooded(self) -> set[str]:
        return {name for name, alarm in self.alarms.items() if alarm.found_by}

    @property
    def explains_losses(self) -> bool:
        """What it can limit looks like a flood, has no limit yet, and has come without bots."""
        is_busier = self._flow_rate > SUSPICIOUS * self._calm_flow_rate + _FLOW_RATE_SLACK
        return not is_busier and any(
            CHANNELS[name].kind and not (alarm.is_calm or alarm.found_by)
            for name, alarm in self.alarms.items()
        )

    @property
    def least_reported(self) -> int:
        """The packets in a window from which the switches should report a source."""
        return max(2, round(self.normal_source_rate * WINDOW_SECONDS))

    def step(self, seen: Observation, now: float) -> list[Intent]:
        self.is_bypassed = seen.bypassed
        self._has_heard_server |= any(seen.packets["tcp_answer", s] for s in ("first", "spared"))
        self._flow_rate = seen.packets["tcp", "spared"] / seen.seconds
        sustained = self._talkers.hear(seen)
        intents: list[Intent] = []
        in_use = {name for name, _ in seen.packets}
        for name, alarm in self.alarms.items():
            if name not in in_use and alarm.is_calm and not alarm.baseline.rate:
                continue
            was_flooded = bool(alarm.found_by)
            alarm.step(*self._read(name, seen), seen.seconds, now)
            if alarm.found_by:
                singled_out = self._single_out(name, sustained[name], now)
                intents += self._limit_all(name, seen, now, is_onset=not was_flooded)
                intents += singled_out
            elif was_flooded:
                self._overflows.pop(name, None)
                intents += self.monitor.close(self.monitor.of_channel(name), "the flood has ended")
        if all(alarm.is_calm for alarm in self.alarms.values()):
            rates = (each.rate for channel in sustained.values() for each in channel.values())
            self._source_peak = high_water(self._source_peak, max(rates, default=0), seen.seconds)
            self._calm_flow_rate += _FLOW_RATE_GAIN * (self._flow_rate - self._calm_flow_rate)
        return intents

    def review(self, hits: Mapping[Subject, int], now: float) -> list[Intent]:
        """Releases and renews. Call it every few seconds with the sanctions' hit counts."""
        normal = self.normal_source_rate
        return self.monitor.review(hits, normal, lambda name: self.alarms[name].hold.seconds, now)

    def would_impose(self, subject: Subject) -> bool:
        return not isinstance(subject, Ban) or self.settings.action == "block"

    def adopt(self, order: Impose, now: float) -> None:
        """Takes over what an earlier controller imposed, and so its flood."""
        name = order.evidence["traffic"]
        self.monitor.open(name, order, now)
        self._has_heard_server |= CHANNELS[name].answers == "tcp_answer"
        if not self.alarms[name].found_by:
            self.alarms[name].sound(order.evidence["found_by"], now)

    def memory(self) -> dict[str, float]:
        """What it has learnt, for `recall`."""
        learnt = {
            f"{name}.{key}": value
            for name, alarm in self.alarms.items()
            for key, value in asdict(alarm.baseline).items()
        }
        return learnt | {"source_peak": self._source_peak}

    def recall(self, memory: Mapping[str, float]) -> None:
        self._source_peak = memory.get("source_peak", 0)
        for name, alarm in self.alarms.items():
            alarm.baseline = Baseline(
                *(memory.get(f"{name}.{f.name}", 0) for f in fields(Baseline))
            )

    def _can_judge(self, name: str) -> bool:
        """Without the servers' side of the talk, an upload would pass for a flood."""
        match CHANNELS[name].answers:
            case "tcp_answer":
                return self._has_heard_server and not self.is_bypassed
            case "udp_answer":
                return not (self.is_bypassed and self.settings.trust_answers)
        return True

    def _first_answers(self, name: str, seen: Observation) -> int:
        answers = CHANNELS[name].answers
        if not answers or (answers == "udp_answer" and not self.settings.trust_answers):
            return 0
        return seen.packets[answers, "first"]

    def _read(self, name: str, seen: Observation) -> tuple[Reading, float]:
        """The traffic that nothing vouches for, and the rate of sources under sanctions."""
        if not self._can_judge(name):
            return Reading(0, 0, 0), 0
        sources = seen.packets[name, "first"]
        packets = sources + seen.packets[name, "again"]
        size = (seen.bytes[name, "first"] + seen.bytes[name, "again"]) / max(1, packets)
        forgiven = _FORGIVEN_BY_FIRST_ANSWER * self._first_answers(name, seen)
        rate = max(0, packets - forgiven) / seen.seconds
        heavy = [each.packets for each in self._talkers.of_window(seen.window, name).values()]
        reading = Reading(rate, rate * size, entropy(packets, sources, heavy))
        return reading, seen.packets[name, "restrained"] / seen.seconds

    def _subject(self, name: str, source: Source) -> Subject | None:
        channel = CHANNELS[name]
        if not channel.has_culprits:
            return None
        if self.settings.action == "block":
            return Ban(self.service, source.prefix)
        return channel.kind and Limit(self.service, channel.kind, source.prefix)

    def _single_out(
        self, name: str, sustained: Mapping[Source, Sustained], now: float
    ) -> list[Intent]:
        threshold, cases = SUSPICIOUS * self.normal_source_rate, self.monitor.cases
        flood = {"traffic": name} | self.alarms[name].evidence()
        intents: list[Intent] = []
        for source, sent in sustained.items():
            if not sent.reaches(threshold) or not (subject := self._subject(name, source)):
                continue
            if subject in cases:
                cases[subject].heavy_at = now
            elif len(cases) < MOST_SOURCES:
                reason = (
                    f"sent {sent.rate:,.0f} unanswered packets a second "
                    f"in a flood of {CHANNELS[name].title}"
                )
                evidence = flood | {
                    "source_pps": round(sent.rate),
                    "source_bytes_per_second": round(sent.bytes / sent.seconds),
                    "source_threshold_pps": round(threshold),
                }
                rate = round(threshold) if isinstance(subject, Limit) else 0
                order = Impose(subject, LEASE_SECONDS, reason, evidence, rate)
                intents.append(self.monitor.open(name, order, now))
        return intents

    def _residue(self, name: str, seen: Observation) -> float:
        """The rate that the sanctions on single sources leave."""
        cases = self.monitor.cases
        covered = sum(
            talker.packets
            for source, talker in self._talkers.of_window(seen.window, name).items()
            if (subject := self._subject(name, source)) in cases and not cases[subject].is_refused
        )
        let_through = sum(
            case.order.rate
            for subject, case in cases.items()
            if case.channel == name and subject.source
        )
        return self.alarms[name].seen.rate - covered / seen.seconds + let_through

    def _limit_all(self, name: str, seen: Observation, now: float, is_onset: bool) -> list[Intent]:
        """For a flood that is spread too thinly to be met source by source."""
        channel, alarm = CHANNELS[name], self.alarms[name]
        if channel.kind is None:
            return []
        subject = Limit(self.service, channel.kind, port=channel.port)
        case = self.monitor.cases.get(subject)
        overflows = self._residue(name, seen) > alarm.ceiling
        # New sanctions take a window or two to show in the counts.
        is_lasting = self._overflows[name].confirms(overflows)
        if not overflows:
            if case and now - case.heavy_at >= alarm.hold.seconds:
                return self.monitor.close([subject], "the rate has fallen below the limit")
            return []

        # Newcomers whom the servers answer are let in on top, so the limit finds their capacity.
        rate = round(alarm.ceiling + self._first_answers(name, seen) / seen.seconds)
        if case:
            case.heavy_at = now
        if rate > _NOTABLE_RISE * case.order.rate if case else is_onset or is_lasting:
            reason = f"a flood of {channel.title}, {alarm.offered:,.0f} packets a second"
            evidence = {"traffic": name} | alarm.evidence()
            order = Impose(subject, LEASE_SECONDS, reason, evidence, rate)
            return [self.monitor.open(name, order, now)]
        return []
