"""Gets a feed's bytes, whole or not at all."""

import ssl
import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path

import httpx

from levee.errors import LeveeError
from levee.feeds.reading import LARGEST, TOO_LARGE

_SILENT_SECONDS = 30
_SETTLE_SECONDS = 0.5
_CONDITIONS = {"etag": "If-None-Match", "last-modified": "If-Modified-Since"}


@dataclass(frozen=True)
class Download:
    data: bytes
    conditions: Mapping[str, str]
    """The headers that ask for it only if it has changed."""
    is_framed: bool = True
    """False if only the closing of the connection marked its end."""


def from_file(path: Path) -> Download:
    try:
        before = path.stat()
        time.sleep(min(_SETTLE_SECONDS, max(0, before.st_mtime + _SETTLE_SECONDS - time.time())))
        with path.open("rb") as file:
            data = file.read(LARGEST + 1)
        if path.stat().st_mtime_ns != before.st_mtime_ns:
            raise LeveeError("is being written")
    except OSError as error:
        raise LeveeError(error.strerror) from None
    return Download(data, {})


def from_url(url: str, conditions: Mapping[str, str]) -> Download | None:
    """None if it has not changed."""
    # A compressed body could hide both its size and a missing end.
    headers = {"User-Agent": f"levee/{version('p4-levee')}", "Accept-Encoding": "identity"}
    try:
        with (
            httpx.Client(
                timeout=_SILENT_SECONDS,
                follow_redirects=True,
                verify=ssl.create_default_context(),
                event_hooks={"request": [partial(_refuse_downgrade, url)]},
            ) as client,
            client.stream("GET", url, headers=headers | dict(conditions)) as response,
        ):
            if response.status_code == httpx.codes.NOT_MODIFIED and conditions:
                return None
            return _body(response)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        why = str(error) or type(error).__name__
        if "CERTIFICATE_VERIFY_FAILED" in why:
            why += "; for a private authority, add its certificate to the system's"
        raise LeveeError(f"the download failed: {why}") from None


def _refuse_downgrade(url: str, request: httpx.Request) -> None:
    """Before the request is sent, as a redirect often repeats the key in the query."""
    if url.lower().startswith("https:") and request.url.scheme != "https":
        raise LeveeError("redirects from https to plain http")


def _body(response: httpx.Response) -> Download:
    headers, code = response.headers, response.status_code
    if code != httpx.codes.OK:
        raise LeveeError(f"the server answered {code} {httpx.codes.get_reason_phrase(code)}")
    if int(headers.get("content-length", 0)) > LARGEST:
        raise LeveeError(TOO_LARGE)
    data = bytearray()
    for chunk in response.iter_bytes():
        data += chunk
        if len(data) > LARGEST:
            raise LeveeError(TOO_LARGE)
    conditions = {ask: headers[name] for name, ask in _CONDITIONS.items() if name in headers}
    return Download(
        bytes(data),
        {name: value for name, value in conditions.items() if value.isascii()},
        "content-length" in headers or "transfer-encoding" in headers,
    )
