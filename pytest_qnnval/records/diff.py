"""What changed between two records. It needs no device and no SDK, and serves pytest and `qnnval diff` alike."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

from ..errors import UsageError, Verdict, is_failure, worst
from ..wording import counted, some
from .changes import ResultDiffer
from .lookup import Stored
from .record import DeviceFacts, Entry, Record
from .results import Change, Problem, Result, Upgrade, Waiver
from .waivers import idle_waivers


class _ResultKey(NamedTuple):
    """What pairs a result with one of the same test in another record."""

    kind: str
    subject: str
    number: int
    """From 1, among the test's results of this kind and subject."""


class _FunctionKey(NamedTuple):
    """A test's id without its file, and its device."""

    function: str
    device: str


def _function_key(entry: Entry) -> _FunctionKey:
    return _FunctionKey(entry.test.partition("::")[2], entry.device.name)


def _devices(record: Record) -> list[DeviceFacts]:
    return list(dict.fromkeys(entry.device for entry in record.tests))


def _unlike_devices(old: DeviceFacts, new: DeviceFacts) -> str | None:
    if None not in (old.emulated, new.emulated) and old.emulated != new.emulated:
        return "one is emulated and the other from hardware"
    if old.soc_model != new.soc_model:
        return f"one is from {old.soc} and the other from {new.soc}"
    return None


def _keyed(entry: Entry) -> dict[_ResultKey, Result]:
    """Those results of a test that have a diff."""
    seen: Counter[tuple[str, str]] = Counter()
    keyed = {}
    for result in entry.results:
        if not result.has_no_diff_because:
            kind, subject = result.kind, result.subject
            seen[kind, subject] += 1
            keyed[_ResultKey(kind, subject, seen[kind, subject])] = result
    return keyed


def _showed_something(entry: Entry) -> bool:
    return entry.own_verdict is Verdict.PASS or bool(_keyed(entry))


def _is_same_file(first: str, second: str) -> bool:
    """Whether two test ids can be one file's, seen from two root folders."""
    files = [first.partition("::")[0], second.partition("::")[0]]
    shorter, longer = sorted(files, key=len)
    return not shorter or longer.endswith(f"/{shorter}")


def _warning(text: str, only_after: Sequence[str] = ()) -> Change:
    return Change(verdict=Verdict.NOT_JUDGED, summary=text, asserted=False, only_after=list(only_after))


def _losses(old: Entry, new: Entry, is_final: bool) -> Iterator[Change]:
    """The checks that a test no longer makes or, if it makes them all, that it no longer passes."""
    made = _keyed(new)
    missing = [result for key, result in _keyed(old).items() if key not in made and not isinstance(result, Upgrade)]
    # What the lab or bad usage cut short is not held against the model.
    verdict = new.own_verdict if is_failure(new.own_verdict) else Verdict.FAIL
    problems = [check for check in new.checks if isinstance(check, Problem)]
    cause = f": {problems[0].summary}" if problems else ""
    if is_final or new.own_verdict is not Verdict.PASS:
        for result in missing:
            yield Change(verdict=verdict, summary=f"{result.title} is no longer checked{cause}", binary=result.binary)
    if old.own_verdict is Verdict.PASS and new.own_verdict is not Verdict.PASS and not missing:
        now = new.own_verdict.label.lower() if new.ending == "ran" else new.ending
        yield Change(verdict=verdict, summary=f"the test passed before, and is now marked {now}")


