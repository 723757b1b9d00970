"""This machine: threads, and on many cores several processes of them."""

import pickle
import queue
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from shardtool._core.errors import ShardtoolError
from shardtool._core.memory import WORKER_PROCESS, Budget
from shardtool._core.runtime.context import Context, Reporter
from shardtool._core.runtime.parallel import ordered_map
from shardtool._core.storage.scratch import Scratch
from shardtool._core.words import MB
from shardtool._pipeline.engines import THREADS_PER_PROCESS, Engine, Task, run_task

# A smaller input does not pay for processes, which take a third of a second to start.
WORTH_PROCESSES = 50 * MB


class LocalEngine(Engine):
    def __init__(
        self, budget: Budget, scratch: Scratch, reporter: Reporter, size: int, many_heaps: bool
    ) -> None:
        self._scratch, self.reporter, self._many_heaps = scratch, reporter, many_heaps
        self._workers: list[_Worker] = []
        self.lanes = -(-budget.workers // THREADS_PER_PROCESS) if size >= WORTH_PROCESSES else 1
        self.reserve(budget, WORKER_PROCESS)

    def reserve(self, budget: Budget, working: int) -> None:
        self._budget = budget
        for_workers = replace(budget, memory=budget.memory - budget.overhead)
        while self.lanes > 1 and for_workers.working(self.lanes) < working:
            self.lanes -= 1
            self.close()
        self.context = Context.of(
            budget if self.lanes == 1 else for_workers, self._scratch, self.lanes
        )

    def _map(self, function: Task, tasks: list[Any]) -> Iterator[Any]:
        if self.lanes == 1 or len(tasks) == 1:
            self.close()  # This frees all the memory for this process.
            whole = replace(Context.of(self._budget, self._scratch), advance=self.reporter.advance)
            yield from (run_task(function, task, whole) for task in tasks)
            return
        while len(self._workers) < min(self.lanes, len(tasks)):
            self._workers.append(_Worker(self._many_heaps))
        idle: queue.SimpleQueue[_Worker] = queue.SimpleQueue()
        for worker in self._workers:
            idle.put(worker)
        failures: list[BaseException] = []

        def run(task: Any) -> Any:
            worker = idle.get()
            try:
                return worker.call((function, task, self.context), self.reporter)
            except BaseException as error:
                failures.append(error)
                self._kill()  # The error would otherwise wait for all earlier tasks.
                raise failures[0] from failures[0].__cause__
            finally:
                idle.put(worker)

        yield from ordered_map(run, tasks, len(self._workers), on_stop=self._kill)

    def _kill(self) -> None:
        for worker in self._workers:
            worker.process.kill()

    def close(self) -> None:
        self._kill()
        while self._workers:
            self._workers.pop().close()


class _Worker:
    """A fresh interpreter. multiprocessing would import the caller's main script again."""

    def __init__(self, many_heaps: bool) -> None:
        # Its own session keeps Ctrl-C for the driver. It ends when its input closes.
        self.process = subprocess.Popen(
            [sys.executable, "-c", _BOOT.format(many_heaps=many_heaps), *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )

    def call(self, message: Any, reporter: Reporter) -> Any:
        assert self.process.stdin and self.process.stdout
        try:
            pickle.dump(message, self.process.stdin)
            self.process.stdin.flush()
            while (reply := pickle.load(self.process.stdout))[0] == "advance":
                reporter.advance(*reply[1])
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            code = self.process.wait()
            how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited ({code})"
            raise ShardtoolError(
                f"A worker process {how}. If the machine ran out of memory, lower --max-memory. "
                "Run the same command again to resume."
            ) from None
        if reply[0] == "error":
            raise reply[1]
        return reply[1]

    def close(self) -> None:
        self.process.wait()
        for pipe in filter(None, (self.process.stdin, self.process.stdout)):
            with suppress(OSError):
                pipe.close()


_BOOT = """\
import sys
sys.path[:] = sys.argv[1:]
from shardtool._core.runtime.process import set_heaps, tune_process
tune_process()
set_heaps({many_heaps})
from shardtool._pipeline.engines.worker import serve
serve()
"""
