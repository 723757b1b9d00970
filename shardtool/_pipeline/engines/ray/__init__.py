"""A Ray cluster, which runs the same tasks. Only tasks and receipts pass through Ray."""

import logging
import os
import pickle
import signal
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import count, islice
from typing import Any

from shardtool._core.classes import mutable
from shardtool._core.errors import ShardtoolError, import_extra
from shardtool._core.memory import RAY_TASK, Budget
from shardtool._core.runtime.context import Context, Reporter
from shardtool._core.runtime.process import ENVIRONMENT
from shardtool._core.storage.scratch import Scratch
from shardtool._dataset.intent import Move, move_all
from shardtool._pipeline.engines import THREADS_PER_PROCESS, Engine, Task
from shardtool._pipeline.engines.ray.tally import INTERVAL, Progress, Tally, run_reporting

RUNTIME = {"env_vars": ENVIRONMENT}
# Each lane has at most so many tasks in flight, or results that wait for an earlier one.
_WINDOW = 4
_RETRIES = 4
_MOVES = 256  # One task makes so many moves.
_PATIENCE = 10  # Tasks get so many seconds to stop.


@mutable
class _Flight:
    number: int
    shown: Progress = (0, 0)


class RayEngine(Engine):
    def __init__(self, budget: Budget, scratch: Scratch, reporter: Reporter) -> None:
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        self._ray: Any = import_extra("ray", "ray", "--engine ray")
        self._scratch, self.reporter = scratch, reporter
        self._in_flight: dict[Any, _Flight] = {}
        self._numbers = count()
        self._tally: Any = None
        self._is_ours = not self._ray.is_initialized()
        if self._is_ours:
            self._connect(budget.workers)
        alive = [node for node in self._ray.nodes() if node["Alive"]]
        self.nodes = [node for node in alive if node["Resources"].get("CPU", 0) >= 1]
        if not self.nodes:
            self.close()
            raise ShardtoolError("The Ray cluster has no node with a CPU to run tasks on.")
        self.reserve(budget, RAY_TASK)
        self._tally = self._ray.remote(num_cpus=0, max_restarts=-1)(Tally).remote()

    def _connect(self, cores: int) -> None:
        ray, on_terminate = self._ray, signal.getsignal(signal.SIGTERM)
        quiet = {"logging_level": logging.ERROR, "log_to_driver": False}
        address = os.environ.get("RAY_ADDRESS")
        try:
            ray.init(address or "auto", **quiet)
        except (ConnectionError, RuntimeError, ValueError) as error:
            if address:
                raise ShardtoolError(f"Cannot join the Ray cluster at {address}: {error}") from None
            ray.init("local", num_cpus=cores, include_dashboard=False, **quiet)
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_terminate)  # Ray put in a handler of its own

    def reserve(self, budget: Budget, working: int) -> None:
        """A task asks for so many CPUs that no node runs more tasks than --max-memory allows."""
        offered = min(node["Resources"].get("memory", budget.memory) for node in self.nodes)
        budget = replace(budget, memory=min(budget.memory, int(offered)), files=0, shards=0)
        cores = [int(node["Resources"]["CPU"]) for node in self.nodes]
        cpus = min(THREADS_PER_PROCESS, min(cores))
        while cpus < max(cores) and budget.working(max(cores) // cpus) < working:
            cpus += 1
        per_node = max(cores) // cpus
        self.lanes = sum(own // cpus for own in cores)
        self.context = Context.of(replace(budget, workers=cpus * per_node), self._scratch, per_node)
        self._remote = self._ray.remote(
            num_cpus=cpus,
            memory=budget.memory // per_node,
            max_retries=_RETRIES,
            runtime_env=RUNTIME,
        )(run_reporting)

    def move(self, moves: list[Move]) -> None:
        """In an object store a move is a copy, and one process can wait for only so many."""
        size = max(1, min(_MOVES, -(-len(moves) // self.lanes)))
        list(self._map(_move, [moves[at : at + size] for at in range(0, len(moves), size)]))

    def _map(self, function: Task, tasks: list[Any]) -> Iterator[Any]:
        waiting = iter(tasks)
        window: deque[int] = deque()
        results: dict[int, Any] = {}
        for _ in tasks:
            window.extend(
                self._start(function, task)
                for task in islice(waiting, _WINDOW * self.lanes - len(window))
            )
            while window[0] not in results:
                results.update(self._landed())
            yield results.pop(window.popleft())

    def _start(self, function: Task, task: Any) -> int:
        number = next(self._numbers)
        call = self._remote.remote(function, task, self.context, self._tally, number)
        self._in_flight[call] = _Flight(number)
        return number

    def _landed(self) -> Iterator[tuple[int, Any]]:
        """Wait a moment for any task, so that no error waits for the tasks before it."""
        ready, _ = self._ray.wait(list(self._in_flight), timeout=INTERVAL)
        for call in ready:
            flight = self._in_flight.pop(call)
            result, progress = result_of(call)
            if isinstance(result, ShardtoolError):
                raise result
            self._show(flight, progress)
            yield flight.number, pickle.loads(result)
        if not ready:
            # The actor may be moving to another node.
            with suppress(self._ray.exceptions.RayError):
                latest = self._ray.get(self._tally.collect.remote(), timeout=INTERVAL)
                for flight in self._in_flight.values():
                    self._show(flight, latest.get(flight.number, flight.shown))

    def _show(self, flight: _Flight, progress: Progress) -> None:
        self.reporter.advance(progress[0] - flight.shown[0], progress[1] - flight.shown[1])
        flight.shown = progress

    def close(self) -> None:
        """Clean-up comes next, and should not race with a task that still writes."""
        calls, self._in_flight = list(self._in_flight), {}
        with suppress(Exception):  # The cluster may be what failed.
            self._ray.kill(self._tally)
            self._ray.wait(calls, num_returns=len(calls), timeout=_PATIENCE)
        if self._is_ours:
            self._ray.shutdown()


def _move(moves: list[Move], context: Context) -> None:
    move_all(moves)


def result_of(call: Any) -> Any:
    import ray

    try:
        return ray.get(call)
    except ray.exceptions.RayTaskError:
        raise
    except ray.exceptions.RayError as error:
        raise ShardtoolError(
            f"Ray could not finish a task: {str(error).strip().splitlines()[0][:300]} "
            "Run the same command again to resume."
        ) from None
