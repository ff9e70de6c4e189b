"""What a browser does with the gate's default challenge, for the lab's visitors and bots."""

import hashlib
import re
from http.client import HTTPConnection, HTTPException, HTTPResponse
from itertools import count
from threading import Lock

from levee.gate.pages import ANSWER_PATH
from levee.gate.tokens import SEAL_LENGTH
from levee_lab import plan, visitors, website

_PUZZLE = re.compile(rb'data-challenge="([^"]+)" data-bits="(\d+)"')
_MOST_CHALLENGES = 5
"""As in the gate's work.js."""
_cookies: dict[str, str] = {}
# All browsers share one core, so the tabs of one share a solution.
_solving = {source: Lock() for source in plan.VISITORS}


def puzzle(page: bytes) -> tuple[str, int] | None:
    """The challenge on a page, and the zero bits that it asks for."""
    found = _PUZZLE.search(page)
    return found and (found[1].decode(), int(found[2]))


def solved(challenge: str, bits: int) -> str:
    """The path at which the proof of work is handed in."""
    seal, bound = challenge[-SEAL_LENGTH:].encode(), (1 << 32 - bits).to_bytes(4)
    proof = next(n for n in count() if hashlib.sha256(b"%b%08x" % (seal, n)).digest() < bound)
    return f"{waited(challenge)}&proof={proof:08x}"


def waited(challenge: str) -> str:
    """The path that a browser without JavaScript goes to."""
    return f"{ANSWER_PATH}?challenge={challenge}"


def _fetch(source: str, timeout: float) -> str | None:
    """Each address is one browser, which keeps its cookie."""

    def get(path: str) -> tuple[HTTPResponse, bytes]:
        connection.request("GET", path, headers={"Cookie": _cookies.get(source, "")})
        response = connection.getresponse()
        return response, response.read()

    def answer(challenge: str, bits: int) -> None:
        """Like the page's script, it leaves a failure to the reload that follows."""
        try:
            response, _ = get(solved(challenge, bits))
        except ConnectionError:
            return connection.close()
        if cookie := response.headers.get("set-cookie"):
            _cookies[source] = cookie.partition(";")[0]

    connection = HTTPConnection(plan.SERVER.ipv4, website.PORT, timeout, (source, 0))
    try:
        for _ in range(_MOST_CHALLENGES):
            cookie = _cookies.get(source)
            response, page = get("/")
            if not (challenge := puzzle(page)):
                break
            with _solving[source]:
                if _cookies.get(source) == cookie:
                    answer(*challenge)
        return None if page == website.PAGE else f"status {response.status}"
    except (OSError, HTTPException) as error:
        return str(error)
    finally:
        connection.close()


if __name__ == "__main__":
    visitors.main(_fetch)
