"""Decides on the answers to one service's challenges, and hands out its passes. Pure."""

import base64
import binascii
import socket
from collections.abc import Mapping
from urllib.request import parse_http_list

from levee.gate import methods, pages, tokens
from levee.gate.filters import Deadlines
from levee.gate.judge import Judge
from levee.gate.methods.interface import Answer, Verdict
from levee.gate.pages import Reply
from levee.gate.site import Site

# Waiting costs a bot nothing, so a source gets only so many passes for it.
_WAITED_AT_ONCE = 10
_WAITED_EVERY_SECONDS = 6
_IPV4_MAPPED = bytes(10) + b"\xff\xff"


def source_of(address: str) -> bytes:
    """An IPv4 address or an IPv6 /64. Raises OSError for anything else."""
    if ":" not in address:
        return socket.inet_pton(socket.AF_INET, address)
    packed = socket.inet_pton(socket.AF_INET6, address)
    return packed[12:] if packed.startswith(_IPV4_MAPPED) else packed[:8]


def credentials(authorization: str) -> dict[str, str]:
    pairs = (item.partition("=") for item in parse_http_list(authorization.partition(" ")[2]))
    return {name.strip().lower(): value.strip().strip('"') for name, _, value in pairs}


class Desk:
    def __init__(self, site: Site, spent: Deadlines) -> None:
        self.site = site
        self.method = methods.make(site)
        self.judge = Judge(site.gate.ban_rate)
        self.passes = 0
        self._spent = spent
        self._waited = Deadlines()

    def answer(self, answer: Answer, now: float, *, secure: bool, network: str) -> Reply:
        """`network` is the source as HAProxy spells it, for a pass that is bound to it."""
        verdict = Verdict.STALE
        if expiry := self._spend(answer.fields.get(self.method.challenge_field, ""), "answer", now):
            verdict = self.method.check(answer, expiry - tokens.CHALLENGE_SECONDS, now)
        if verdict is Verdict.WAITED and not self._may_wait(answer.source, now):
            return pages.TOO_MANY
        in_place = self.method.scheme is not None
        target = answer.target.encode(errors="surrogateescape") if in_place else _to(answer.fields)
        if verdict not in (Verdict.EARNED, Verdict.WAITED):
            challenge = self.site.challenges.issue(now + tokens.CHALLENGE_SECONDS)
            destination = base64.urlsafe_b64encode(target).decode().rstrip("=")
            return self.method.ask(challenge, destination, verdict)
        self.passes += 1
        self.judge.solved(answer.source)
        token = self._pass(verdict, now, network)
        self.judge.holders.vouch(answer.source, tokens.name(token), now)
        headers = [
            pages.NEVER_CACHED,
            ("location", pages.local_address(target)),
            ("set-cookie", self._cookie(token, secure)),
        ]
        # 307 has the client repeat its request, with its method and body.
        return Reply(307 if in_place else 303, headers)

    def picture(self, challenge: str, now: float) -> bytes | None:
        """Once for each challenge: several drawings of one text would help a machine read it."""
        return self.method.picture(challenge) if self._spend(challenge, "picture", now) else None

    def _spend(self, challenge: str, use: str, now: float) -> int | None:
        """The challenge's expiry, if it is ours, fresh and has not been put to this use."""
        expiry = self.site.challenges.expiry(challenge)
        if expiry is None or expiry <= now:
            return None
        key = f"{use} {challenge}".encode()
        if self._spent.of([key])[0] >= expiry:
            return None
        self._spent.note(key, expiry)
        return expiry

    def _may_wait(self, source: bytes, now: float) -> bool:
        paid_off = max(self._waited.of([source])[0], now) + _WAITED_EVERY_SECONDS
        if paid_off > now + _WAITED_AT_ONCE * _WAITED_EVERY_SECONDS:
            return False
        self._waited.note(source, paid_off)
        return True

    def _pass(self, verdict: Verdict, now: float, network: str) -> str:
        gate = self.site.gate
        cost = tokens.UNEARNED_COST if verdict is Verdict.WAITED else 1
        bound_to = f"@{network}" if gate.bind_address else ""
        return self.site.passes.issue(now + gate.pass_lasts, cost, bound_to)

    def _cookie(self, token: str, secure: bool) -> str:
        # A pass grants nothing that another site could abuse, and frames and form posts need it.
        scope = "Secure; SameSite=None" if secure else "SameSite=Lax"
        name, seconds = self.site.cookie(secure=secure), self.site.gate.pass_lasts
        return f"{name}={token}; Path=/; Max-Age={seconds:.0f}; HttpOnly; {scope}"


def _to(fields: Mapping[str, str]) -> bytes:
    try:
        return base64.urlsafe_b64decode(fields.get("to", "").encode(errors="replace") + b"==")
    except binascii.Error:
        return b"/"
