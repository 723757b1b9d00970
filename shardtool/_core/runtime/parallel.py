"""An ordered map over threads that holds a bounded amount of data."""

import threading
from collections.abc import Callable, Generator, Iterable
from typing import Any, TypeVar

T = TypeVar("T")
R = TypeVar("R")

_END = object()
_PATIENCE = 3.0  # seconds to wait for a thread that is stuck in a read


def ordered_map(
    function: Callable[[T], R],
    items: Iterable[T],
    threads: int,
    cost: Callable[[T], int] = lambda item: 0,
    capacity: int = 0,
    on_stop: Callable[[], None] | None = None,
) -> Generator[R, None, None]:
    """Yield `function(item)` in order. Threads take turns at `items`, so reading overlaps too.

    An item holds its cost from when it starts until its result has been used. It waits while
    that would pass `capacity`, unless it is alone. `on_stop` cuts short what still runs, if the
    map ends early.
    """
    if threads <= 1:
        yield from map(function, items)
        return
    work = _Work(function, items, cost, capacity, threads)
    # With one more, an item is ready when a thread ends its last, and no core waits for a read.
    pool = [threading.Thread(target=work.serve, daemon=True) for _ in range(threads + 1)]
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
    def __init__(
        self, function: Callable, items: Iterable, cost: Callable, capacity: int, threads: int
    ) -> None:
        self._function, self._items, self._cost = function, iter(items), cost
        self._capacity, self._window = capacity, 2 * threads
        self._working = threading.Semaphore(threads)
        self._reading = threading.Lock()
        self._changed = threading.Condition()
        self._costs: dict[int, int] = {}
        self._results: dict[int, tuple[Any, BaseException | None]] = {}
        self._started = self._used = 0
        self._stopped = self._is_abandoned = False

    def serve(self) -> None:
        while self._serve_one():
            pass

    def _serve_one(self) -> bool:
        with self._reading:
            if self._stopped:
                return False
            turn = self._started
            self._started += 1
            try:
                item = next(self._items, _END)
                if item is _END or not self._admit(turn, self._cost(item)):
                    return self._finish(turn, _END, None)
            except BaseException as error:
                return self._finish(turn, None, error)
        try:
            with self._working:
                result = _END if self._is_abandoned else self._function(item)
            return self._finish(turn, result, None)
        except BaseException as error:
            return self._finish(turn, None, error)

    def _admit(self, turn: int, cost: int) -> bool:
        def fits() -> bool:
            held = sum(self._costs.values())
            return len(self._costs) < self._window and held + cost <= self._capacity

        with self._changed:
            # An earlier failure stops only new reads: the results before it are still owed.
            self._changed.wait_for(lambda: self._stopped or not self._costs or fits())
            self._costs[turn] = cost
            return not self._stopped

    def _finish(self, turn: int, result: Any, error: BaseException | None) -> bool:
        with self._changed:
            self._results[turn] = (result, error)
            self._stopped |= result is _END or error is not None
            self._changed.notify_all()
            return not self._stopped

    def next_result(self) -> Any:
        with self._changed:
            self._changed.wait_for(lambda: self._used in self._results)
            result, error = self._results.pop(self._used)
        if error is not None:
            raise error
        return result

    def release(self) -> None:
        with self._changed:
            del self._costs[self._used]
            self._used += 1
            self._changed.notify_all()

    def stop(self) -> None:
        with self._changed:
            self._stopped = self._is_abandoned = True
            self._changed.notify_all()
