"""Whether a device was awake for a while, by how long it took to answer its heartbeats."""

import math
from collections import deque

_SLIGHT_SECONDS = 0.1
_ASLEEP_SHARE = 0.25
_KEPT_DELAYS = 10_000


class Wakefulness:
    """The delays of a device's answers to heartbeats. All times are in seconds, by `time.monotonic()`.

    A device stood still if one answer was very late, or if many were late and make up much of the time.
    """

    def __init__(self, longest_delay: float) -> None:
        self._longest_delay = longest_delay
        self._round_trip = math.inf
        self._woke_at = -math.inf
        self._delays: deque[tuple[float, float]] = deque(maxlen=_KEPT_DELAYS)
        """When each late answer came, and by how much it was later than the quickest."""

    def take_answer(self, now: float, waited: float) -> None:
        """Note that an answer came at `now`, after a wait of `waited`."""
        self._round_trip = min(self._round_trip, waited)
        if waited > self._longest_delay:
            self._woke_at = now
        if waited - self._round_trip > _SLIGHT_SECONDS:
            self._delays.append((now, waited - self._round_trip))

    def stood_still(self, since: float, now: float) -> bool:
        """Whether the device stood still at some time between `since` and `now`."""
        lost = sum(delay for moment, delay in list(self._delays) if moment > since)
        return self._woke_at > since or lost > max(self._longest_delay, _ASLEEP_SHARE * (now - since))
