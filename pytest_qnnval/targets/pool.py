"""Waiting for the first free device among like ones. A single device is a pool of one."""

import time
from collections.abc import Callable, Sequence

from ..errors import InfrastructureError
from .lease import POLL_SECONDS
from .target import Target

_REMINDER_SECONDS = 30


def hold_any(targets: Sequence[Target], purpose: str, progress: Callable[[str], None]) -> Target:
    started = time.monotonic()
    remind_at = started + 1
    failures: dict[str, InfrastructureError] = {}
    while True:
        holders = []
        for target in (target for target in targets if target.config.name not in failures):
            try:
                holder = target.try_hold(purpose)
            except InfrastructureError as error:
                failures[target.config.name] = error
                continue
            if holder is None:
                target.events += [f"skipped in the pool: {error}" for error in failures.values()]
                return target
            holders.append(f"device {target.config.name!r} is held by {holder}")
        if not holders:
            raise InfrastructureError(" ".join(map(str, failures.values())))
        timeout = max(target.config.lease_timeout for target in targets)
        if time.monotonic() - started >= timeout:
            raise InfrastructureError(f"Gave up waiting after {timeout:g} s (lease_timeout): {'; '.join(holders)}.")
        if time.monotonic() >= remind_at:
            progress(f"waiting: {'; '.join(holders)}")
            remind_at = time.monotonic() + _REMINDER_SECONDS
        time.sleep(POLL_SECONDS)
