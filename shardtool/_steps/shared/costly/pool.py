"""The worker processes of a costly step, and the watch on their time and memory."""

import math
import mmap
import os
import pickle
import queue
import select
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Self

import pyarrow as pa

from shardtool._core.errors import ShardtoolError, UsageError
from shardtool._core.memory import STEP_WORKER
from shardtool._core.words import MB, format_size
from shardtool._steps.shared.costly.work import NO_ROW, Costly, Outcome

_POLL = 0.05  # This is in seconds.
_PATIENCE = 3  # An idle worker gets so many seconds to flush and close what the user opened.
_FAR_ABOVE, _SLACK = 1.5, 32 * MB
# Python would trust a cached module whose source was edited within the second, so none is written.
_BOOT = """\
import contextlib, gc, sys
sys.path[:] = sys.argv[4:]
gc.set_threshold(50_000)
from shardtool._core.runtime.process import without_pandas
with contextlib.nullcontext() if {may_use_pandas} else without_pandas():
    from shardtool._steps.shared.costly.worker import pa, serve
    pa.array([0])  # Arrow looks for pandas only this once.
gc.freeze()
sys.dont_write_bytecode = True
descriptors, sys.argv[1:] = sys.argv[1:4], []
serve(*map(int, descriptors))
"""


class Lost(Exception):
    """A worker hung or died, at this row of its batch or at NO_ROW."""

    def __init__(self, row: int, problem: str, may_be_chance: bool = False) -> None:
        self.row, self.problem, self.may_be_chance = row, problem, may_be_chance


