"""The SHA-256 of a file, as it is written or once it is there."""

import hashlib
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from shardtool._core.memory import UNHASHED
from shardtool._core.storage import Place

_WORTH_A_THREAD = 1 << 18  # This is in bytes.


def digest_of(place: Place, size: int) -> str:
    digest = hashlib.sha256()
    with place.open(size, 8 << 20) as file:
        while data := file.read(1 << 20):
            digest.update(data)
    return digest.hexdigest()


class Digesting:
    """Counts and hashes what is written through it, which must not change afterwards.

    Another thread hashes, a little behind. One that did both would set the pace of a large shard,
    however many cores encode.
    """

    closed = False  # pyarrow asks a file for this.

    def __init__(self, write: Callable[[bytes], object]) -> None:
        self._write, self._digest, self.bytes = write, hashlib.sha256(), 0
        self._hasher = ThreadPoolExecutor(1)
        self._behind: deque[tuple[Future, int]] = deque()  # Each has the number of bytes before it.

    def write(self, data: bytes) -> None:
        if self._behind or len(data) >= _WORTH_A_THREAD:
            self._behind.append((self._hasher.submit(self._digest.update, data), self.bytes))
        else:
            self._digest.update(data)
        self._write(data)
        self.bytes += len(data)
        self._catch_up(UNHASHED)

    def _catch_up(self, lag: int) -> None:
        behind = self._behind
        while behind and (self.bytes - behind[0][1] >= lag or behind[0][0].done()):
            behind.popleft()[0].result()

    def finish(self) -> str:
        self._catch_up(0)
        self._hasher.shutdown()
        return self._digest.hexdigest()
