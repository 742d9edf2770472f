"""What changed between two records. It needs no device and no SDK."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..accuracy.difference import Difference, measure_difference
from ..errors import UsageError, Verdict, counted, some, worst
from ..latency.bounds import bounds
from . import golden
from .record import DeviceFacts, Entry, Record, find_record, read_record
from .results import AnyResult, Change, Comparison, Divergence, Latency, Problem, Sweep, Waiver
from .waivers import apply_waivers

SLOWDOWN_MARGIN = 0.10
"""Wider than that of the relative check, because two records are not measured in turns."""
_USABLE = ("bit-accurate", "same as baseline")


@dataclass(frozen=True)
class Stored:
    record: Record
    path: Path

    @classmethod
    def at(cls, path: Path, ignoring: Path | None = None) -> "Stored":
        found = find_record(path, ignoring).absolute()
        return cls(read_record(found), found)

    def golden_file(self, digest: str) -> Path | None:
        return golden.find(self.path.parent.parent, digest) or golden.find(self.path.parent, digest)

    @property
    def has_golden(self) -> bool:
        return any(isinstance(check, Comparison) and check.golden for e in self.record.tests for check in e.checks)


def _unlike_devices(old: DeviceFacts, new: DeviceFacts) -> str | None:
    if None not in (old.emulated, new.emulated) and old.emulated != new.emulated:
        return "one is emulated and the other from hardware"
    return f"one is from {old.soc} and the other from {new.soc}" if old.soc_model != new.soc_model else None


def _keyed(entry: Entry) -> dict[tuple[str, str, int], AnyResult]:
    """Checks are paired by kind, model and order. A changed P or SDK is what a diff is for."""
    seen: Counter[tuple[str, str]] = Counter()
    keyed = {}
    for check in entry.checks:
        if check.kind not in ("problem", "change", "upgrade"):
            name = (check.kind, check.binary.model if check.binary else "")
            seen[name] += 1
            keyed[*name, seen[name]] = check
    return keyed


def _was_skipped(old: Entry, new: Entry) -> bool:
    return new.verdict is Verdict.NOT_JUDGED and not _keyed(new) and bool(_keyed(old))


class Differ:
    def __init__(self, old: Stored, new: Stored, waivers: Sequence[Waiver]) -> None:
        self._old, self._new, self._waivers = old, new, waivers
        self._before = {(entry.test, entry.device.name): entry for entry in old.record.tests}
        if not self._before:
            raise UsageError(f"{old.path} holds no tests, so there is nothing to compare with.")

    def _refusal(self) -> str | None:
        devices = [list({entry.device: None for entry in side.record.tests}) for side in (self._old, self._new)]
        reasons = [_unlike_devices(old, new) for old in devices[0] for new in devices[1]]
        return f"{self._old.path} is from an unlike set-up: {reasons[0]}." if reasons and all(reasons) else None

    def overall(self) -> list[AnyResult]:
        """Findings about the run as a whole."""
        if reason := self._refusal():
            return [Problem(verdict=Verdict.ERROR, summary=reason)]
        now = {(entry.test, entry.device.name): entry for entry in self._new.record.tests}
        gone = [old.test for key, old in self._before.items() if key not in now or _was_skipped(old, now[key])]
        summary = f"{counted(len(gone), 'test')} of the old record vanished: {some(gone)}"
        return [Change(verdict=Verdict.FAIL, summary=summary, vanished=gone)] if gone else []

    def changes(self, new: Entry) -> list[Change]:
        if (old := self._before.get((new.test, new.device.name))) is None:
            return []
        if reason := _unlike_devices(old.device, new.device):
            return [_refused(reason)]
        changes = list(self._changes(old, new))
        for change in changes:
            # What there is nothing to say about, such as two estimates, is shown and does not weigh on the test.
            change.asserted = change.verdict is not Verdict.NOT_JUDGED or "no longer" in change.summary
        return changes

    def _changes(self, old: Entry, new: Entry) -> Iterator[Change]:
        after = _keyed(new)
        problems = [
            check for check in new.checks if isinstance(check, Problem) and check.verdict is not Verdict.NOT_JUDGED
        ]
        for key, before in _keyed(old).items():
            name = f"{key[0].replace('_', ' ')} of {key[1] or 'results'}" + (
                f" P={before.binary.p}" if before.binary and before.binary.p else ""
            )
            if (check := after.get(key)) is None:
                cause = f": {problems[0].summary}" if problems else ""
                verdict = (
                    problems[0].verdict if problems and problems[0].verdict is Verdict.INFRASTRUCTURE else Verdict.FAIL
                )
                yield Change(verdict=verdict, summary=f"{name} is no longer checked{cause}", binary=before.binary)
                continue
            change = self._compare(before, check, bool(new.device.emulated))
            if before and not check and change.verdict is not Verdict.ERROR:
                change.verdict = worst([change.verdict, check.verdict if check.asserted else Verdict.PASS])
                change.details.append(f"it passed before, and now: {check.verdict.label.lower()}: {check.summary}")
                change.summary = f"no longer passes; {change.summary}"
            change.summary, change.binary, change.setup = f"{name}: {change.summary}", check.binary, check.setup
            yield change
        if not _keyed(old) and old.verdict is Verdict.PASS and new.verdict is not Verdict.PASS:
            yield Change(
                verdict=new.verdict, summary=f"it passed before, and its verdict is now {new.verdict.label.lower()}"
            )

    def _compare(self, old: AnyResult, new: AnyResult, is_emulated: bool) -> Change:
        if old.setup and new.setup and old.setup.inputs_digest != new.setup.inputs_digest:
            return _refused("they were run on other inputs")
        if isinstance(old, Comparison) and isinstance(new, Comparison):
            return self._layers(old, new)
        if isinstance(old, Latency) and isinstance(new, Latency):
            return _latency(old, new, is_emulated)
        if isinstance(old, Sweep) and isinstance(new, Sweep):
            return self._points(old, new)
        return Change(
            verdict=Verdict.PASS, summary=f"{old.verdict.label.lower()} before, {new.verdict.label.lower()} now"
        )

    def _layers(self, old: Comparison, new: Comparison) -> Change:
        if not old.hashes:
            return Change(verdict=Verdict.NOT_JUDGED, summary="the old record has no hashes for it")
        if old.hash_algorithm != new.hash_algorithm and new.hashes:
            return _refused(f"the device hashed with {old.hash_algorithm} before, and with {new.hash_algorithm} now")
        change = Change(verdict=Verdict.PASS, summary="")
        compared = 0
        for pair in ("layers", "outputs"):
            before, after = old.hashes.get(pair, {}), new.hashes.get(pair, {})
            shared = before.keys() & after.keys()
            compared += len(shared)
            if before and not (shared if pair == "layers" else before.keys() == after.keys()):
                lost = some(name for name in before if name not in after) or "they are different ones"
                return Change(verdict=Verdict.FAIL, summary=f"its {pair} can no longer be compared: {lost}")
            change.only_before += [name for name in before if name not in after]
            change.only_after += [name for name in after if name not in before]
            for position, name in enumerate(after, 1):
                if name in shared and before[name] != after[name]:
                    change.divergences.append(Divergence(layer=name, pair=pair, position=position))
        measured = {(d.pair, d.layer): self._measure(old, new, d) for d in change.divergences}
        assert new.binary
        sdk = new.setup.runtime_build if new.setup and new.setup.runtime_build else new.binary.sdk_build
        change.waivers = apply_waivers(
            self._waivers, new.binary.model, sdk, change.divergences, lambda d: measured[d.pair, d.layer]
        )
        _describe_layers(change, compared)
        return change

    def _measure(self, old: Comparison, new: Comparison, divergence: Divergence) -> list[Difference]:
        """Empty unless both runs kept their golden tensors."""
        before, after = (side.golden.get(divergence.pair, {}).get(divergence.layer) for side in (old, new))
        if not (before and after):
            return []
        if disagreement := before.spec.disagreement(after.spec):
            divergence.problem = f"has {disagreement}"
            return []
        files = [
            (self._old.golden_file(a), self._new.golden_file(b))
            for a, b in zip(before.sha256, after.sha256, strict=True)
            if a != b
        ]
        pairs = [(a, b) for a, b in files if a and b]
        if len(pairs) < len(files):
            return []
        found = list(
            filter(
                None, (measure_difference(after.spec, np.memmap(a, mode="r"), np.memmap(b, mode="r")) for a, b in pairs)
            )
        )
        divergence.difference, divergence.inputs_affected = (
            max(found, key=lambda d: d.largest, default=None),
            len(found),
        )
        return found

    def _points(self, old: Sweep, new: Sweep) -> Change:
        unchanged = Change(verdict=Verdict.PASS, summary="no layers to compare")
        change = self._layers(old.accuracy, new.accuracy) if old.accuracy and new.accuracy else unchanged
        now = {point.p: point.status for point in new.points}
        lost = [
            f"P={x.p} {now.get(x.p, 'is no longer tried')}"
            for x in old.points
            if x.status in _USABLE and now.get(x.p) not in _USABLE
        ]
        if lost and change.verdict is not Verdict.ERROR:
            change.verdict, change.summary = Verdict.FAIL, f"{some(lost, 16)}; {change.summary}"
        if old.best != new.best:
            change.details.append(f"the best point was P={old.best or 0} and is P={new.best or 0}")
        return change


def _refused(reason: str) -> Change:
    return Change(verdict=Verdict.ERROR, summary=f"these records cannot be compared: {reason}")


def _describe_layers(change: Change, compared: int) -> None:
    unwaived = [divergence for divergence in change.divergences if not divergence.waiver]
    change.summary = f"unchanged in {counted(compared, 'tensor')}"
    if change.divergences:
        waived = len(change.divergences) - len(unwaived)
        change.summary = (
            f"{len(change.divergences):,} of {compared:,} tensors changed, first {change.divergences[0].layer!r}"
        )
        change.summary += f"; {waived:,} waived" if waived else ""
        change.details.append(f"changed: {some(dict.fromkeys(d.layer for d in change.divergences), 10)}")
    if unwaived:
        change.verdict, lead = Verdict.FAIL, unwaived[0]
        if found := lead.difference:
            change.details.append(
                f"{lead.layer!r}: {found.count:,} of {found.size:,} elements, "
                f"by at most {counted(found.largest, found.unit)}"
            )
        elif lead.problem:
            change.details.append(f"{lead.layer!r} {lead.problem}")
        else:
            change.details.append(
                "the size of the change, which a waiver needs, is known only if both runs kept golden tensors"
            )
    for side, names in (("old", change.only_before), ("new", change.only_after)):
        if names:
            change.details.append(f"only in the {side} record: {some(names, 10)}")


def _latency(old: Latency, new: Latency, is_emulated: bool) -> Change:
    if reason := old.unlike(new):
        return _refused(reason)
    change = Change(verdict=Verdict.NOT_JUDGED, summary="there is no estimate to compare")
    if not (old.launches and new.launches):
        before, after = (
            side.binary.estimate.cycles if side.binary and side.binary.estimate else None for side in (old, new)
        )
        if before and after:
            change.summary = f"estimated cycles went from {before:,} to {after:,} ({after / before - 1:+.1%})"
        return change
    was, now = (bounds([launch.median_us for launch in side.launches], 0.5) for side in (old, new))
    change.slowdown = now.estimate / was.estimate - 1
    change.summary = (
        f"the median went from {was.estimate / 1e3:.4g} to {now.estimate / 1e3:.4g} ms, {change.slowdown:+.1%}"
    )
    if now.lower and now.upper and was.lower and was.upper:
        change.lower, change.upper = now.lower / was.upper - 1, now.upper / was.lower - 1
        change.summary += f" ({change.lower:+.1%} to {change.upper:+.1%})"
        change.verdict = Verdict.FAIL if change.lower > SLOWDOWN_MARGIN else Verdict.PASS
    if is_emulated:
        change.verdict = Verdict.NOT_JUDGED
        change.summary += "; emulator time from two runs says more about the host than about the model"
    return change
