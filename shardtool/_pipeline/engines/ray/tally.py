"""The line between the driver and its running tasks: progress comes up it, and the stop goes down.

Tasks stop when they find the tally gone. `ray.cancel` is not used, because on a task that is still
queued it can crash the driver.
"""

import pickle
import threading
from dataclasses import replace
from typing import Any

from shardtool._core.errors import ShardtoolError
from shardtool._core.runtime.context import Context
from shardtool._pipeline.engines import Task, run_task

INTERVAL = 0.5  # So many seconds pass between reports.
_PATIENCE = 5

Progress = tuple[int, int]  # These are the rows and the bytes since the task began.


class Tally:
    """A Ray actor. It is restarted if its node dies, so only the driver can end it."""

    def __init__(self) -> None:
        self._latest: dict[int, Progress] = {}

    def report(self, number: int, progress: Progress) -> None:
        self._latest[number] = progress

    def collect(self) -> dict[int, Progress]:
        latest, self._latest = self._latest, {}
        return latest


def run_reporting(
    function: Task, task: Any, context: Context, tally: Any, number: int
) -> tuple[bytes | ShardtoolError, Progress]:
    """The result, or the error that the user is to see; and all the progress that it made.

    The result goes as a plain pickle. Ray's own would keep each array in the object store.
    """
    import ray

    progress, adding = (0, 0), threading.Lock()
    is_over = threading.Event()

    def report() -> None:
        try:
            ray.get(tally.report.remote(number, progress), timeout=_PATIENCE)
        except ray.exceptions.ActorDiedError:
            is_over.set()
        except ray.exceptions.RayError:  # The actor is moving to another node.
            return

    def keep_reporting() -> None:
        while not is_over.wait(INTERVAL):
            report()

    def advance(rows: int, size: int) -> None:
        nonlocal progress
        if is_over.is_set():
            raise ShardtoolError("A Ray task lost its driver. The same command resumes the job.")
        with adding:
            progress = progress[0] + rows, progress[1] + size

    try:
        report()
        advance(0, 0)  # The task may have been in the queue when the job ended.
        threading.Thread(target=keep_reporting, daemon=True).start()
        result = run_task(function, task, replace(context, advance=advance))
        return pickle.dumps(result), progress
    except ShardtoolError as error:
        return error, progress
    finally:
        is_over.set()
