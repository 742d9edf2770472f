"""The HTTP requests behind one call of the client, held to a deadline.

The client has no setting for any of this: it tries each request again in two nested loops, goes on after its caller has
left, and sends a job again without a word. So `take_over` routes its requests through here, in our own threads only.
"""

import itertools
import threading
import time
from collections.abc import Callable
from contextvars import ContextVar
from functools import cache, partial
from typing import Any

from ...host import interrupts

SHORTEST_SECONDS = 2.0
"""The time that a call gets however near its deadline is, so that a job's last state is still asked for."""
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.1, 30.0
_TICK_SECONDS = 0.05
_RATE_LIMITED, _FIRST_SERVER_ERROR = 429, 500
_current: ContextVar["Exchange | None"] = ContextVar("exchange", default=None)


class GaveUp(Exception):
    """An exchange has run out of time or tries. The client does not retry this. Its text completes "AI Hub"."""


@cache
def take_over(sessions: Any) -> None:
    """Patch the client so that a thread which runs an `Exchange` sends its requests through that.

    `sessions` is the client's module `util.session`. Other users of the client in this process see no change.
    """
    original = sessions.SessionWithRetryAndTimeout.send

    def send(session: Any, request: Any, **options: Any) -> Any:
        exchange = _current.get()
        if exchange is None:
            return original(session, request, **options)
        session.get_adapter(request.url).max_retries = sessions.Retry(0, read=False)
        return exchange.send(partial(original, session), request, options)

    sessions.SessionWithRetryAndTimeout.send = send


def _is_cut_in_headers(response: Any) -> bool:
    """Whether a reply broke off within its headers.

    HTTP libraries take that for a whole reply without a body, which the client reads as an empty list.
    """
    is_framed = "Content-Length" in response.headers or "Transfer-Encoding" in response.headers
    return response.status_code == 200 and not is_framed and not response.content


def _asked_pause(response: Any) -> float:
    """The seconds that a reply asks us to wait, or 0."""
    seconds = response.headers.get("Retry-After", "")
    return float(seconds) if seconds.isdecimal() else 0


class Exchange:
    """The requests of one call of the client, with their retries and their deadline.

    The call may take `seconds`, and longer only to wait out a rate limit, for which it has `patience` seconds.
    """

    def __init__(self, sessions: Any, seconds: float, patience: float, on_wait: Callable[[], None]) -> None:
        self._sessions = sessions
        self._on_wait = on_wait
        self._seconds = max(seconds, SHORTEST_SECONDS)
        self._began = time.monotonic()
        self._deadline = self._began + self._seconds
        self._end_of_patience = self._began + max(patience, SHORTEST_SECONDS)
        self._is_over = threading.Event()
        self._refusals = 0
        self._is_limited = False
        self.unanswered_jobs = 0
        """How many requests to make a job got no clear answer. The service may have taken each."""

    def run(self, call: Callable[[], object]) -> bool:
        """Make the call in a thread, and return whether it ended in time. It starts no request after this returns."""

        def work() -> None:
            _current.set(self)
            call()

        task = interrupts.Task(work)
        try:
            task.start()
            while not interrupts.wait(task.done, _TICK_SECONDS):
                if time.monotonic() >= self._deadline:
                    return False
            return True
        finally:
            self._is_over.set()

    def take_rate_limit(self) -> bool:
        """Whether the last reply was a rate limit that the caller has yet to act on, by starting again."""
        was_limited, self._is_limited = self._is_limited, False
        return was_limited

    def lateness(self) -> GaveUp:
        """The error for a call that has missed its deadline."""
        return GaveUp(f"did not answer within {self._deadline - self._began:.0f} s")

    def send(self, transmit: Callable[..., Any], request: Any, options: dict[str, Any]) -> Any:
        """Try a request as often as the client would, or until the deadline."""
        if hasattr(request.body, "read"):  # only the client can rewind a file, so it does the retrying
            return self._once(transmit, request, options)
        failures = itertools.count()
        while True:
            asked = 0.0
            try:
                response = self._once(transmit, request, options)
            except self._sessions.TRANSIENT_HTTP_EXCEPTIONS as error:
                problem = f"could not be reached, or broke off its reply ({type(error).__name__})"
            else:
                if self.take_rate_limit():
                    continue
                if response.status_code not in self._sessions.RETRIABLE_STATUSES:
                    return response
                problem = f"is unavailable right now ({response.status_code})"
                asked = _asked_pause(response)
            earlier = next(failures)
            pause = max(asked, self._pause(earlier))
            if earlier >= self._sessions.MAX_RETRIES or time.monotonic() + pause >= self._deadline:
                raise GaveUp(problem)
            self._is_over.wait(pause)

    def _once(self, transmit: Callable[..., Any], request: Any, options: dict[str, Any]) -> Any:
        """Send a request once. If the reply is a rate limit, wait that out before returning it."""
        left = self._deadline - time.monotonic()
        if left <= 0 or self._is_over.is_set():
            raise self.lateness()
        makes_job = request.method == "POST" and request.path_url.rstrip("/").endswith("/jobs")
        if makes_job:
            self.unanswered_jobs += 1
        timeouts = tuple(min(each, left + 1) for each in options["timeout"])  # so that a stalled socket is closed
        response = transmit(request, **{**options, "timeout": timeouts})
        if _is_cut_in_headers(response):
            raise self._sessions.requests.ConnectionError
        if makes_job and response.status_code < _FIRST_SERVER_ERROR:
            self.unanswered_jobs -= 1
        self._is_limited = response.status_code == _RATE_LIMITED
        if self._is_limited:
            self._wait_out(_asked_pause(response))
        return response

    def _pause(self, earlier: int) -> float:
        """The seconds to wait after `earlier` failures before this one. They double, as the client's own do."""
        return float(min(self._sessions.BACKOFF_FACTOR * 2 ** min(earlier, 10), _LONGEST_PAUSE))

    def _wait_out(self, asked: float) -> None:
        """Pause for a rate limit, for at least `asked` seconds, and move the deadline. Give up if patience is over."""
        now = time.monotonic()
        left = self._end_of_patience - now
        if asked >= left:
            advice = f"It asks for a pause of {asked:g} s" if asked else f"It has done so for {now - self._began:.0f} s"
            raise GaveUp(f"is limiting the rate of requests (429). {advice}. Try later, or run fewer at once")
        pause = min(max(asked, self._pause(self._refusals), _SHORTEST_PAUSE), left)
        self._refusals += 1
        renewed = min(now + pause + self._seconds, self._end_of_patience + SHORTEST_SECONDS)
        self._deadline = max(self._deadline, renewed)
        self._on_wait()
        self._is_over.wait(pause)
