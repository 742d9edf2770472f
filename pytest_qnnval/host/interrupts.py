"""Waiting in ways that Ctrl-C can end, in whichever thread.

The kernel may hand a signal to any thread, and favours one that is just starting. Python then acts on it only when the
main thread next wakes, so nothing here blocks for longer than a tick.
"""

import math
import threading
import time
from collections.abc import Callable, Sequence

CLEAN_UP_SECONDS = 5.0
"""How long an interrupted step may spend tidying up."""
_TICK_SECONDS = 0.1


class Task(threading.Thread):
    """A thread that can be interrupted like the main one, and that never holds up the interpreter's exit."""

    def __init__(self, work: Callable[[], object]) -> None:
        super().__init__(daemon=True)
        self._work = work
        self.done = threading.Event()
        self.has_pending_interrupt = False

    def run(self) -> None:
        try:
            self._work()
        finally:
            self.done.set()


def pass_on(tasks: Sequence[Task]) -> None:
    """Interrupt tasks, and give them a moment to end what they have started."""
    for task in tasks:
        task.has_pending_interrupt = True
    deadline = time.monotonic() + CLEAN_UP_SECONDS
    while any(task.is_alive() for task in tasks) and time.monotonic() < deadline:
        time.sleep(0.01)


def _raise_if_interrupted() -> None:
    task = threading.current_thread()
    if isinstance(task, Task) and task.has_pending_interrupt:
        task.has_pending_interrupt = False  # once, like a signal, so that its clean-up can still wait
        raise KeyboardInterrupt


def wait(event: threading.Event, timeout: float = math.inf) -> bool:
    """Wait for an event for up to `timeout` seconds, and return whether it was set."""
    deadline = time.monotonic() + timeout
    while True:
        _raise_if_interrupted()
        left = deadline - time.monotonic()
        if event.wait(min(left, _TICK_SECONDS)) or left <= 0:
            return event.is_set()


def finishes(blocking: Callable[[], object], timeout: float) -> bool:
    """Make a blocking call in a thread, and return whether it ended within `timeout` seconds.

    If not, it is left running, and the caller should end what it waits for.
    """
    task = Task(blocking)
    task.start()
    return wait(task.done, timeout)


def sleep(seconds: float) -> None:
    """Like `time.sleep`, but an interrupt ends it in any `Task` too."""
    wait(threading.Event(), seconds)
