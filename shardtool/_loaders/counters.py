"""The epoch and the passes made in it. Workers get copies of a loader, so memory is shared."""

import multiprocessing
import os
from multiprocessing.context import get_spawning_popen
from typing import Any

_EPOCH, _IS_CHOSEN, _IS_IN_WORKERS, _PASSES = range(4)
_RANKS = 16  # So many ranks on one machine count their passes apart.


class Counters:
    WORKERS = 64  # Each rank may have so many.

    def __init__(self) -> None:
        self._renew([0] * (_PASSES + 1))

    def _renew(self, values: list[int]) -> None:
        head, passes = values[:_PASSES], values[_PASSES]
        self._values = multiprocessing.RawArray("q", head + [passes] * _RANKS * self.WORKERS)
        self._owner = os.getpid()

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ if get_spawning_popen() else {"first": self._values[: _PASSES + 1]}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "first" in state:
            self._renew(state["first"])
        else:
            self.__dict__ = state

    def set_epoch(self, epoch: int) -> None:
        if self._owner != os.getpid():  # Ranks that were forked must not reset each other's counts.
            self._renew(self._values[:])
        self._values[:] = [epoch, True] + [0] * (len(self._values) - 2)

    @property
    def is_chosen(self) -> bool:
        """Whether the user sets the epoch."""
        return bool(self._values[_IS_CHOSEN])

    @property
    def is_in_workers(self) -> bool:
        return bool(self._values[_IS_IN_WORKERS])

    def _slot(self, rank: int, worker: int) -> int:
        return _PASSES + rank % _RANKS * self.WORKERS + worker % self.WORKERS

    def next_pass(self, rank: int, worker: int) -> tuple[int, int]:
        """Its epoch, and the passes before it."""
        return self._values[_EPOCH], self._values[self._slot(rank, worker)]

    def go_to(self, epoch: int, passes: int, rank: int, worker: int, is_worker: bool) -> None:
        """Unless a later epoch has just been set, which then comes next."""
        now, made = self.next_pass(rank, worker)
        self._values[_IS_IN_WORKERS] = is_worker
        if now <= epoch or made or not self.is_chosen:
            self._values[_EPOCH], self._values[self._slot(rank, worker)] = epoch, passes