class Worker:
    """A fresh interpreter, as multiprocessing would run the caller's main script again."""

    def __init__(self, costly: Costly, memory: int, threads: int) -> None:
        """`memory` is its share of the job's."""
        self._costly, self.is_loaded, self._peak = costly, False, 0
        declared = int(_FAR_ABOVE * (STEP_WORKER + costly.memory))
        # Within its share a call may end first, so that the refusal can name all that it needs.
        self._most_in_call = max(declared, memory + _SLACK)
        self._most_after_call = declared if costly.memory else self._most_in_call
        boot = _BOOT.format(may_use_pandas=costly.may_use_pandas)
        ours, theirs = socket.socketpair()
        watched, self._lifeline = os.pipe()
        with ours, theirs, open(watched, "rb"), tempfile.TemporaryFile() as marker:
            marker.truncate(8)
            self._marker = memoryview(mmap.mmap(marker.fileno(), 0)).cast("q")
            self._stream = ours.makefile("rwb")
            self._poll = select.poll()
            self._poll.register(ours, select.POLLIN)
            shared = [theirs.fileno(), watched, marker.fileno()]
            self._process = subprocess.Popen(
                [sys.executable, "-c", boot, *map(str, shared), *map(str, sys.path)],
                stdin=subprocess.DEVNULL,
                stdout=2,  # Standard output may carry the job's data.
                pass_fds=shared,
                env={"OMP_NUM_THREADS": str(threads), **os.environ},
                start_new_session=True,  # Ctrl-C is for the job, which then ends its workers.
            )

    def load(self, check: Callable[[], None]) -> None:
        if not self.is_loaded:
            try:
                self._ask(pickle.dumps(self._costly.compute), check)
            except Lost as lost:
                raise ShardtoolError(f"While it was loaded, {lost.problem}.") from None
            self.is_loaded = True

    def call(
        self, batch: pa.RecordBatch, step: int, seconds: float, check: Callable[[], None]
    ) -> tuple[int, Outcome]:
        """How many rows it took, and their results. `check` raises to call the work off."""
        reply = self._ask((batch.schema, batch.serialize(), step, seconds), check)
        taken, schema, data, *others = reply
        return taken, Outcome(pa.ipc.read_record_batch(data, schema), *others)

    def _ask(self, message: Any, check: Callable[[], None]) -> Any:
        self._marker[0] = NO_ROW
        try:
            pickle.dump(message, self._stream, pickle.HIGHEST_PROTOCOL)
            self._stream.flush()
            self._wait(check)
            reply = pickle.load(self._stream)
        except (EOFError, ConnectionError, pickle.UnpicklingError):
            raise self._death() from None
        if isinstance(reply, Exception):
            raise reply
        self._check_memory(self._most_after_call)
        return reply

    def _wait(self, check: Callable[[], None]) -> None:
        row, since, timeout = NO_ROW, time.monotonic(), self._costly.timeout or math.inf
        while not self._poll.poll(1000 * _POLL):
            check()
            self._check_memory(self._most_in_call)
            if self._process.poll() is not None:  # A process that it forked may hold the socket.
                raise EOFError
            if self._marker[0] != row:
                row, since = self._marker[0], time.monotonic()
            elif row != NO_ROW and time.monotonic() - since > timeout:
                raise Lost(row, f"{self._costly.subject} took longer than timeout={timeout:g}")

    def _death(self) -> Lost:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_PATIENCE)
        code = self._process.returncode or 0
        how = f"was killed ({signal.strsignal(-code)})" if code < 0 else f"exited with code {code}"
        is_from_outside = -code in (signal.SIGKILL, signal.SIGTERM)
        return Lost(self._marker[0], f"the worker of {self._costly.subject} {how}", is_from_outside)

    def _check_memory(self, most: int) -> None:
        if not self._costly.memory_setting:
            return
        size = self._peak = max(self._peak, _private_memory(self._process.pid))
        if size > most:
            figure = math.ceil(1.1 * (size - STEP_WORKER // 2) / (50 * MB)) * 50
            raise UsageError(
                f"A worker of {self._costly.subject} has grown to {format_size(size)}, far above "
                f"what was planned for it. Give the step {self._costly.memory_setting}={figure}MB "
                "or more. The work that is done is kept."
            )

    def dismiss(self) -> None:
        with suppress(OSError):
            self._stream.close()

    def end(self, patience: float = 0) -> None:
        """With all the processes that it started."""
        self.dismiss()
        deadline = time.monotonic() + patience
        while self._process.poll() is None and time.monotonic() < deadline:
            time.sleep(0.002)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        os.close(self._lifeline)


def _private_memory(process: int) -> int:
    """Without the pages of libraries, which all workers share. Only Linux tells it."""
    try:
        with open(f"/proc/{process}/statm", "rb") as statm:
            resident, shared = map(int, statm.read().split()[1:3])
    except OSError:
        return 0
    return (resident - shared) * mmap.PAGESIZE


class Pool:
    """Workers that last as long as it does. A copy in another process has its own."""

    def __init__(self, costly: Costly, is_copy: bool = False) -> None:
        self.costly, self.is_copy, self.size = costly, is_copy, 0
        self._idle: queue.SimpleQueue[Worker | None] = queue.SimpleQueue()

    def __reduce__(self) -> tuple[Any, ...]:
        return Pool, (self.costly, True)

    def start(self, size: int, memory: int, threads: int) -> None:
        """Have so many workers, which share this memory and these threads."""
        self._memory, self._threads = memory // size, max(1, threads // size)
        while self.size < size:
            self._idle.put(self._new())
            self.size += 1

    def _new(self) -> Worker:
        return Worker(self.costly, self._memory, self._threads)

    @contextmanager
    def worker(self, check: Callable[[], None]) -> Iterator[Worker]:
        """One that fails in any way is ended, and replaced when another is needed."""
        worker = self._idle.get()
        try:
            check()
            worker = worker or self._new()
            try:
                worker.load(check)
                yield worker
            except BaseException:
                worker.end()
                worker = None
                raise
        finally:
            self._idle.put(worker)

    def close(self) -> None:
        every = [self._idle.get() for _ in range(self._idle.qsize())]
        workers, self.size = [worker for worker in every if worker], 0
        for worker in workers:
            worker.dismiss()
        for worker in workers:
            worker.end(_PATIENCE if worker.is_loaded else 0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
