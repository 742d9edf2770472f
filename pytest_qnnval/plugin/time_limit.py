"""Working with pytest-timeout, so that a wait for a device is never taken for a slow or hanging model."""

from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import Any

import pytest

_RUNNING = pytest.StashKey[Any]()
"""pytest-timeout's settings for a test, while its timer runs."""


class TimerWatch:
    """A plugin that notes which tests have a timer running."""

    @pytest.hookimpl(wrapper=True, optionalhook=True)
    def pytest_timeout_set_timer(self, item: pytest.Item, settings: Any) -> Generator[None, object, object]:
        item.stash[_RUNNING] = settings
        return (yield)

    @pytest.hookimpl(wrapper=True, optionalhook=True)
    def pytest_timeout_cancel_timer(self, item: pytest.Item) -> Generator[None, object, object]:
        item.stash[_RUNNING] = None
        return (yield)


@contextmanager
def timer_stopped(item: pytest.Item) -> Iterator[float | None]:
    """Stop a test's timer for the block, and then start it afresh. Gives its limit in seconds, if it has one."""
    settings = item.stash.get(_RUNNING, None)
    if settings is None:
        yield None
        return
    item.config.hook.pytest_timeout_cancel_timer(item=item)
    try:
        yield settings.timeout
    finally:
        item.config.hook.pytest_timeout_set_timer(item=item, settings=settings)
