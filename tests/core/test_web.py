"""Downloads from a web server that is slow, breaks off or changes its file."""

import gzip
import http.server
import time
from contextlib import suppress

import aiohttp
import pytest
from helpers import columns, file, refused
from servers import serving

from shardtool._core.storage import Place, remote, web

ROWS = list(range(10_000, 40_000))
BODY = "".join(f"{row}\n" for row in ["a", *ROWS]).encode()


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(remote, "_PAUSES", (0, 0, 0))


def server(cuts=(), *, seeks=True, tag=True, end="length", later=BODY, pause=0.0, log=None):
    """Each of `cuts` is how many bytes one download sends. After the first, the file is `later`."""
    cuts, log = list(cuts), [] if log is None else log

    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def start(self):
            body, first = later if log else BODY, 0
            version = f'"{hash(body)}"'
            if seeks and "Range" in self.headers and self.headers["If-Range"] in (None, version):
                first = int(self.headers["Range"][6:].partition("-")[0])
            self.send_response_only(416 if first >= len(body) else 206 if first else 200)
            self.send_header("Connection", "close")
            if tag:
                self.send_header("ETag", version)
            if first:
                self.send_header("Content-Range", f"bytes {first}-{len(body) - 1}/{len(body)}")
            if end == "gzip":
                body = gzip.compress(body, mtime=0)
                self.send_header("Content-Encoding", "gzip")
            if end in ("length", "gzip") or (end, self.command) == ("head", "HEAD"):
                self.send_header("Content-Length", len(body[first:]))
            if end == "chunks":
                self.send_header("Transfer-Encoding", "chunked")
            self.end_headers()
            return body[first:]

        do_HEAD = start

        def do_GET(self):
            body = self.start()
            whole = b"%x\r\n%s\r\n0\r\n\r\n" % (len(body), body) if end == "chunks" else body
            log.append(self.headers["Range"])
            sent = whole[: cuts.pop(0)] if cuts else whole
            with suppress(ConnectionError):
                for at in range(0, len(sent), 30_000):
                    self.wfile.write(sent[at : at + 30_000])
                    time.sleep(pause or 0.01)

    return serving(Handler)


def downloaded(url):
    with Place.parse(f"{url}/a.csv").open(None) as stream:
        return stream.read()


def test_it_goes_on_from_where_it_broke_as_often_as_it_must():
    log = []
    with server([20_000] * 8, log=log) as url:
        assert columns(f"{url}/a.csv") == {"a": ROWS}
    starts = [int(each[6:-1]) for each in log[1:]]
    assert len(starts) >= 8 and starts == sorted(starts)


@pytest.mark.parametrize("end", ["length", "chunks", "gzip", "head", "none"])
@pytest.mark.parametrize("seeks, tag", [(True, True), (True, False), (False, True)])
def test_a_short_answer_is_never_taken_as_whole(end, seeks, tag):
    # Where HEAD tells no length, fsspec asks for it with a GET, which takes one cut.
    with server([32_000, 38_000, 44_000], end=end, seeks=seeks, tag=tag) as url:
        assert downloaded(url) == BODY


@pytest.mark.parametrize("end", ["length", "chunks", "head"])
def test_a_server_that_always_breaks_off(end):
    with server([60_002] * 99, seeks=False, end=end) as url, refused("Cannot read .*a.csv"):
        columns(f"{url}/a.csv")


@pytest.mark.parametrize("later", [BODY.replace(b"10001", b"99999"), BODY + b"1\n"], ids="ab")
@pytest.mark.parametrize("tag", [True, False])
def test_two_versions_of_a_file_are_never_joined(later, tag):
    with server([60_000], later=later, tag=tag) as url, refused("has changed"):
        columns(f"{url}/a.csv")


def test_a_download_may_outlast_the_time_limit_of_aiohttp(monkeypatch):
    monkeypatch.setattr(aiohttp.client, "DEFAULT_TIMEOUT", aiohttp.ClientTimeout(total=0.2))
    log = []
    with server(pause=0.1, log=log) as url:
        assert downloaded(url) == BODY
    assert len(log) == 1


def test_a_silent_connection_is_given_up_and_made_again(monkeypatch):
    monkeypatch.setattr(web, "SILENCE", 0.2)
    monkeypatch.setattr(remote, "_GIVE_UP", 0.15)
    with server(pause=1.0) as url:
        assert downloaded(url) == BODY


@pytest.mark.parametrize("seeks", [True, False])
def test_a_range_is_the_one_that_was_asked_for(seeks):
    with server(seeks=seeks) as url:
        place = Place.parse(f"{url}/a.csv")
        assert place.read_range(70_000, 70_010) == BODY[70_000:70_010]
        assert place.read_range(10**6, 10**6 + 5) == b""


def test_a_glob_over_a_servers_index():
    file("in/a.csv", "a\n1\n"), file("in/x/b.csv", "a\n2\n")
    with serving(http.server.SimpleHTTPRequestHandler) as url:
        assert columns(f"{url}/in/**/*.csv") == {"a": [1, 2]}
        assert columns(f"{url}/in/*.csv") == {"a": [1]}
