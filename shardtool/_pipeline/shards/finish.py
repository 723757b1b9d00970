"""Closing a shard and saving its receipt. The next shard does not wait for that."""

from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor, wait

from shardtool._core.memory import FINISHING_SHARDS
from shardtool._core.storage import Place, Sink
from shardtool._dataset.receipt import Receipt

_AT_ONCE = 16


class Finisher:
    def __init__(self, folder: Place) -> None:
        self._folder, self._pool = folder, ThreadPoolExecutor(_AT_ONCE)
        self._waiting: deque[tuple[Future, int]] = deque()
        self.receipts: list[Receipt] = []

    def add(self, sink: Sink, receipt: Receipt) -> None:
        self.receipts.append(receipt)
        held = 0 if self._folder.is_local else receipt.bytes
        self._waiting.append((self._pool.submit(self._finish, sink, receipt), held))
        while len(self._waiting) > _AT_ONCE or sum(s for _, s in self._waiting) > FINISHING_SHARDS:
            self._waiting.popleft()[0].result()

    def _finish(self, sink: Sink, receipt: Receipt) -> None:
        with sink:
            pass
        receipt.save(self._folder)

    def close(self) -> None:
        """Waits for all, even after a failure, so that a rerun can keep them."""
        waiting, self._waiting = [each for each, _ in self._waiting], deque()
        wait(waiting)
        for each in waiting:
            each.result()
