"""Files on web servers. A download may take any time, and goes on from where it broke."""

import hashlib
import io
import re
from collections.abc import Mapping
from typing import Any, BinaryIO

import fsspec.asyn

from shardtool._core.errors import DataError
from shardtool._core.storage.remote import Missing, Remote
from shardtool._core.words import MB

SILENCE = 60.0  # After so many seconds without a byte, a connection counts as broken.


class Web(Remote):
    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        super().__init__(url, {**options, "skip_instance_cache": True})
        from aiohttp import ClientTimeout

        # By default, aiohttp ends any request after five minutes.
        timeout = ClientTimeout(total=None, sock_connect=15, sock_read=SILENCE)
        self.fs.client_kwargs = self.fs.client_kwargs | {"timeout": timeout}

    def wildcard_in(self, pattern: str) -> int:
        """A question mark starts the query, and a host may be in brackets."""
        found = re.match(r"(?:\w+://[^/]*+)?+[^*\[?]*+([*\[])", pattern)
        return found.start(1) if found else -1

    def open(self, path: str) -> BinaryIO:
        return io.BufferedReader(_Stream(self, path))

    def read(self, path: str) -> bytes | None:
        try:
            with self.open(path) as stream:
                return b"".join(iter(lambda: stream.read(MB), b""))
        except Missing:
            return None

    def read_range(self, path: str, start: int, stop: int, stamp: str = "") -> bytes:
        with io.BufferedReader(_Stream(self, path, start)) as stream:
            return stream.read(max(0, stop - start))


class _Stream(io.RawIOBase):
    """After a break it asks for the rest, if the server can promise that the file is the same.

    Else it reads from the start again, and compares the bytes that it has already handed out.
    """

    def __init__(self, web: Web, url: str, start: int = 0) -> None:
        self._web, self._url, self._start, self._position = web, url, start, start
        self._response: Any = None
        self._size: int | None = None
        self._version = ""  # This is the file's ETag or time, as If-Range takes it.
        self._digest = hashlib.sha256()  # It covers all that was handed out.
        self._last_end = -1  # The last answer ended here, if it did not tell its length.

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._web.attempt("read", self._url, lambda: self._next(len(buffer)))
        buffer[: len(data)] = data
        return len(data)

    def close(self) -> None:
        self._hang_up()
        super().close()

    def _wait(self, function: Any, *arguments: Any) -> Any:
        return fsspec.asyn.sync(self._web.fs.loop, function, *arguments)

    def _hang_up(self) -> None:
        if self._response is not None:
            self._web.fs.loop.call_soon_threadsafe(self._response.close)
            self._response = None

    def _next(self, most: int) -> bytes:
        """Safe to call again after it fails."""
        try:
            while self._size is None or self._position < self._size:
                if self._response is None:
                    self._connect()
                elif data := self._wait(self._response.content.read, most):
                    self._position += len(data)
                    self._digest.update(data)
                    return data
                else:
                    self._at_end_of_answer()
        except BaseException:
            self._hang_up()
            raise
        return b""

    def _at_end_of_answer(self) -> None:
        """A server that marks no end but by hanging up is believed once it has done so twice."""
        is_marked = _marks_its_end(self._response)
        self._hang_up()
        if self._size is not None:
            raise ConnectionError(f"it ends after {self._position:,} of {self._size:,} bytes.")
        if is_marked or self._position == self._last_end:
            self._size = self._position
        self._last_end = self._position

    async def _request(self, headers: dict[str, str]) -> Any:
        fs = self._web.fs
        headers = {"Accept-Encoding": "identity", **fs.kwargs.get("headers", {}), **headers}
        session = await fs.set_session()
        return await session.get(fs.encode_url(self._url), **fs.kwargs | {"headers": headers})

    def _connect(self) -> None:
        has_read, asked = self._position > self._start, {}
        if self._position and (self._version or not has_read):
            asked["Range"] = f"bytes={self._position}-"
            asked |= {"If-Range": self._version} if has_read else {}
        response = self._response = self._wait(self._request, asked)
        if response.status in (404, 410):
            raise FileNotFoundError
        if response.status == 416 and asked and self._size is None:  # Nothing lies beyond here.
            self._size = self._position
            return
        response.raise_for_status()
        first, size, version = _facts_of(response)
        if first not in (0, self._position):
            raise DataError(f"The server of {self._web.show(self._url)} sends the wrong bytes.")
        has_other_size = None not in (size, self._size) and size != self._size
        if has_read and (has_other_size or (first and version not in ("", self._version))):
            raise self._changed()
        if size is None and not has_read and not _marks_its_end(response):
            found = self._web.stat(self._url)  # The answer to HEAD may tell the length.
            size = found.size if found and found.size else None
        self._size = self._size if size is None else size
        if first == 0:
            self._read_up_to_position()
            self._version = version

    def _read_up_to_position(self) -> None:
        at, digest = 0, hashlib.sha256()
        while at < self._position:
            data = self._wait(self._response.content.read, min(MB, self._position - at))
            if not data and self._position == self._start:  # The file ends before the start.
                self._size = self._position
                return
            if not data:
                raise ConnectionError(f"it ends after {at:,} bytes, and was longer before.")
            digest.update(data[max(0, self._start - at) :])
            at += len(data)
        if digest.digest() != self._digest.digest():
            raise self._changed()

    def _changed(self) -> DataError:
        return DataError(f"{self._web.show(self._url)} has changed since it was opened.")


def _marks_its_end(response: Any) -> bool:
    """Where it does, aiohttp raises for an answer that is cut short."""
    headers = response.headers
    return "Content-Length" in headers or "chunked" in headers.get("Transfer-Encoding", "").lower()


def _facts_of(response: Any) -> tuple[int, int | None, str]:
    """Where an answer starts in the file, and the file's size and version where they are known."""
    headers = response.headers
    # aiohttp inflates such an answer, so the server's lengths and ranges count other bytes.
    is_encoded = headers.get("Content-Encoding", "identity") not in ("", "identity")
    tag = headers.get("ETag", "")
    version = "" if tag.startswith("W/") else tag or headers.get("Last-Modified", "")
    if response.status != 206:
        return (0, None, "") if is_encoded else (0, response.content_length, version)
    span = re.fullmatch(r"bytes (\d+)-\d+/(\d+)", headers.get("Content-Range", ""))
    return (int(span[1]), int(span[2]), version) if span and not is_encoded else (-1, None, "")
