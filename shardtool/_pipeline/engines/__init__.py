"""Where tasks run. A task is a top-level function of a small value and a Context."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from typing import Any, Self, TypeVar

from shardtool._core.memory import Budget
from shardtool._core.runtime.context import Context, Reporter
from shardtool._core.runtime.parallel import ordered_map
from shardtool._core.runtime.process import returning_freed_memory
from shardtool._dataset.intent import Move, move_all

T = TypeVar("T")
R = TypeVar("R")
Task = Callable[[Any, Context], Any]

THREADS_PER_PROCESS = 4  # More threads would mostly wait for the GIL.
_GROUP = 128  # So many tasks travel together.


class Engine(ABC):
    context: Context  # Each process may use this.
    reporter: Reporter
    lanes: int  # So many processes run tasks at once.

    def map(
        self,
        function: Callable[[T, Context], R],
        tasks: list[T],
        side_by_side: bool = False,
        are_tiny: bool = False,
    ) -> Iterator[R]:
        """Results in order. A task has its process to itself, unless they run side by side.

        Tiny tasks are mostly Python, so each process runs its own in turn. On several threads they
        would only fight over the GIL.
        """
        if not side_by_side:
            return self._map(function, tasks)
        size = min(_GROUP, -(-len(tasks) // self.lanes))
        groups = [tasks[at : at + size] for at in range(0, len(tasks), size or 1)]
        return chain.from_iterable(self._map(partial(_run_group, function, are_tiny), groups))

    def move(self, moves: list[Move]) -> None:
        """Bring the finished files into place."""
        move_all(moves)

    @abstractmethod
    def _map(self, function: Task, tasks: list[Any]) -> Iterator[Any]: ...

    @abstractmethod
    def reserve(self, budget: Budget, working: int) -> None:
        """Use so few processes that each has this much memory for data."""

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def run_task(function: Task, task: Any, context: Context) -> Any:
    """Every engine runs its tasks through this."""
    with returning_freed_memory(context.memory):
        return function(task, context)


def _run_group(function: Task, are_tiny: bool, tasks: list[Any], context: Context) -> list[Any]:
    ways = 1 if are_tiny else min(context.threads, len(tasks))
    shared = context.shared(ways)
    return list(ordered_map(lambda task: function(task, shared), tasks, ways))
