"""Ctrl-C and SIGTERM."""

import os
import signal
import sys
import threading
import time

from shardtool._cli.terminal import say

_ENDING = (signal.SIGINT, signal.SIGTERM)
_PATIENCE = 5  # This is in seconds.
_SHOW_CURSOR = "\x1b[?25h"

# Signals are recorded, since a library may turn KeyboardInterrupt into another error.
received: list[int] = []


def handle_signals() -> None:
    for number in _ENDING:
        signal.signal(number, _interrupt)


def watch_signals() -> None:
    """This starts a thread, so it must wait until the process's heaps are set."""
    arrivals, wakeup = os.pipe()
    os.set_blocking(wakeup, False)
    signal.set_wakeup_fd(wakeup)
    threading.Thread(target=_end_if_stuck, args=(arrivals,), daemon=True).start()


def report_signal(number: int) -> int:
    """Returns the exit status."""
    name = signal.Signals(number).name
    say("error", f"Interrupted by {name}. The same command resumes a conversion.")
    return 128 + number


def _interrupt(number: int, frame: object) -> None:
    received.append(number)
    raise KeyboardInterrupt


def _end_if_stuck(arrivals: int) -> None:
    """Python runs no handler while a library loops, as HDF5 does on some damaged files.

    Skipping the clean-up is as safe as `kill -9`: the next job sweeps up.
    """
    arrived = len(received)
    while len(received) >= arrived:
        number = os.read(arrivals, 1)[0]
        if number in _ENDING:
            arrived += 1
            time.sleep(_PATIENCE)
    try:
        report_signal(number)
        print(_SHOW_CURSOR * sys.stderr.isatty(), end="", file=sys.stderr, flush=True)
    finally:
        os._exit(128 + number)
