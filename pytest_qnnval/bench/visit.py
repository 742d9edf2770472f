"""One test's stay on one device: holding it, and keeping the results."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from ..artifacts.tensors import file_name
from ..checks.context import Context, is_tflite
from ..checks.upgrade import revalidate
from ..config.settings import Choice
from ..errors import CheckFailed, InfrastructureError, QnnvalError, Verdict, is_failure, worst
from ..records.record import DeviceFacts, Entry, verdict_of
from ..records.results import AnyResult, Comparison, Problem
from ..targets.preflight import check_soc
from ..targets.target import Target
from .lab import Lab, scratch_of

R = TypeVar("R", bound=AnyResult)


class Visit:
    def __init__(self, lab: Lab, choice: Choice, test: str, folders: Sequence[Path]) -> None:
        self.lab = lab
        self.choice = choice
        self.test = test
        self.folders = folders
        self.evidence = lab.run_folder / file_name(test.replace("::", "-").replace("/", "-"))
        self.results: list[AnyResult] = []
        self._target: Target | None = None
        self._context: Context | None = None
        self._refusal: QnnvalError | None = None
        self._events: list[str] = []
        self._revalidated: dict[tuple[str, str | None, int, bool], Any] = {}
        self._deferred: list[AnyResult] = []

    @property
    def context(self) -> Context:
        """Takes the device on first use. A failure to get it is kept, and is not tried again."""
        if self._context is None and self._refusal is None:
            try:
                self._target = self.lab.hold(self.choice, self.test)
                self.lab.admit(self._target)
                self._context = self._context_on(self._target)
            except QnnvalError as error:
                self._refusal = error
        if self._context is None:
            assert self._refusal
            raise self._refusal
        return self._context

    def _context_on(self, target: Target) -> Context:
        lab = self.lab
        folders = (lab.run_folder.parent, scratch_of(lab.run_folder), self.evidence)
        return Context(
            lab.settings, lab.hooks, target, self.folders, *folders, lab.progress, self._visiting, lab.keep_golden
        )

    @contextmanager
    def _visiting(self, name: str) -> Iterator[Context]:
        self.context.target.step_aside()
        other = self.lab.hold(Choice(name, (self.lab.settings.device(name),)), self.test)
        try:
            check_soc(other.config, other.facts)
            yield self._context_on(other)
        finally:
            other.release()
            self.context.target.retrying(self.context.target.confirm_lease)

    @contextmanager
    def noting_errors(self) -> Iterator[None]:
        try:
            try:
                yield
            except OSError as error:
                raise InfrastructureError(f"A file operation on this host failed: {error}.") from error
        except QnnvalError as error:
            self.note(error.verdict, str(error))
            raise

    def note(self, verdict: Verdict, message: str) -> None:
        if not any(message in (result.summary, str(result)) for result in self.results):
            self.results.append(Problem(verdict=verdict, summary=message))

    def record(self, check: Callable[[], R], asserted: bool = True) -> R:
        with self.noting_errors():
            result = check()
        result.asserted = asserted
        result.warnings += self._context.take_warnings() if self._context else []
        if asserted and self.lab.settings.require_hardware:
            _apply_release_gate(result)
        self.results.append(result)
        return result

    def judge(self, check: Callable[[], R]) -> R:
        __tracebackhide__ = True
        result = self.record(check)
        if is_failure(result.verdict):
            raise CheckFailed(str(result), result.verdict)
        return result

    def revalidate(self, binary: Any, inputs: Any, layers: bool) -> None:
        """In an upgrade run. A change fails the test only at its end, so that its own checks are still made."""
        old_sdk = self.lab.upgrade_from
        if old_sdk is None or is_tflite(binary) or self.context.target.config.backend == "cpu":
            return
        key = (str(binary), getattr(binary, "graph", None), id(inputs), layers)
        if key in self._revalidated:
            return
        self._revalidated[key] = inputs  # kept alive, or other inputs could come to have the same id
        before = len(self.results)
        with suppress(QnnvalError):
            self.record(lambda: revalidate(self.context, old_sdk, binary, inputs, layers))
        self._deferred += self.results[before:]

    def defer(self, results: Sequence[AnyResult]) -> None:
        self.results += results
        self._deferred += results

    def raise_deferred(self) -> None:
        if failed := [result for result in self._deferred if is_failure(result.verdict)]:
            verdict = worst(result.verdict for result in failed)
            raise CheckFailed(str(next(result for result in failed if result.verdict is verdict)), verdict)

    def _device_facts(self) -> DeviceFacts:
        if self._target is None:
            chip = next((member.chip for member in self.choice.members), None)
            return DeviceFacts(
                name=self.choice.name, soc=chip.name if chip else None, soc_model=chip.model if chip else None
            )
        device, facts = self._target.config, self._target.facts
        return DeviceFacts(
            name=self.choice.name,
            member=device.name,
            soc=device.chip.name,
            soc_model=device.chip.model,
            transport=device.transport,
            emulated=facts.emulated,
            os=facts.os,
            os_build=facts.build or facts.release,
            identity=facts.identity,
        )

    def entry(self, verdict: Verdict | None = None) -> Entry:
        verdict = verdict or verdict_of(self.results)
        return Entry(
            test=self.test, device=self._device_facts(), verdict=verdict, checks=self.results, events=self._events
        )

    def close(self) -> None:
        if self._target:
            self._target.release()
        self._events += self.lab.take_events()


def _apply_release_gate(result: AnyResult) -> None:
    if result.verdict is Verdict.NOT_JUDGED:
        reason = "this was not judged"
    elif result and isinstance(result, Comparison) and result.ignores_inputs:
        reason = "the outputs ignore their inputs"
    elif result and result.hollow:
        reason = f"this pass is hollow ({' '.join(result.hollow).rstrip('.')})"
    else:
        return
    result.verdict = Verdict.FAIL
    result.summary = f"require_hardware is set, and {reason}: {result.summary}"