class Differ:
    """Holds the entries of a new run to those of an old record."""

    def __init__(self, old: Stored, new: Stored, waivers: Sequence[Waiver]) -> None:
        self._old, self._new, self._waivers = old, new, waivers
        self._before = {entry.key: entry for entry in old.record.tests}
        if not self._before:
            raise UsageError(f"{old.path} holds no tests, so there is nothing to compare with.")
        # Where nothing marks a project's root, and in earlier records, ids begin wherever pytest was started.
        self._by_function: dict[_FunctionKey, list[Entry]] = {}
        for entry in old.record.tests:
            self._by_function.setdefault(_function_key(entry), []).append(entry)

    def _counterpart(self, new: Entry) -> Entry | None:
        """The old entry of the same test and device, even if its id begins at another root folder."""
        if new.key in self._before:
            return self._before[new.key]
        alike = self._by_function.get(_function_key(new), ())
        moved = [old for old in alike if _is_same_file(old.test, new.test)]
        return moved[0] if len(moved) == 1 else None

    def refusal(self, new: Record) -> str | None:
        """Why no test of the two runs can be compared, if that is down to their devices."""
        pairs = product(_devices(self._old.record), _devices(new))
        reasons = [_unlike_devices(before, after) for before, after in pairs]
        if reasons and all(reasons):
            return f"{self._old.path} is from an unlike set-up: {reasons[0]}."
        return None

    def apply(self, new: Entry, is_final: bool = True) -> list[Change]:
        """Put the changes into an entry, in place of any earlier ones, and let them weigh on its verdict.

        Until `is_final`, a passing test may still make checks, in the teardown of a fixture.
        """
        new.verdict_before_diff = new.own_verdict
        changes = list(self._changes(new, is_final))
        own_checks = [check for check in new.checks if not isinstance(check, Change)]
        new.checks = [*own_checks, *changes]
        failures = [change.verdict for change in changes if is_failure(change.verdict)]
        new.verdict = worst([new.own_verdict, *failures])
        return changes

    def _changes(self, new: Entry, is_final: bool) -> Iterator[Change]:
        old = self._counterpart(new)
        if old is None or new.ending == "not reached":
            return
        reason = _unlike_devices(old.device, new.device)
        if reason:
            yield Change.refused(reason)
            return
        yield from self._changes_of_results(old, new)
        yield from _losses(old, new, is_final)

    def _changes_of_results(self, old: Entry, new: Entry) -> Iterator[Change]:
        before = _keyed(old)
        differ = ResultDiffer(self._old, self._new, self._waivers, is_emulated=bool(new.device.emulated))
        for key, result in _keyed(new).items():
            if key in before:
                change = differ.compare(before[key], result)
            elif isinstance(result, Upgrade):
                continue
            else:
                change = _warning("not comparable: the old record has no such result")
                change.warnings.append(f"The {result.title} is not in the old record, so it was not compared.")
            change.summary = f"{result.title}: {change.summary}"
            change.binary, change.setup = result.binary, result.setup
            yield change

    def conclude(self, new: Record) -> None:
        """Put the findings about the run as a whole into its record, in place of those of any earlier diff."""
        new.against = str(self._old.path)
        new.findings = [finding for finding in new.findings if not isinstance(finding, Change)]
        reason = self.refusal(new)
        if reason:
            new.findings.append(Change(verdict=Verdict.ERROR, summary=reason))
        else:
            new.findings += [*self._findings(new), *idle_waivers(self._waivers, new)]

    def _findings(self, new: Record) -> Iterator[Change]:
        pairs = [(self._counterpart(entry), entry) for entry in new.tests]
        met = {old.key for old, _ in pairs if old}
        gone = [old.test for key, old in self._before.items() if key not in met and _showed_something(old)]
        if gone:
            summary = f"{counted(len(gone), 'test')} of the old record vanished: {some(gone)}"
            verdict = Verdict.FAIL if new.complete else Verdict.INCONCLUSIVE
            yield Change(verdict=verdict, summary=summary, vanished=gone)
        if not self._old.record.complete:
            yield _warning("the run of the old record did not finish, so it cannot answer for the tests that it missed")
        fresh = [entry.test for old, entry in pairs if old is None]
        if fresh:
            summary = f"not comparable: the old record lacks {counted(len(fresh), 'test')} of this run: {some(fresh)}"
            yield _warning(summary, only_after=fresh)
        has_compared_any = any(_keyed(old).keys() & _keyed(entry).keys() for old, entry in pairs if old)
        has_failed_any = any(is_failure(entry.verdict) for entry in new.tests)
        if new.complete and not (has_compared_any or gone or has_failed_any):
            summary = f"no test had a result that could be compared with {self._old.path}"
            yield Change(verdict=Verdict.ERROR, summary=summary)
