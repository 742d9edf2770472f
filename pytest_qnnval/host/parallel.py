"""Running jobs that each wait on a child process, one per core."""

import os
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TypeVar

from . import interrupts

T = TypeVar("T")
R = TypeVar("R")


def cores() -> int:
    """How many cores this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def in_parallel(work: Callable[[T], R], items: Iterable[T], workers: int) -> list[R]:
    """Call `work` on each item in up to `workers` threads, and return the results in the items' order.

    After an error no more items are begun, those under way end, and the error of the earliest item is raised. After an
    interrupt, those under way are interrupted too.
    """
    pending = deque(enumerate(items))
    if workers < 2 or len(pending) < 2:
        return [work(item) for _, item in pending]
    results: dict[int, R] = {}
    errors: dict[int, BaseException] = {}

    def drain() -> None:
        with suppress(IndexError):
            while True:
                place, item = pending.popleft()
                try:
                    results[place] = work(item)
                except BaseException as error:
                    errors[place] = error
                    pending.clear()

    tasks = [interrupts.Task(drain) for _ in range(min(workers, len(pending)))]
    try:
        for task in tasks:
            task.start()
        for task in tasks:
            interrupts.wait(task.done)
    except BaseException:
        pending.clear()
        interrupts.pass_on(tasks)
        raise
    if errors:
        raise errors[min(errors)]
    return [results[place] for place in sorted(results)]
