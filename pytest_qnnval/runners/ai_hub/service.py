"""The service as its client gives it: calls with deadlines, uploads by content, and errors that name their cause."""

import math
import os
import re
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from ...config.device import DeviceConfig
from ...errors import InfrastructureError, QnnvalError, UsageError
from ...host import interrupts
from ...host.cache import Cache, key_of
from ...host.command_log import CommandLog
from ...host.files import link_or_copy
from ...wording import counted
from .exchange import Exchange, GaveUp, take_over

T = TypeVar("T")
CALL_SECONDS = 300
"""The most that a call may take with its retries, apart from the bytes that it moves and from rate limits."""
_SLOWEST_BYTES_A_SECOND = 1e5
_FIRST_POLL_SECONDS, _LONGEST_POLL_SECONDS = 0.2, 10
_QUEUED = ("CREATED", "PROVISIONING_DEVICE")


class _Refused(UsageError):
    """The service will not do this, or has no such thing."""


@dataclass(frozen=True)
class Job:
    """A job that has been submitted. The client's own object is kept out of sight: printing it asks the service."""

    url: str
    label: str
    queued_at: float
    _handle: Any = field(repr=False)

    def outputs(self) -> Any:
        """Download the outputs: for each name, an array for each input."""
        return self._handle.download_output_data()

    def profile(self) -> Any:
        """Download the timings."""
        return self._handle.download_profile()

    def status(self) -> Any:
        """Ask the service for the job's state."""
        return self._handle.get_status()


@dataclass(frozen=True)
class _Status:
    """A job's state. `failure` is the service's reason, if the job has failed."""

    code: str
    is_finished: bool
    failure: str | None


def _import_client() -> Any:
    try:
        import qai_hub
    except ImportError:
        raise UsageError("A device on AI Hub needs its client. Run: pip install qai-hub") from None
    return qai_hub


def client_config(device: DeviceConfig) -> Any:
    """The client's config for a device: the device's own keys, and for those that it lacks, the client's file.

    No variable holds the bare token, because pytest can print the variables of a failure.
    """
    hub = _import_client()

    class Config(hub.client.ClientConfig):  # type: ignore[misc,name-defined]
        def __repr__(self) -> str:
            return f"<AI Hub at {self.api_url}>"  # the client's own shows the token

    config = Config("")
    url = device.options.get("api_url")
    file = hub.api_utils.get_config_path()
    if not device.options.get("token") or (not url and os.path.exists(file)):
        try:
            config = Config(**vars(hub.api_utils.load_default_api_config()))
        except Exception:  # its errors may quote the file, and so the token
            problem = "cannot be read" if os.path.exists(file) else "does not exist"
            raise UsageError(
                f"Device {device.name!r} needs a token and api_url, and the client's file {file} {problem}. "
                'Run qai-hub configure, or set token = "${VARIABLE}".'
            ) from None
    config.verbose = False
    config.api_token = (device.options.get("token") or config.api_token).strip()
    if url:
        config.api_url = config.web_url = url
    if not re.fullmatch(r"[!-~]+", config.api_token):
        raise UsageError(f"The token of device {device.name!r} is empty, or has spaces or characters beyond ASCII.")
    return config


