"""One test's stay on one device: holding it, and keeping the results."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar, cast
from weakref import WeakKeyDictionary

from ..artifacts.tensors import file_name
from ..checks.context import Context, is_tflite
from ..checks.upgrade import revalidate
from ..config.settings import Choice
from ..errors import CheckFailed, InfrastructureError, QnnvalError, Verdict, is_failure
from ..records.record import DeviceFacts, Entry, verdict_of
from ..records.recorder import as_recorded, valid_text
from ..records.results import AnyResult, Comparison, Problem, Result, Run
from ..targets.preflight import check_soc
from ..targets.target import Target
from .lab import Lab, scratch_of

R = TypeVar("R", bound=Result)


class Visit:
    def __init__(self, lab: Lab, choice: Choice, test: str, folders: Sequence[Path]) -> None:
        self.lab = lab
        self.choice = choice
        self.test = test
        self.folders = folders
        self.evidence = lab.run_folder / file_name(test.replace("::", "-").replace("/", "-"))
        self.results: list[Result] = []
        self._target: Target | None = None
        self._context: Context | None = None
        self._refusal: QnnvalError | None = None
        self._events: list[str] = []
        self._revalidated: dict[tuple[str, str | None, int, bool], Any] = {}
        self._noted: WeakKeyDictionary[QnnvalError, Result] = WeakKeyDictionary()
        self._binding: set[int] = set()
        self._aside: set[int] = set()

    @property
    def context(self) -> Context:
        """Takes the device on first use. A failure to get it is kept, and is not tried again."""
        if self._context is None and self._refusal is None:
            try:
                self._target = self.lab.hold(self.choice, self.test)
                self.lab.admit(self.choice, self._target)
                self._context = self._context_on(self._target)
            except QnnvalError as error:
                self._refusal = error
                self.bind(self.note_error(error))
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
            self.note_error(error)
            raise

    def note(self, verdict: Verdict, message: str) -> Result:
        self.results.append(Problem(verdict=verdict, summary=valid_text(message)))
        return self.results[-1]

    def note_error(self, error: QnnvalError) -> Result:
        """The result that stands for an error, however often that is raised."""
        if error not in self._noted:
            self._noted[error] = self.note(error.verdict, str(error))
        return self._noted[error]

    def bind(self, result: Result) -> None:
        """Have a result count against the test even if that expects a failure, catches it or skips."""
        self._binding.add(id(result))

    def is_binding(self, result: Result) -> bool:
        return id(result) in self._binding

    @property
    def own_results(self) -> list[Result]:
        """Those that the test asked for. What is checked on the side can fail a test, but never pass it."""
        return [result for result in self.results if id(result) not in self._aside]

    def record(self, check: Callable[[], R], asserted: bool = True) -> R:
        """Make a check and keep a copy of its result, so that nothing done to the result changes the record."""
        with self.noting_errors():
            result = check()
            result.asserted = asserted
            result.warnings += self._context.take_warnings() if self._context else []
            is_refused = self.lab.settings.require_hardware and _apply_release_gate(result)
            self.results.append(as_recorded(result))
        if is_refused:
            self.bind(self.results[-1])
        return result

    def judge(self, check: Callable[[], R]) -> R:
        __tracebackhide__ = True
        result = self.record(check)
        if is_failure(result.verdict):
            error = CheckFailed(str(result), result.verdict)
            self._noted[error] = self.results[-1]
            raise error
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
        for result in self.results[before:]:
            self._aside.add(id(result))
            self.bind(result)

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
        return Entry(
            test=self.test,
            device=self._device_facts(),
            verdict=verdict or verdict_of(self.results),
            checks=[cast(AnyResult, result) for result in self.results if not isinstance(result, Run)],
            runs=[result for result in self.results if isinstance(result, Run)],
            events=valid_text(self._events),
        )

    def close(self) -> None:
        if self._target:
            self._target.release()
        self._events += self.lab.take_events()


def _apply_release_gate(result: Result) -> bool:
    """Fail a result that a release cannot rest on, and say whether it was one."""
    if result.asserted and result.verdict is Verdict.NOT_JUDGED:
        reason = "this was not judged"
    elif result and isinstance(result, Comparison) and result.ignores_inputs:
        reason = "the outputs ignore their inputs"
    elif result and result.hollow and not isinstance(result, Run):
        reason = f"this pass is hollow ({' '.join(result.hollow).rstrip('.')})"
    else:
        return False
    result.verdict = Verdict.FAIL
    result.summary = f"require_hardware is set, and {reason}: {result.summary}"
    return True
