"""One test's run on one device: holding it, and keeping the results.

A check comes in through `record`, which makes it and keeps its result, or through `judge`, which also raises a failure.
Before a failure counts, the files on the device are verified to be whole, which means as they were sent.
"""

import shlex
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import NamedTuple, TypeVar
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


class _ExecutorKey(NamedTuple):
    """What makes two requests for an executor the same."""

    device: str
    runner: Runner | None
    sdk: Sdk | None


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
        """Prepare the run of the test named `test` on one device of `group`, without contacting it yet.

        `folders` are where relative paths are looked up. `waiting` is entered around each wait for a device: it stops
        the test's clock, and gives the test's time limit in seconds.
        """
        self._waiting = waiting
        self.session = session
        self.group = group
        self.test = test
        self.folders = folders
        self.evidence = session.run_folder / file_name(test.replace("::", "-").replace("/", "-"))
        """This test's own folder, for tensors and logs."""
        self.story = Story(gate.is_on(session.settings))
        self.on_failure: Callable[[], None] = lambda: None
        """Called as soon as something stands against a binary, since the test may never reach its end."""
        self.handle: DeviceHandle | None = None
        self._context: Context | None = None
        self._refusal: QnnvalError | None = None
        """Why the test did not get its device."""
        self._executors: dict[_ExecutorKey, Executor] = {}
        self._events: list[str] = []
        self._noted: WeakKeyDictionary[QnnvalError, Outcome] = WeakKeyDictionary()
        """The errors that the story already has, each with its outcome there."""
        self._is_closed = False
        self._sound_outcomes = 0
        """How many of the test's outcomes are known to rest on whole files."""

    @property
    def results(self) -> list[Result]:
        return self.story.results

    @property
    def context(self) -> Context:
        """The context that checks are given. The device is taken on first use, and a failure to get it is final."""
        if self._context is None and self._refusal is None:
            try:
                self.handle = self._hold(self.group)
                self.session.admit(self.group, self.handle)
                self._context = self._context_on(self.handle)
            except QnnvalError as error:
                self._refusal = error
                outcome = self.note_error(error)
                outcome.is_binding = True  # the test fails even if it catches the error
        if self._context is None:
            assert self._refusal
            raise self._refusal
        return self._context

    def _hold(self, group: DeviceGroup) -> DeviceHandle:
        with self._waiting() as test_limit:
            return self.session.hold(group, self.test, test_limit)

    def _context_on(self, handle: DeviceHandle) -> Context:
        """A context whose executors run on a device that is held."""
        pulled = scratch_of(self.session.run_folder) / "pulled"

        def executor_of(backend: Backend, sdk: Sdk | None) -> Executor:
            key = _ExecutorKey(handle.config.name, backend.runner, sdk)
            if key not in self._executors:
                self._executors[key] = handle.executor(backend.runner, sdk, pulled, self.evidence)
            return self._executors[key]

        return self._context_for(handle.config, handle.system.emulated, executor_of)

    def _context_for(
        self, device: DeviceConfig, is_emulated: bool, executor_of: Callable[[Backend, Sdk | None], Executor]
    ) -> Context:
        session = self.session
        folders = Folders(
            results=session.run_folder.parent, scratch=scratch_of(session.run_folder), evidence=self.evidence
        )
        site = BuildSite(session.settings, device, self.folders, session.progress, supply=session.supply)
        return Context(
            site=site,
            is_emulated=is_emulated,
            folders=folders,
            executor_of=executor_of,
            on_other_device=self._on_other_device,
            keep_golden=session.keep_golden,
        )

    @contextmanager
    def _on_other_device(self, name: str) -> Iterator[Context]:
        """Hold another device for the block. The test lets go of its own meanwhile, so that two cannot deadlock."""
        assert self.handle
        with self.handle.set_aside():
            other = self._hold(DeviceGroup(name, (self.session.settings.device(name),)))
            try:
                other.require_configured_soc()
                yield self._context_on(other)
            finally:
                other.release()

    def _take_warnings(self) -> list[str]:
        """The executors' warnings since the last call, each only once."""
        warnings: list[str] = []
        for executor in self._executors.values():
            warnings += executor.warnings
            executor.warnings.clear()
        return list(dict.fromkeys(warnings))

    @contextmanager
    def noting_errors(self) -> Iterator[None]:
        """Add the block's error to the test's story, and raise it on. An `OSError` counts as a fault of the lab."""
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

    def _require_whole_files(self) -> None:
        """Raise if a file on the device is not as it was sent. No failure counts against a build before this step."""
        if self.handle and not self._is_closed:
            device = self.handle.config.name
            require_whole_files(executor for key, executor in self._executors.items() if key.device == device)

    def is_lab_sound(self) -> bool:
        """Whether the files on the device are whole. If not, the results that rest on them are dropped.

        This is asked before a failure that no check has made: the test's own assertion, or a change since a record.
        """
        try:
            with self.noting_errors():
                self._require_whole_files()
        except QnnvalError:
            account.void_results(self.story, since=self._sound_outcomes)
            return False
        self._sound_outcomes = len(self.story.outcomes)
        return True

    def note_error(self, error: QnnvalError) -> Outcome:
        """Add an error to the test's story, only once however often it is raised, and return its outcome."""
        if error not in self._noted:
            self._noted[error] = account.take_result(self.story, problem_of(error))
            self.announce(self._noted[error].result)
        return self._noted[error]

    def record(self, check: Callable[[], R], asserted: bool = True) -> R:
        """Make a check, and keep and return its result. A failed result is not raised."""
        with self.checking():
            result = check()
        return self.keep(result, asserted)

    @contextmanager
    def checking(self) -> Iterator[None]:
        """Wrap the work of a check: note its errors, and verify the device's files before it blames a build."""
        with self.noting_errors():
            try:
                yield
            except CheckFailed:
                self._require_whole_files()
                raise

    def keep(self, result: R, asserted: bool) -> R:
        """Add a result to the test's story, and return it. One that is not `asserted` is only for the test to read.

        The story gets a copy, so that nothing that the test does to the result changes the record.
        """
        with self.noting_errors():
            if may_blame(result):
                self._require_whole_files()
                self._sound_outcomes = len(self.story.outcomes) + 1  # with the one that is about to be added
            if not asserted:
                result.asserted = False
            result.warnings += self._take_warnings()
            self._keep_builds(result)
            self._suggest_reducing(result)
            kept = account.take_result(self.story, as_recorded(result)).result
        self.announce(kept)
        if kept.is_refusal:  # the gate has failed the copy, and the test has to see that
            result.verdict = kept.verdict
            result.is_refusal = True
            result.summary = kept.summary
        return result

    def _suggest_reducing(self, result: Result) -> None:
        """Add the `qnnval reduce` command to a result, if that is the failure which the command would take."""
        if result.case and case_to_reduce([*self.results, result]) == result.case:
            command = ["qnnval", "reduce", str(self.session.run_folder), "-o", "reduced", "--test", self.test]
            command += self.session.settings.command_options
            result.details.append(f"next, for a small case that can be sent to the vendor: {shlex.join(command)}")

    def announce(self, result: Result) -> None:
        """Call `on_failure` if a result that the story has just taken stands against a binary."""
        if any(judgement.verdict is Verdict.FAIL for judgement in result.judgements):
            self.on_failure()

    def _keep_builds(self, result: Result) -> None:
        """Put a result's builds into the results folder, where `qnnval export` looks for them."""
        if isinstance(result, Run):
            return
        try:
            kept_builds.keep(self.session.run_folder.parent, self.session.settings.cache.root, result)
        except QnnvalError as error:
            result.warnings.append(f"The build was not kept, so qnnval export will need the cache. {error}")

    def record_each(self, checks: Iterable[Callable[[], R]], asserted: bool = True) -> R:
        """Make one check for each graph. Returns the last result if all pass, and otherwise the gravest."""
        result, _ = self._record_each(checks, asserted)
        return result

    def _record_each(self, checks: Iterable[Callable[[], R]], asserted: bool) -> tuple[R, Outcome]:
        """The result that stands for several checks, and its outcome. Of equally grave ones, the earliest step wins."""
        results: dict[Outcome, R] = {}
        for check in checks:
            result = self.record(check, asserted)
            results[self.story.outcomes[-1]] = result
        verdict = worst(result.verdict for result in results.values())
        gravest = [outcome for outcome, result in results.items() if result.verdict is verdict]
        if verdict is Verdict.PASS:
            chosen = gravest[-1]
        else:
            chosen = min(gravest, key=lambda outcome: results[outcome].failing_step or 0)
        return results[chosen], chosen

    def judge(self, checks: Iterable[Callable[[], R]]) -> R:
        """Make checks as `record_each` does, and raise `CheckFailed` if the result is a failure."""
        __tracebackhide__ = True
        result, outcome = self._record_each(checks, asserted=True)
        if is_failure(result.verdict):
            error = CheckFailed(str(result), result.verdict)
            self._noted[error] = outcome  # the story has the result, and must not get the error as a second one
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
        """What the record says of the device. Until one is held, that is only what the configuration says."""
        if self.handle is None:
            if not self.group.members:
                return DeviceFacts(name=self.group.name, soc=None, soc_model=None)
            chip = self.group.members[0].chip
            return DeviceFacts(name=self.group.name, soc=chip.name, soc_model=chip.model)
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
        """The test's entry for the record as it stands, by default with the verdict of its results."""
        verdict = verdict or account.verdict_of_results(self.results)
        entry = account.entry_of(self.story, self.test, self._device_facts(), verdict)
        entry.events = valid_text(self._events)
        return entry

    def close(self) -> None:
        """Release the device, and collect its events, such as retries, for the entry."""
        self._is_closed = True
        if self.handle:
            self.handle.release()
        self._events += self.session.take_events()
