"""An ordered map over threads that holds a bounded amount of data."""

import math
import threading
from collections.abc import Callable, Generator, Iterable
from functools import partial
from itertools import count
from queue import SimpleQueue
from typing import Any, TypeVar

from shardtool._core.words import MB

T = TypeVar("T")
R = TypeVar("R")

_END = object()
_SMALL = 32 * MB  # An item that costs less than this counts as small.
_PATIENCE = 3.0  # A thread that is stuck in a read gets so many seconds to end.


def ordered_map(
    function: Callable[[T], R],
    items: Iterable[T],
    threads: int,
    cost: Callable[[T], int] = lambda item: 0,
    capacity: int = 0,
    on_stop: Callable[[], None] | None = None,
) -> Generator[R, None, None]:
    """Yield `function(item)` in order. One more thread reads `items` ahead, so that no core waits.

    An item holds its cost from when it is read until its result has been used. It waits while
    that would pass `capacity`, unless it is alone. `on_stop` cuts short what still runs, if the
    map ends early.
    """
    if threads <= 1:
        yield from map(function, items)
        return
    work = _Work(function, items, cost, capacity, threads)
    roles = [work.read, *[work.serve] * threads]
    pool = [threading.Thread(target=role, daemon=True) for role in roles]
    for thread in pool:
        thread.start()
    try:
        while (result := work.next_result()) is not _END:
            yield result
            del result
            work.release()
    except BaseException:
        if on_stop:
            on_stop()
        raise
    finally:
        work.stop()
        for thread in pool:
            thread.join(_PATIENCE)


class _Work:
    """A thread is woken only when it can go on. Each waking may stall one that holds the GIL."""

    def __init__(
        self, function: Callable, items: Iterable, cost: Callable, capacity: int, threads: int
    ) -> None:
        self._function, self._items, self._cost = function, iter(items), cost
        self._capacity, self._threads = capacity, threads
        self._ready: SimpleQueue[tuple[int, Any] | None] = SimpleQueue()
        self._lock = threading.RLock()
        self._for_reader, self._for_caller = (threading.Condition(self._lock) for _ in range(2))
        self._awaited: Callable[[], bool] | None = None  # The reader is waiting for this to hold.
        self._costs: dict[int, int] = {}
        self._unfinished: set[int] = set()
        self._results: dict[int, tuple[Any, BaseException | None]] = {}
        self._used = 0
        self._last = math.inf  # The map ends at this turn, and still owes the results before it.

    def read(self) -> None:
        for turn in count():
            if not self._wait_to_read(self._is_short_of_items):
                return
            try:
                self._read_one(turn)
            except BaseException as error:
                self._finish(turn, None, error)

    def _read_one(self, turn: int) -> None:
        if (item := next(self._items, _END)) is _END:
            self._finish(turn, _END, None)
            return
        cost = self._cost(item)
        if self._wait_to_read(partial(self._has_room, cost)):
            with self._lock:
                self._costs[turn] = cost
                self._unfinished.add(turn)
            self._ready.put((turn, item))

    def _is_short_of_items(self) -> bool:
        """One may always wait for a thread. More may, if they are known to be small."""
        waiting = sorted(self._unfinished)[self._threads :]
        return all(0 < self._costs[turn] <= _SMALL for turn in waiting)

    def _has_room(self, cost: int) -> bool:
        fits = sum(self._costs.values()) + cost <= self._capacity
        return not self._costs or (fits and len(self._costs) < 2 * self._threads)

    def _wait_to_read(self, until: Callable[[], bool]) -> bool:
        """False if the map has come to its end."""
        with self._lock:
            self._awaited = lambda: self._last < math.inf or until()
            self._for_reader.wait_for(self._awaited)
            self._awaited = None
            return self._last == math.inf

    def _wake_reader(self) -> None:
        if self._awaited and self._awaited():
            self._for_reader.notify()

    def serve(self) -> None:
        while task := self._ready.get():
            self._serve_one(*task)
            del task

    def _serve_one(self, turn: int, item: Any) -> None:
        try:
            if turn < self._last:
                self._finish(turn, self._function(item), None)
        except BaseException as error:
            self._finish(turn, None, error)

    def _finish(self, turn: int, result: Any, error: BaseException | None) -> None:
        with self._lock:
            self._results[turn] = (result, error)
            self._unfinished.discard(turn)
            if result is _END or error is not None:
                self._last = min(self._last, turn)
            if turn == self._used:
                self._for_caller.notify()
            self._wake_reader()

    def next_result(self) -> Any:
        with self._lock:
            self._for_caller.wait_for(lambda: self._used in self._results)
            result, error = self._results.pop(self._used)
        if error is not None:
            raise error
        return result

    def release(self) -> None:
        with self._lock:
            del self._costs[self._used]
            self._used += 1
            self._wake_reader()

    def stop(self) -> None:
        with self._lock:
            self._last = -1
            self._wake_reader()
        for _ in range(self._threads):
            self._ready.put(None)
