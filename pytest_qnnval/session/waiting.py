"""Waiting for the first free device among like ones. A single device is a pool of one."""

import time
from collections.abc import Callable, Sequence

from ..errors import InfrastructureError
from ..runners.handle import DeviceHandle
from ..targets.lease import POLL_SECONDS
from ..wording import Waiting

_REMINDER_SECONDS = 30


def hold_any(
    handles: Sequence[DeviceHandle], purpose: str, progress: Callable[[str], None], test_limit: float | None
) -> DeviceHandle:
    """Wait for the first of these devices to be free, and hold it. `test_limit` caps the wait, in seconds."""
    held = None
    try:
        held = _wait(handles, purpose, progress, test_limit)
        return held
    finally:
        for handle in handles:
            if handle is not held:
                handle.release()  # which gives up its place in that device's queue


def _wait(
    handles: Sequence[DeviceHandle], purpose: str, progress: Callable[[str], None], test_limit: float | None
) -> DeviceHandle:
    """Poll the devices until one is held. One that fails is not tried again, and it is an error if all do."""
    timeout = max(handle.config.lease_timeout for handle in handles)
    setting = "lease_timeout"
    if test_limit is not None and test_limit < timeout:
        timeout, setting = test_limit, "the test's timeout"
    started = time.monotonic()
    remind_at = started + 1
    failures: dict[str, InfrastructureError] = {}
    while True:
        holders = []
        for handle in handles:
            if handle.config.name in failures:
                continue
            try:
                holder = handle.try_hold(purpose)
            except InfrastructureError as error:
                failures[handle.config.name] = error
                continue
            if holder is None:
                handle.events += [f"skipped in the pool: {error}" for error in failures.values()]
                return handle
            holders.append(f"device {handle.config.name!r} is held by {holder}")
        if not holders:
            raise InfrastructureError(" ".join(map(str, failures.values())))
        if time.monotonic() - started >= timeout:
            raise InfrastructureError(f"Gave up waiting after {timeout:g} s ({setting}): {'; '.join(holders)}.")
        if time.monotonic() >= remind_at:
            progress(Waiting(f"waiting: {'; '.join(holders)}"))
            remind_at = time.monotonic() + _REMINDER_SECONDS
        time.sleep(POLL_SECONDS)
