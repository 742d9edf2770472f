"""One test's run on one device: holding it, and keeping the results."""

import shlex
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import TypeVar
from weakref import WeakKeyDictionary

from ..artifacts.tensors import file_name
from ..backends.protocol import Backend, BuildSite
from ..checks.accuracy.pairs import forget_baselines
from ..checks.blame import may_blame, problem_of, require_whole_files
from ..checks.context import Context, Folders
from ..config.device import DeviceConfig
from ..config.sdk import Sdk
from ..config.settings import DeviceGroup
from ..errors import CheckFailed, DamagedFile, InfrastructureError, QnnvalError, Verdict, is_failure, worst
from ..records import kept_builds
from ..records.record import DeviceFacts, Entry, case_to_reduce
from ..records.recorder import as_recorded, valid_text
from ..records.results import Result, Run
from ..runners import Runner
from ..runners.executor import Executor
from ..runners.handle import DeviceHandle
from . import account, gate
from .session import Session, scratch_of
from .stories import Outcome, Story

R = TypeVar("R", bound=Result)


class TestRun:
    """One test on one device: it holds the device from first use, and keeps the results of the test's checks."""

    __test__ = False  # pytest would take the class for a test by its name

    def __init__(
        self,
        session: Session,
        group: DeviceGroup,
        test: str,
        folders: Sequence[Path],
        waiting: Callable[[], AbstractContextManager[float | None]] = nullcontext,
    ) -> None:
        """`folders` are where relative paths are looked up. `waiting` stops the test's clock and gives its limit."""
        self._waiting = waiting
        self.session = session
        self.group = group
        self.test = test
        self.folders = folders
        self.evidence = session.run_folder / file_name(test.replace("::", "-").replace("/", "-"))
        self.story = Story(gate.is_on(session.settings))
        self.on_failure: Callable[[], None] = lambda: None
        """Called as soon as something stands against a binary, since the test may never reach its end."""
        self.handle: DeviceHandle | None = None
        self._context: Context | None = None
        self._refusal: QnnvalError | None = None
        self._executors: dict[tuple[str, Runner | None, Sdk | None], Executor] = {}
        self._events: list[str] = []
        self._noted: WeakKeyDictionary[QnnvalError, Outcome] = WeakKeyDictionary()
        self._is_closed = False
        self._sound_outcomes = 0
        """How many of the test's outcomes are known to rest on whole files."""

    @property
    def results(self) -> list[Result]:
        return self.story.results

    @property
    def context(self) -> Context:
        """What checks are given. It takes the device on first use, and a failure to get it is not tried again."""
        if self._context is None and self._refusal is None:
            try:
                self.handle = self._hold(self.group)
                self.session.admit(self.group, self.handle)
                self._context = self._context_on(self.handle)
            except QnnvalError as error:
                self._refusal = error
                self.note_error(error).is_binding = True
        if self._context is None:
            assert self._refusal
            raise self._refusal
        return self._context

    def _hold(self, group: DeviceGroup) -> DeviceHandle:
        with self._waiting() as test_limit:
            return self.session.hold(group, self.test, test_limit)

    def _context_on(self, handle: DeviceHandle) -> Context:
        pulled = scratch_of(self.session.run_folder) / "pulled"

        def executor_of(backend: Backend, sdk: Sdk | None) -> Executor:
            if (key := (handle.config.name, backend.runner, sdk)) not in self._executors:
                self._executors[key] = handle.executor(backend.runner, sdk, pulled, self.evidence)
            return self._executors[key]

        return self._context_for(handle.config, handle.system.emulated, executor_of)

    def _context_for(
        self, device: DeviceConfig, is_emulated: bool, executor_of: Callable[[Backend, Sdk | None], Executor]
    ) -> Context:
        session = self.session
        folders = Folders(session.run_folder.parent, scratch_of(session.run_folder), self.evidence)
        site = BuildSite(session.settings, device, self.folders, session.progress, supply=session.supply)
        return Context(site, is_emulated, folders, executor_of, self._on_other_device, session.keep_golden)

    @contextmanager
    def _on_other_device(self, name: str) -> Iterator[Context]:
        assert self.handle
        with self.handle.set_aside():
            other = self._hold(DeviceGroup(name, (self.session.settings.device(name),)))
            try:
                other.require_configured_soc()
                yield self._context_on(other)
            finally:
                other.release()

    def _take_warnings(self) -> list[str]:
        found = [warning for executor in self._executors.values() for warning in executor.warnings]
        for executor in self._executors.values():
            executor.warnings.clear()
        return list(dict.fromkeys(found))

    @contextmanager
    def noting_errors(self) -> Iterator[None]:
        try:
            try:
                yield
            except OSError as error:
                raise InfrastructureError(f"A file operation on this host failed: {error}.") from error
        except QnnvalError as error:
            if isinstance(error, InfrastructureError):
                forget_baselines(scratch_of(self.session.run_folder))
            if isinstance(error, DamagedFile):
                account.void_results(self.story, since=self._sound_outcomes)
            self.note_error(error)
            raise

    def _before_blame(self) -> None:
        """The step that every failure goes through before it counts against a build."""
        if self.handle and not self._is_closed:
            device = self.handle.config.name
            require_whole_files(executor for key, executor in self._executors.items() if key[0] == device)

    def is_lab_sound(self) -> bool:
        """The same step for a failure that no check has made: the test's own assertion, or a change since a record."""
        try:
            with self.noting_errors():
                self._before_blame()
        except QnnvalError:
            account.void_results(self.story, since=self._sound_outcomes)
            return False
        self._sound_outcomes = len(self.story.outcomes)
        return True

    def note_error(self, error: QnnvalError) -> Outcome:
        """The outcome that stands for an error, however often that is raised."""
        if error not in self._noted:
            self._noted[error] = account.take_result(self.story, problem_of(error))
            self.announce(self._noted[error].result)
        return self._noted[error]

    def record(self, check: Callable[[], R], asserted: bool = True) -> R:
        """Make a check and keep a copy of its result, so that nothing done to the result changes the record."""
        with self.checking():
            result = check()
        return self.keep(result, asserted)

    @contextmanager
    def checking(self) -> Iterator[None]:
        """Around the work of a check, whose errors are noted, and whose failure goes through the step before blame."""
        with self.noting_errors():
            try:
                yield
            except CheckFailed:
                self._before_blame()
                raise

    def keep(self, result: R, asserted: bool) -> R:
        with self.noting_errors():
            if may_blame(result):
                self._before_blame()
                self._sound_outcomes = len(self.story.outcomes) + 1
            result.asserted &= asserted
            result.warnings += self._take_warnings()
            self._keep_builds(result)
            if result.case and case_to_reduce([*self.results, result]) == result.case:
                command = ["qnnval", "reduce", str(self.session.run_folder), "-o", "reduced", "--test", self.test]
                command += self.session.settings.command_options
                result.details.append(f"next, for a small case that can be sent to the vendor: {shlex.join(command)}")
            kept = account.take_result(self.story, as_recorded(result)).result
        self.announce(kept)
        if kept.is_refusal:
            result.verdict = kept.verdict
            result.is_refusal = True
            result.summary = kept.summary
        return result

    def announce(self, result: Result) -> None:
        """Call `on_failure` if a result that the story has just taken stands against a binary."""
        if any(judgement.verdict is Verdict.FAIL for judgement in result.judgements):
            self.on_failure()

    def _keep_builds(self, result: Result) -> None:
        if isinstance(result, Run):
            return
        try:
            kept_builds.keep(self.session.run_folder.parent, self.session.settings.cache.root, result)
        except QnnvalError as error:
            result.warnings.append(f"The build was not kept, so qnnval export will need the cache. {error}")

    def record_each(self, checks: Iterable[Callable[[], R]], asserted: bool = True) -> R:
        """Make a check for each graph. Gives the last result or, if any is no pass, the first of the gravest."""
        return self._record_each(checks, asserted)[0]

    def _record_each(self, checks: Iterable[Callable[[], R]], asserted: bool) -> tuple[R, Outcome]:
        made = []
        for check in checks:
            made.append((self.record(check, asserted), self.story.outcomes[-1]))
        verdict = worst(result.verdict for result, _ in made)
        if verdict is Verdict.PASS:
            return made[-1]
        gravest = [each for each in made if each[0].verdict is verdict]
        return min(gravest, key=lambda each: each[0].failing_step or 0)

    def judge(self, checks: Iterable[Callable[[], R]]) -> R:
        """`record_each`, which raises for a failure."""
        __tracebackhide__ = True
        result, outcome = self._record_each(checks, asserted=True)
        if is_failure(result.verdict):
            error = CheckFailed(str(result), result.verdict)
            self._noted[error] = outcome
            raise error
        return result

    def record_aside(self, check: Callable[[], Result]) -> bool:
        """Make a check that the test did not ask for, and say whether it gave a result.

        It fails the test only at its end, after the test's own.
        """
        earlier = set(self.story.outcomes)
        has_result = False
        with suppress(QnnvalError):
            self.record(check)
            has_result = True
        for outcome in set(self.story.outcomes) - earlier:
            outcome.is_aside = True
            outcome.is_binding = True
        return has_result

    def _device_facts(self) -> DeviceFacts:
        if self.handle is None:
            chip = next((member.chip for member in self.group.members), None)
            return DeviceFacts(
                name=self.group.name, soc=chip.name if chip else None, soc_model=chip.model if chip else None
            )
        device, facts = self.handle.config, self.handle.system
        return DeviceFacts(
            name=self.group.name,
            member=device.name,
            soc=device.chip.name,
            soc_model=device.chip.model,
            transport=device.transport,
            emulated=facts.emulated,
            os=facts.os,
            os_build=facts.build,
            identity=facts.identity,
        )

    def entry(self, verdict: Verdict | None = None) -> Entry:
        """The entry as it stands, by default with the verdict of its results."""
        verdict = verdict or account.verdict_of_results(self.results)
        entry = account.entry_of(self.story, self.test, self._device_facts(), verdict)
        entry.events = valid_text(self._events)
        return entry

    def close(self) -> None:
        self._is_closed = True
        if self.handle:
            self.handle.release()
        self._events += self.session.take_events()
