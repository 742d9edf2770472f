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
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_parallel(work: Callable[[T], R], items: Iterable[T], workers: int) -> list[R]:
    """Results in order. After an error, what has started ends first; after an interrupt, it is interrupted too."""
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
