"""Turns the switches' SYN counters and the defences' findings into signs of attack. Pure."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from levee.config import Service
from levee.defence import Finding
from levee.text import printable
from levee.watch.events import SYN

_SYNS = ("syn_passed", "challenged", "would_challenge")
_PROOFS = ("opened", "admitted", "admitted_silent", "refused", "table_full")
_UNANSWERED_IN_A_FLOOD = 256  # a second
_UNANSWERED_IN_A_CROWD = 32
_LONGEST_DETAIL = 300

COUNTERS = ("flood_seen", *_SYNS, *_PROOFS)


@dataclass(frozen=True)
class Sign:
    """What one look shows of one attack."""

    kind: str
    level: float
    unit: str
    detail: str = ""
    highs: Mapping[str, int] = field(default_factory=dict)
    """Figures of which an event keeps the highest."""
    gains: Mapping[str, int] = field(default_factory=dict)
    """Figures that an event adds up."""


def rise(before: Mapping[str, int], after: Mapping[str, int]) -> Counter[str]:
    """A counter that is new, or has begun anew, says nothing yet."""
    return Counter({name: max(0, now - before.get(name, now)) for name, now in after.items()})


def of_syns(
    risen: Counter[str], seconds: float, service: Service, was_alarmed: bool
) -> Sign | None:
    """`was_alarmed`: an earlier look saw the alarm that still holds."""
    challenged = risen["challenged"] + risen["would_challenge"]
    proofs = sum(risen[name] for name in _PROOFS)
    unanswered = challenged - proofs
    # A crowd sounds the alarm too, and a round trip's worth of its answers is still on the way.
    is_flooded = unanswered >= max(proofs, _UNANSWERED_IN_A_FLOOD * seconds) or (
        was_alarmed and unanswered > min(proofs, _UNANSWERED_IN_A_CROWD)
    )
    # In mode `always` the data plane keeps no alarm.
    if not is_flooded or not (risen["flood_seen"] or service.mode == "always"):
        return None
    gains = {"challenged": challenged}
    detail = f"strategy {service.strategy}"
    return Sign(SYN, _syn_rate(risen, seconds), "SYN/s", detail, gains=gains)


def of_finding(kind: str, found: Finding, risen: Counter[str], seconds: float) -> Sign | None:
    """`risen` has the rise of the service's SYN counters and of its gate's."""
    facts = found.details
    if not found.active:
        return None
    detail = printable(" ".join(found.summary.split()))[:_LONGEST_DETAIL]
    match kind:
        case "floods":
            floods = [
                flood
                for name, flood in facts["floods"].items()
                if name != "tcp_knock" or _is_more_than_a_syn_flood(flood, risen)
            ]
            highs = {
                "banned": facts["blocked_sources"],
                "limited": facts["limited_sources"],
                "shared_limits": sum(each["limit_pps"] is not None for each in floods),
            }
            if not floods and not any(highs.values()):
                return None
            return Sign(kind, sum(each["flood_pps"] for each in floods), "packets/s", detail, highs)
        case "gate":
            if not (facts["suspected"] or facts["banned"]):  # It is merely set to `always`.
                return None
            highs = {"gated": 1, "banned": facts["banned"]}
            if not facts["challenging"]:  # Then no request passes through it.
                return Sign(kind, _syn_rate(risen, seconds), "connections/s", detail, highs)
            gains = {"challenges": risen["challenges"]}
            return Sign(kind, risen["requests"] / seconds, "requests/s", detail, highs, gains)
        case "admission":
            highs = {"admitted": round(sum(each["limit"] for each in facts["hot_spots"]))}
            return Sign(kind, facts["offered_rate"], "connections/s", detail, highs)
        case "agent":
            highs = {name: facts[name] for name in ("banned", "limited")}
            return Sign(kind, sum(highs.values()), "sources", detail, highs)
    return None


def _is_more_than_a_syn_flood(knocks: Mapping[str, int], risen: Counter[str]) -> bool:
    """SYNs that are being challenged have their event already."""
    is_challenging = risen["challenged"] or risen["would_challenge"]
    return not is_challenging and knocks["flood_pps"] > knocks["threshold_pps"]


def _syn_rate(risen: Counter[str], seconds: float) -> float:
    return sum(risen[name] for name in _SYNS) / seconds
