"""Text for logs and terminals: users' own words, and times."""

import re
import time
from functools import lru_cache

_UNSAFE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")


def is_one_line(text: str) -> bool:
    """Free of line breaks, terminal escapes and bytes that are not text."""
    return not _UNSAFE.search(text)


def printable(text: str) -> str:
    """For text that may quote what a client sent."""
    return text if is_one_line(text) else text.encode("unicode_escape").decode()


@lru_cache
def moment(seconds: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))
