"""A worker process of the local engine. Its pipes carry our own tasks, never an input's bytes."""

import os
import pickle
import queue
import sys
import threading
import traceback
from dataclasses import replace
from typing import Any

from shardtool._core.errors import ShardtoolError
from shardtool._pipeline.engines import run_task


def serve() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # A library that prints must not break the replies.
    sending = threading.Lock()
    calls: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def send(*reply: Any) -> None:
        with sending:
            replies.write(pickle.dumps(reply))
            replies.flush()

    def listen() -> None:
        try:
            while True:
                calls.put(pickle.load(sys.stdin.buffer))
        finally:
            os._exit(1)  # The driver is gone, even if by kill -9.

    threading.Thread(target=listen, daemon=True).start()
    while True:
        function, task, context = calls.get()
        try:
            context = replace(context, advance=lambda *done: send("advance", done))
            send("result", run_task(function, task, context))
        except ShardtoolError as error:
            send("error", error)
        except Exception:
            send("error", RuntimeError(traceback.format_exc()))