class Service:
    """One account on the service. Nothing that leaves this class holds its token."""

    def __init__(self, device: DeviceConfig, cache: Cache, progress: Callable[[str], None]) -> None:
        self.hub = _import_client()
        config = client_config(device)
        self.client = self.hub.Client(config)
        self.url = str(config.api_url)
        self._device = device
        self._cache = cache
        self._progress = progress
        self._token: str = config.api_token
        self._log = CommandLog(device.name, [self._token])
        self._uploaded: dict[str, Any] = {}
        self._upload_failures: dict[str, InfrastructureError] = {}
        self.events: list[str] = []
        take_over(self.hub.util.session)

    def plain(self, text: object) -> str:
        """The service's words on one line, without the token or the client's frame around them."""
        redacted = str(text).replace(self._token, "***")
        unframed = re.sub(r"[┌┐└┘─|]", " ", redacted)
        return " ".join(unframed.split())[:500].rstrip(".")

    def call(self, what: str, request: Callable[[], T], size: int = 0, within: float = math.inf) -> T:
        """Make one call of the client under a deadline, and turn its errors into ours.

        `what` completes "Could not". `size` is how many bytes it moves. `within` is the seconds that a job has left, if
        any. Without it, a rate limit is given as long as the queue, since it is a queue of another kind.
        """
        answers: list[T] = []
        errors: list[QnnvalError] = []
        exchange = Exchange(
            self.hub.util.session,
            seconds=min(CALL_SECONDS, self._device.timeout, within) + size / _SLOWEST_BYTES_A_SECOND,
            patience=self._device.lease_timeout if within == math.inf else within,
            on_wait=partial(self._progress, f"waiting out AI Hub's rate limit, to {what}"),
        )

        def ask() -> None:
            while not (answers or errors):
                try:
                    answers.append(request())
                except GaveUp as error:
                    errors.append(self._translated(what, error))
                except Exception as error:  # it may hold the token, so it stays in this thread
                    if not exchange.take_rate_limit():
                        errors.append(self._translated(what, error))

        begun = self._log.begin(what)
        try:
            in_time = exchange.run(ask)
        finally:
            self._log.end(begun, "done" if answers else "failed")
            if exchange.unanswered_jobs:
                self.events.append(
                    f"AI Hub gave no clear answer to {counted(exchange.unanswered_jobs, 'request')} to {what}, "
                    "and may run a job for each that is not followed"
                )
        if not in_time:
            raise self._translated(what, exchange.lateness())
        if errors:
            raise errors[0]
        return answers[0]

    def _translated(self, what: str, error: Exception) -> QnnvalError:
        lead = f"Could not {what}: AI Hub at {self.url}"
        said = self.plain(error)
        if isinstance(error, GaveUp):
            return InfrastructureError(f"{lead} {said}.")
        if not isinstance(error, self.hub.UserError):
            return InfrastructureError(f"{lead} failed: {said or type(error).__name__}.")
        if said.startswith("Failed to authenticate"):
            return UsageError(f"{lead} refused the token of device {self._device.name!r} (401). It may have expired.")
        return _Refused(f"{lead} refused: {said}.")

    def _once(self, key: object, upload: Callable[[], str], find: Callable[[str], Any]) -> Any:
        """Upload something once: reuse what any process of this host sent under `key`, if the service still has it.

        `upload` returns a new identifier, and `find` the service's object for an identifier, or None.
        """
        name = key_of(self.url, self._token, key)
        earlier_failure = self._upload_failures.get(name)

        def in_turn(step: Callable[[], T]) -> T:
            """Run a step, unless the upload that we have waited for has failed.

            Jobs that waited for it share its failure, or each would wait out a deadline of its own.
            """
            failure = self._upload_failures.get(name)
            if failure and failure is not earlier_failure:
                raise InfrastructureError(str(failure))
            try:
                return step()
            except InfrastructureError as error:
                self._upload_failures[name] = error
                raise

        def is_there(identifier: str) -> bool:
            if self._uploaded.get(name) is None:
                with suppress(_Refused):
                    self._uploaded[name] = self.call("look for an earlier upload", partial(find, identifier))
            return self._uploaded.get(name) is not None

        def upload_and_find() -> str:
            identifier = upload()
            if not is_there(identifier):
                raise InfrastructureError(f"AI Hub at {self.url} does not have {identifier}, which it has just taken.")
            return identifier

        if self._uploaded.get(name) is None:
            self._cache.entry(
                "uploads",
                name,
                str,
                produce=lambda _: in_turn(upload_and_find),
                is_intact=lambda _, identifier: in_turn(partial(is_there, identifier)),
            )
        return self._uploaded[name]

    def model(self, path: Path, sha256: str, label: str, scratch: Path) -> Any:
        """The service's model for a context binary, which is uploaded unless it is there already."""

        def upload() -> str:
            self._progress(f"uploading {label} to AI Hub")
            scratch.mkdir(parents=True, exist_ok=True)
            named = scratch / f"{secrets.token_hex(8)}.bin"  # the suffix makes it a context binary
            link_or_copy(path, named)
            try:
                send = partial(self.client.upload_model, str(named), name=label)
                return str(self.call(f"upload {label}", send, path.stat().st_size).model_id)
            finally:
                named.unlink()

        return self._once(("model", sha256), upload, self.client.get_model)

    def dataset(self, key: object, arrays: Callable[[], dict[str, list[Any]]], size: int) -> Any:
        """The service's dataset for `key`. Unless it is there already, the `size` bytes of `arrays()` are sent."""

        def upload() -> str:
            self._progress("uploading inputs to AI Hub")
            send = partial(self.client.upload_dataset, arrays())
            return str(self.call("upload the inputs", send, size).dataset_id)

        def find(identifier: str) -> Any:
            found = self.client.get_dataset(identifier)
            return None if found.is_expired() else found

        return self._once(("dataset", key), upload, find)

    def submit(self, label: str, model: Any, board: Any, dataset: Any, options: str, is_timed: bool) -> Job:
        """Submit an inference job.

        Time that is lost to a rate limit counts as time in the queue.
        """
        queued_at = time.monotonic()

        def send() -> Job:
            handle = self.client.submit_inference_job(
                model, board, dataset, name=f"qnnval: {label}", options=options, profile=is_timed, retry=False
            )
            return Job(handle.url, label, queued_at, handle)

        job = self.call(f"submit {label}", send)
        self.events.append(f"job for {label}: {job.url}")
        return job

    def _status(self, job: Job) -> _Status:
        status = job.status()
        failure = self.plain(status.message) or "no reason is given"
        return _Status(status.code, status.finished, failure if status.failure else None)

    def failure_of(self, job: Job, seconds: float) -> str | None:
        """Wait for a job, and return why it failed, or None if it succeeded.

        It may wait in the queue for the device's `lease_timeout`, and then run for `seconds`. The client's own wait has
        no deadline for the queue.
        """
        pause = _FIRST_POLL_SECONDS
        since = job.queued_at
        limit, setting = self._device.lease_timeout, "lease_timeout"
        was_queued = True
        while True:
            left = since + limit - time.monotonic()
            status = self.call(f"follow the job {job.url}", partial(self._status, job), within=left)
            if status.is_finished:
                return status.failure
            state = status.code.lower().replace("_", " ")
            if was_queued and status.code not in _QUEUED:
                was_queued = False
                since = time.monotonic()
                limit, setting = seconds, "timeout"
            left = since + limit - time.monotonic()
            if left <= 0:
                raise InfrastructureError(
                    f"The job for {job.label} is still in the state '{state}' after {limit:g} s ({setting}), so "
                    f"nothing is known of the model. It may still run: {job.url}"
                )
            self._progress(f"{job.label} on AI Hub: {state}, {job.url}")
            interrupts.sleep(min(pause, left))
            pause = min(1.5 * pause, _LONGEST_POLL_SECONDS)
