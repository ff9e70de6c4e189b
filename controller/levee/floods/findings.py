"""What `levee status` says of one service's floods."""

from collections import Counter
from collections.abc import Mapping

from levee.defence import Finding
from levee.floods.channels import CHANNELS
from levee.floods.detector import Detector
from levee.intents import Ban

_TITLES = {"first": "suspect", "again": "suspect", "spared": "spared", "restrained": "restrained"}

Totals = Mapping[str, Counter[tuple[str, str]]]
"""The `packets` and `bytes` of all observations."""


def finding(detector: Detector, totals: Totals, is_observing: bool) -> Finding:
    cases = [case for case in detector.monitor.cases.values() if not case.is_refused]
    subjects = [case.order.subject for case in cases]
    shared = {case.channel: case.order.rate for case in cases if not case.order.subject.source}
    banned = sum(isinstance(subject, Ban) for subject in subjects)
    limited = len(subjects) - banned - len(shared)
    floods = {
        name: alarm.evidence() | {"limit_pps": shared.get(name)}
        for name, alarm in detector.alarms.items()
        if alarm.found_by
    }
    would = "would be " if is_observing else ""
    parts = [
        f"{CHANNELS[name].title} at {flood['flood_pps']:,} packets a second"
        + (f", {would}limited to {shared[name]:,}" if name in shared else "")
        for name, flood in floods.items()
    ]
    parts += (
        f"{count:,} {'source' if count == 1 else 'sources'} {would}{fate}"
        for count, fate in ((banned, "blocked"), (limited, "limited"))
        if count
    )
    details = {
        "action": detector.settings.action,
        "floods": floods,
        "blocked_sources": banned,
        "limited_sources": limited,
        "normal_source_pps": round(detector.normal_source_rate),
        "traffic": _traffic(totals),
    }
    return Finding(bool(floods), "; ".join(parts) or "no flood", details)


def _traffic(totals: Totals) -> dict[str, dict[str, int]]:
    rows: dict[str, dict[str, int]] = {}
    for unit, counts in totals.items():
        for (name, standing), count in counts.items():
            if count and name in CHANNELS:
                if name not in rows:
                    rows[name] = {f"{title}_{u}": 0 for title in _TITLES.values() for u in totals}
                rows[name][f"{_TITLES[standing]}_{unit}"] += count
    return rows
