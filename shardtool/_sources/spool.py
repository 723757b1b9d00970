"""Standard input and other streams, kept in scratch as they are read so they can be read again."""

import hashlib
import io
import os
import tempfile
import threading
from collections.abc import Callable
from typing import Any, BinaryIO

from shardtool._core.errors import UsageError
from shardtool._core.storage import Place
from shardtool._core.storage.disk import disk_errors
from shardtool._core.storage.scratch import Scratch
from shardtool._core.words import MB


def standard_input() -> BinaryIO:
    if os.isatty(0):
        raise UsageError("'-' reads standard input, but that is a terminal. Pipe data in.")
    # Unbuffered: a thread left waiting in sys.stdin would hold its lock when Python exits.
    return open(0, "rb", buffering=0, closefd=False)


class Spool:
    def __init__(self, open_stream: Callable[[], BinaryIO], name: str, scratch: Scratch) -> None:
        self._open_stream, self._name, self._scratch = open_stream, name, scratch
        self._stream: BinaryIO | None = None
        self._digest, self._size, self._ended = hashlib.sha256(), 0, False
        self._filling = threading.Lock()
        self._folder = scratch.local_folder()
        with disk_errors("use the --scratch folder", self._folder):
            self._file = tempfile.TemporaryFile(dir=self._folder, buffering=0)  # noqa: SIM115

    def _fill(self, size: float) -> None:
        with self._filling:
            while self._size < size and not self._ended:
                with disk_errors("read", self._name):
                    self._stream = self._stream or self._open_stream()
                    data = memoryview(self._stream.read(MB))
                self._ended = not data
                self._digest.update(data)
                with disk_errors("write", self._folder):
                    while data:
                        written = self._file.write(data)
                        self._size, data = self._size + written, data[written:]

    def read_at(self, position: int, size: int) -> bytes:
        self._fill(position + 1)
        return os.pread(self._file.fileno(), size, position)

    def drain(self) -> tuple[int, str]:
        """Read to the end. Returns the size and the digest."""
        self._fill(float("inf"))
        return self._size, self._digest.hexdigest()

    def to_file(self) -> Place:
        place = self._scratch.new_file()
        with place.create(durable=False) as sink, self.open() as stream:
            while data := stream.read(4 * MB):
                sink.write(data)
        self._file.close()
        return place

    def open(self) -> BinaryIO:
        return io.BufferedReader(_Reader(self))


class _Reader(io.RawIOBase):
    def __init__(self, spool: Spool) -> None:
        self._spool, self._position = spool, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (
            self._spool.drain()[0] if whence == 2 else whence * self._position
        )
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = self._spool.read_at(self._position, len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
