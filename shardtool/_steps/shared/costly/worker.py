"""A process that computes for a costly step. Its socket carries only the job's own messages."""

import fcntl
import mmap
import os
import pickle
import signal
import socket
import sys
import threading
import traceback
from typing import Any

import pyarrow as pa

from shardtool._core.errors import BadValue, ShardtoolError
from shardtool._steps.shared.costly.work import Outcome, Turns


def serve(channel: int, lifeline: int, marker_file: int) -> None:
    _end_with_the_job(lifeline)
    marker = memoryview(mmap.mmap(marker_file, 0)).cast("q")
    stream = socket.socket(fileno=channel).makefile("rwb")

    def send(reply: Any) -> None:
        sys.stdout.flush()
        pickle.dump(reply, stream, pickle.HIGHEST_PROTOCOL)
        stream.flush()

    try:
        compute = pickle.loads(pickle.load(stream))
        if hasattr(compute, "load"):
            compute.load()
        send(None)
        while stream.peek(1):
            schema, data, step, seconds = pickle.load(stream)
            batch = pa.ipc.read_record_batch(data, schema)
            turns = Turns(len(batch), step, seconds, marker)  # type: ignore[arg-type]
            send(_packed(compute(batch, turns), turns))
    except (ShardtoolError, BadValue) as error:
        send(error)
    except Exception:
        send(RuntimeError(traceback.format_exc()))


def _packed(outcome: Outcome, turns: Turns) -> tuple[Any, ...]:
    """A pickle of a batch would hold the whole of each buffer that it is a slice of."""
    outcome = outcome.without_bad_rows(turns.taken)
    made = outcome.made
    return turns.taken, made.schema, made.serialize(), outcome.bad, outcome.counts, outcome.notes


def _end_with_the_job(lifeline: int) -> None:
    """The pipe closes when the job ends, even by kill -9. That ends this group of processes."""

    def watch() -> None:
        os.read(lifeline, 1)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()
    if sys.platform == "linux":  # The kernel can do so even while C code holds the GIL.
        signalling = os.open(f"/proc/self/fd/{lifeline}", os.O_RDONLY | os.O_NONBLOCK)
        fcntl.fcntl(signalling, fcntl.F_SETOWN, -os.getpgrp())
        fcntl.fcntl(signalling, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(signalling, fcntl.F_SETFL, os.O_ASYNC)
