"""A Ray cluster, which runs the same tasks. Only tasks and receipts pass through Ray."""

import logging
import os
import signal
import threading
import time
import uuid
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from shardtool._core.budget import Budget
from shardtool._core.context import Context, Reporter
from shardtool._core.errors import ShardtoolError, StorageError, import_extra
from shardtool._core.process import ENVIRONMENT
from shardtool._core.scratch import Scratch
from shardtool._core.storage import Place
from shardtool._core.version import __version__
from shardtool._core.words import MB
from shardtool._pipeline.engines import THREADS_PER_PROCESS, Engine, Task, run_task

RAY_WORKER_MEMORY = 60 * MB
_WINDOW = 4  # tasks in flight for each lane
_RETRIES = 4
_GRACE = 2.0  # seconds for workers to see that their driver has left
_RUNTIME = {"env_vars": ENVIRONMENT}


class RayEngine(Engine):
    def __init__(self, budget: Budget, scratch: Scratch, reporter: Reporter) -> None:
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        self._ray: Any = import_extra("ray", "ray", "--engine ray")
        self._scratch, self._reporter = scratch, reporter
        self._in_flight: deque[Any] = deque()
        self._is_ours = not self._ray.is_initialized()
        if self._is_ours:
            self._connect(budget.workers)
        alive = [node for node in self._ray.nodes() if node["Alive"]]
        self._nodes = [node for node in alive if node["Resources"].get("CPU", 0) >= 1]
        if not self._nodes:
            self.close()
            raise ShardtoolError("The Ray cluster has no node with a CPU to run tasks on.")
        offered = min(node["Resources"].get("memory", budget.memory) for node in self._nodes)
        self._budget = replace(budget, memory=min(budget.memory, int(offered)))
        self.reserve(100 * MB)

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

    def reserve(self, working: int) -> None:
        """A task asks for so many CPUs that no node runs more tasks than --max-memory allows."""
        cores = [int(node["Resources"]["CPU"]) for node in self._nodes]
        self._cpus = min(THREADS_PER_PROCESS, min(cores))
        while self._cpus < max(cores) and self._budget.working(max(cores) // self._cpus) < working:
            self._cpus += 1
        self._per_node = max(cores) // self._cpus
        # With one lane the whole job would be one task, with no progress to show or to keep.
        self.lanes = max(2, sum(count // self._cpus for count in cores))
        budget = replace(self._budget, workers=self._cpus * self._per_node)
        self.context = Context.of(budget, self._scratch, self._per_node)

    def check_nodes(self, inputs: list[tuple[Place, int]], shared: dict[str, Place]) -> None:
        """Every node must have this version, see these inputs, and share these folders."""

        def version() -> str:  # travels as code, since the node may lack shardtool
            try:
                return __import__("shardtool").__version__
            except ImportError as error:
                return f"missing ({error})"

        for node, found in self._on_each_node(version):
            if found != __version__:
                raise ShardtoolError(
                    f"On the Ray node {node}, shardtool is {found}; here it is {__version__}. "
                    "Install the same version on every node."
                )
        token = uuid.uuid4().hex
        for folder in shared.values():
            (folder / token).write(token.encode(), durable=False)
        try:
            for node, problem in self._on_each_node(_unreachable, inputs, shared, token):
                if problem:
                    raise StorageError(
                        f"The Ray node {node} {problem} Every node needs the inputs, the output "
                        "and the scratch folder: use S3, or a shared disk under the same path."
                    )
        finally:
            for folder in shared.values():
                (folder / token).remove()

    def _on_each_node(self, function: Any, *arguments: Any) -> list[tuple[str, Any]]:
        pinned = self._ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy
        remote = self._ray.remote(runtime_env=_RUNTIME)(function)
        calls = [
            remote.options(
                num_cpus=0, scheduling_strategy=pinned(node["NodeID"], soft=False)
            ).remote(*arguments)
            for node in self._nodes
        ]
        found = []
        for node, call in zip(self._nodes, calls, strict=True):
            with suppress(ShardtoolError):  # the node has just died, and will get no task
                name = f"{node['NodeManagerAddress']} ({node['NodeID'][:8]})"
                found.append((name, self._result(call)))
        return found

    def _map(self, function: Task, tasks: list[Any]) -> Iterator[Any]:
        memory = self._budget.memory // self._per_node
        remote = self._ray.remote(
            num_cpus=self._cpus, memory=memory, max_retries=_RETRIES, runtime_env=_RUNTIME
        )(_run)
        for task in tasks:
            if len(self._in_flight) >= _WINDOW * self.lanes:
                yield self._next()
            self._in_flight.append(remote.remote(function, task, self.context))
        while self._in_flight:
            yield self._next()

    def _next(self) -> Any:
        result, rows, size = self._result(self._in_flight[0])
        self._in_flight.popleft()
        if isinstance(result, ShardtoolError):
            raise result
        self._reporter.advance(rows, size)
        return result

    def _result(self, call: Any) -> Any:
        errors = self._ray.exceptions
        try:
            return self._ray.get(call)
        except errors.RayTaskError:
            raise
        except errors.RayError as error:
            raise ShardtoolError(
                f"Ray could not finish a task: {str(error).strip().splitlines()[0][:300]} "
                "Run the same command again to resume."
            ) from None

    def close(self) -> None:
        """Clean-up comes next, and should not race with a task that still writes."""
        calls, self._in_flight = list(self._in_flight), deque()
        if self._is_ours:
            # Leaving the cluster ends our tasks. ray.cancel can crash the driver on queued ones.
            self._ray.shutdown()
            time.sleep(_GRACE * bool(calls))
            return
        with suppress(Exception):  # the cluster may be what failed
            for call in calls:
                self._ray.cancel(call, force=True)
            self._ray.wait(calls, num_returns=len(calls), timeout=10)


def _run(function: Task, task: Any, context: Context) -> tuple[Any, int, int]:
    done: list[tuple[int, int]] = []
    try:
        result = run_task(function, task, replace(context, advance=lambda *step: done.append(step)))
    except ShardtoolError as error:
        result = error
    return result, sum(rows for rows, _ in done), sum(size for _, size in done)


def _unreachable(inputs: list[tuple[Place, int]], shared: dict[str, Place], token: str) -> str:
    try:
        for place, size in inputs:
            found = place.stat()
            if found is None or found.size != size:
                return f"does not see the input {place} as this machine does."
        for name, folder in shared.items():
            if (folder / token).read() != token.encode():
                return f"does not share the {name} {folder} with this machine."
            probe = folder / uuid.uuid4().hex
            probe.write(b"", durable=False)
            probe.remove()
    except ShardtoolError as error:
        return f"fails: {error}"
    return ""
