"""A download counts only if it is whole."""

from dataclasses import replace

import pytest

from controller.certificates import identity
from levee.errors import LeveeError
from levee.feeds.fetch import Job, fetch
from levee.store.ledger import LISTS
from lists.publisher import publishing, whole

LIST = "192.0.2.1\n192.0.2.22\n"
UNFRAMED = "HTTP/1.0 200 OK\r\n\r\n"


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with publishing() as running:
        yield running


def job(server, folder, **before):
    return Job(server.url, None, str(folder / "draft.db"), dict.fromkeys(LISTS, 9), None, before)


def test_a_feed_of_nothing_but_local_addresses_counts_as_empty(server, tmp_path):
    server.answer = whole("127.0.0.1\n")
    with pytest.raises(LeveeError, match="nothing left"):
        fetch(replace(job(server, tmp_path, entries=2), own=[]))


def test_an_unchanged_feed_is_not_sent_again(server, tmp_path):
    server.answer = whole(LIST, 'ETag: "one"', "Last-Modified: Tue, 01 Jan 2030 00:00:00 GMT")
    details = fetch(job(server, tmp_path))
    assert details["entries"] == 2
    server.answer = "HTTP/1.1 304 Not Modified\r\n\r\n"
    assert fetch(job(server, tmp_path, **details)) is None
    assert 'if-none-match: "one"' in server.requests[1]
    assert "if-modified-since: tue" in server.requests[1]


def test_https_needs_a_trusted_certificate_and_never_falls_back(server, tmp_path, monkeypatch):
    ours = identity(tmp_path, "publisher")
    with publishing(ours) as secure:
        secure.answer = whole(LIST)
        monkeypatch.setenv("SSL_CERT_FILE", str(identity(tmp_path, "stranger")[0]))
        with pytest.raises(LeveeError, match=r"certificate verify failed.*private authority"):
            fetch(job(secure, tmp_path))
        monkeypatch.setenv("SSL_CERT_FILE", str(ours[0]))
        misnamed = replace(job(secure, tmp_path), url=secure.url.replace("127.0.0.1", "localhost"))
        with pytest.raises(LeveeError, match="not valid for 'localhost'"):
            fetch(misnamed)
        assert not secure.requests
        assert fetch(job(secure, tmp_path))["entries"] == 2

        secure.answer = whole(LIST)[:-11]
        with pytest.raises(LeveeError, match="download failed"):
            fetch(job(secure, tmp_path))
        secure.answer = f"HTTP/1.1 301 Moved\r\nLocation: {server.url}\r\nContent-Length: 0\r\n\r\n"
        with pytest.raises(LeveeError, match="from https to plain http"):
            fetch(job(secure, tmp_path))
        assert not server.requests, "the key in its query stays private"


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ("", "download failed"),
        ("HTTP/1.1 503 Busy\r\n\r\n" + LIST, "answered 503"),
        ("HTTP/1.1 206 Partial\r\n\r\n" + LIST, "answered 206"),
        ("HTTP/1.1 304 Not Modified\r\n\r\n", "answered 304"),
        (whole(""), "no list"),
        (whole("<!DOCTYPE html>\n192.0.2.1\n"), "web page"),
        (whole("192.0.2.1\nis\nrate limited\n"), "most of it"),
        (whole(LIST)[:-11], "download failed"),
        ("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\na\r\n192.0.2.1\n\r\n", "failed"),
        ("HTTP/1.1 200 OK\r\nContent-Length: 999999999\r\n\r\n", "larger than 256 MB"),
        (UNFRAMED + LIST[:-2], "last line has no end"),
        (UNFRAMED + LIST, "more than half"),
        (whole('{"cidr":"192.0.2.0/24"}\n'), "closing record"),
    ],
    ids=lambda value: repr(value[-14:]),
)
def test_a_bad_download_leaves_no_draft(server, tmp_path, answer, cause):
    server.answer = answer
    with pytest.raises(LeveeError, match=cause) as raised:
        fetch(job(server, tmp_path, read=500, announces=True))
    assert "secret" not in str(raised.value)
    assert not list(tmp_path.iterdir())
