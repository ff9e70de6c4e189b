"""HTTP Digest (RFC 7616) for registered users, with a lock-out after successive failures."""

import hmac
from collections import Counter
from dataclasses import dataclass, field

from levee.gate import pages
from levee.gate.methods.interface import Answer, Method, Verdict
from levee.gate.users import Users, hashed

# Failures count for each source, so that a stranger cannot lock a user out with a few guesses.
_SOURCES_TO_LOCK_USER = 10


@dataclass
class _Failures:
    by_source: Counter[bytes] = field(default_factory=Counter)
    last: float = 0


class Digest(Method):
    scheme = "Digest"
    challenge_field = "nonce"

    def __init__(self, users: Users, max_failures: int, lock_out: float) -> None:
        self._users = users
        self._algorithms = users.algorithms
        self._max_failures = max_failures
        self._lock_out = lock_out
        self._failures = {name: _Failures() for name in users.hashes}

    def ask(self, challenge: str, destination: str, after: Verdict | None = None) -> pages.Reply:
        if after is Verdict.LOCKED:
            advice = "<p>Too many sign-ins have failed for this account. Try again later.</p>"
            return pages.page(403, "Locked for now", advice)
        # A browser that is told "stale" answers again without asking its user.
        stale = ", stale=true" if after is Verdict.STALE else ""
        offer = f'Digest realm="{self._users.realm}", qop="auth", nonce="{challenge}"{stale}'
        return pages.page(
            401,
            "Sign in to continue",
            "<p>This site is under heavy load, so only registered users may enter for now. "
            "Reload to sign in.</p>",
            headers=[
                ("www-authenticate", f"{offer}, charset=UTF-8, algorithm={algorithm}")
                for algorithm in self._algorithms
            ],
        )

    def check(self, answer: Answer, issued: float, now: float) -> Verdict:
        failures = self._failures.get(answer.fields.get("username", ""))
        if failures is None:
            return Verdict.WRONG
        counts = failures.by_source
        if now - failures.last > self._lock_out:
            counts.clear()
        most = self._max_failures
        if counts[answer.source] >= most or counts.total() >= most * _SOURCES_TO_LOCK_USER:
            return Verdict.LOCKED
        if self._is_right(answer):
            counts.pop(answer.source, None)
            return Verdict.EARNED
        counts[answer.source] += 1
        failures.last = now
        return Verdict.WRONG

    def _is_right(self, answer: Answer) -> bool:
        fields = answer.fields
        algorithm = fields.get("algorithm", "MD5").upper()
        if algorithm not in self._algorithms or fields.get("uri") != answer.target:
            return False
        expected = hashed(
            algorithm,
            self._users.hashes[fields["username"]][algorithm],
            *(fields.get(name, "") for name in ("nonce", "nc", "cnonce", "qop")),
            hashed(algorithm, answer.verb, answer.target),
        )
        given = fields.get("response", "")
        return given.isascii() and hmac.compare_digest(given, expected)
