"""What changed between two records. It needs no device and no SDK, and serves pytest and `qnnval diff` alike."""

from collections import Counter
from collections.abc import Iterator, Sequence

from ..errors import UsageError, Verdict, is_failure, worst
from ..wording import counted, some
from .changes import ResultDiffer
from .lookup import Stored
from .record import DeviceFacts, Entry, Record
from .results import Change, Problem, Result, Upgrade, Waiver
from .waivers import idle_waivers

_Key = tuple[str, str]


def _unlike_devices(old: DeviceFacts, new: DeviceFacts) -> str | None:
    if None not in (old.emulated, new.emulated) and old.emulated != new.emulated:
        return "one is emulated and the other from hardware"
    return f"one is from {old.soc} and the other from {new.soc}" if old.soc_model != new.soc_model else None


def _keyed(entry: Entry) -> dict[tuple[str, str, int], Result]:
    """A test's results by kind, subject and order, which pair them."""
    seen: Counter[tuple[str, str]] = Counter()
    keyed = {}
    for result in entry.results:
        if not result.has_no_diff_because:
            name = (result.kind, result.subject)
            seen[name] += 1
            keyed[*name, seen[name]] = result
    return keyed


def _showed_something(entry: Entry) -> bool:
    return entry.own_verdict is Verdict.PASS or bool(_keyed(entry))


def _is_same_file(first: str, second: str) -> bool:
    """Whether two test ids can be one file's, seen from two root folders."""
    shorter, longer = sorted((each.partition("::")[0] for each in (first, second)), key=len)
    return not shorter or longer.endswith(f"/{shorter}")


def _warning(text: str, **fields: list[str]) -> Change:
    return Change(verdict=Verdict.NOT_JUDGED, summary=text, asserted=False, **fields)  # type: ignore[arg-type]


class Differ:
    """Holds the entries of a new run to those of an old record."""

    def __init__(self, old: Stored, new: Stored, waivers: Sequence[Waiver]) -> None:
        self._old, self._new, self._waivers = old, new, waivers
        self._before = {entry.key: entry for entry in old.record.tests}
        if not self._before:
            raise UsageError(f"{old.path} holds no tests, so there is nothing to compare with.")
        # Where nothing marks a project's root, and in earlier records, ids begin wherever pytest was started.
        self._by_function: dict[_Key, list[Entry]] = {}
        for entry in old.record.tests:
            self._by_function.setdefault((entry.test.partition("::")[2], entry.device.name), []).append(entry)

    def _counterpart(self, new: Entry) -> Entry | None:
        alike = self._by_function.get((new.test.partition("::")[2], new.device.name), ())
        moved = [old for old in alike if _is_same_file(old.test, new.test)]
        return self._before.get(new.key) or (moved[0] if len(moved) == 1 else None)

    def refusal(self, new: Record) -> str | None:
        """Why no test of the two runs can be compared, if that is down to their devices."""
        devices = [list({entry.device: None for entry in side.tests}) for side in (self._old.record, new)]
        reasons = [_unlike_devices(before, after) for before in devices[0] for after in devices[1]]
        return f"{self._old.path} is from an unlike set-up: {reasons[0]}." if reasons and all(reasons) else None

    def apply(self, new: Entry, is_final: bool = True) -> list[Change]:
        """Put the changes into an entry, in place of any earlier ones, and let them weigh on its verdict.

        Until `is_final`, a passing test may still make checks, in the teardown of a fixture.
        """
        new.verdict_before_diff = new.own_verdict
        changes = list(self._changes(new, is_final))
        new.checks = [*(check for check in new.checks if not isinstance(check, Change)), *changes]
        new.verdict = worst([new.own_verdict, *(change.verdict for change in changes if is_failure(change.verdict))])
        return changes

    def _changes(self, new: Entry, is_final: bool) -> Iterator[Change]:
        if (old := self._counterpart(new)) is None or new.ending == "not reached":
            return
        if reason := _unlike_devices(old.device, new.device):
            yield Change.refused(reason)
            return
        before, after = _keyed(old), _keyed(new)
        results = ResultDiffer(self._old, self._new, self._waivers, bool(new.device.emulated))
        missing = [result for key, result in before.items() if key not in after and not isinstance(result, Upgrade)]
        for key, result in after.items():
            if key in before:
                change = results.compare(before[key], result)
            elif isinstance(result, Upgrade):
                continue
            else:
                change = _warning("not comparable: the old record has no such result")
                change.warnings.append(f"The {result.title} is not in the old record, so it was not compared.")
            change.summary = f"{result.title}: {change.summary}"
            change.binary, change.setup = result.binary, result.setup
            yield change
        # What the lab or bad usage cut short is not held against the model.
        verdict = new.own_verdict if is_failure(new.own_verdict) else Verdict.FAIL
        cause = next((f": {check.summary}" for check in new.checks if isinstance(check, Problem)), "")
        if is_final or new.own_verdict is not Verdict.PASS:
            for result in missing:
                summary = f"{result.title} is no longer checked{cause}"
                yield Change(verdict=verdict, summary=summary, binary=result.binary)
        if old.own_verdict is Verdict.PASS and new.own_verdict is not Verdict.PASS and not missing:
            now = new.own_verdict.label.lower() if new.ending == "ran" else new.ending
            yield Change(verdict=verdict, summary=f"the test passed before, and is now marked {now}")

    def conclude(self, new: Record) -> None:
        """Put the findings about the run as a whole into its record, in place of those of any earlier diff."""
        new.against = str(self._old.path)
        new.findings = [finding for finding in new.findings if not isinstance(finding, Change)]
        if reason := self.refusal(new):
            new.findings.append(Change(verdict=Verdict.ERROR, summary=reason))
        else:
            new.findings += [*self._findings(new), *idle_waivers(self._waivers, new)]

    def _findings(self, new: Record) -> Iterator[Change]:
        pairs = [(self._counterpart(entry), entry) for entry in new.tests]
        met = {old.key for old, _ in pairs if old}
        gone = [old.test for key, old in self._before.items() if key not in met and _showed_something(old)]
        if gone:
            summary = f"{counted(len(gone), 'test')} of the old record vanished: {some(gone)}"
            yield Change(verdict=Verdict.FAIL if new.complete else Verdict.INCONCLUSIVE, summary=summary, vanished=gone)
        if not self._old.record.complete:
            yield _warning("the run of the old record did not finish, so it cannot answer for the tests that it missed")
        if fresh := [entry.test for old, entry in pairs if old is None]:
            summary = f"not comparable: the old record lacks {counted(len(fresh), 'test')} of this run: {some(fresh)}"
            yield _warning(summary, only_after=fresh)
        is_paired = any(old and _keyed(old).keys() & _keyed(entry).keys() for old, entry in pairs)
        if new.complete and not (is_paired or gone or any(is_failure(entry.verdict) for entry in new.tests)):
            summary = f"no test had a result that could be compared with {self._old.path}"
            yield Change(verdict=Verdict.ERROR, summary=summary)
