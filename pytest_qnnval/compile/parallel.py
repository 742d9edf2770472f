"""Running jobs that each wait on a child process, one per core."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from ..native import child

T = TypeVar("T")
R = TypeVar("R")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_parallel(work: Callable[[T], R], items: Iterable[T], workers: int) -> list[R]:
    """Results in order. After an error, what has started ends first; after an interrupt, nothing is waited for."""
    listed = list(items)
    if workers < 2 or len(listed) < 2:
        return [work(item) for item in listed]
    pool = ThreadPoolExecutor(workers)
    try:
        results = list(pool.map(work, listed))
    except Exception:
        pool.shutdown(cancel_futures=True)
        raise
    except BaseException:
        pool.shutdown(wait=False, cancel_futures=True)
        child.end_all()
        raise
    pool.shutdown()
    return results
