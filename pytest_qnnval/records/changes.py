"""What changed between one result and the same result in an earlier record."""

from collections.abc import Sequence

import numpy as np

from ..accuracy.difference import Difference, measure_difference
from ..artifacts.loops import LoopTrace
from ..errors import Verdict, is_failure, worst
from ..wording import counted, some
from .drift import judge_drift, why_unrepeatable
from .kinds.footprint import size_change
from .lookup import Stored
from .results import (
    BinaryFacts,
    Change,
    Divergence,
    Footprint,
    Hashed,
    Metric,
    Pair,
    Result,
    Setup,
    Waiver,
)
from .sdk_change import RunFacts, sdk_change
from .waivers import waive

_PAIRS: tuple[Pair, ...] = ("layers", "outputs")
_BUILD_FACTS = {
    "p": "P",
    "o": "O",
    "vtcm_mb": "VTCM MB",
    "hvx_threads": "HVX threads",
    "share_weights": "share_weights",
    "soc_model": "soc_model",
    "graph": "graph",
    "sdk_build": "SDK",
    "compiler": "compiler",
}


def _or_unknown(fact: object) -> object:
    return "unknown" if fact is None else fact


def _other_binary(old: BinaryFacts | None, new: BinaryFacts | None) -> str | None:
    """What sets two binaries apart, if they are not the same."""
    if old is None or new is None or (old.sha256, old.graph) == (new.sha256, new.graph):
        return None
    differences = []
    for name, label in _BUILD_FACTS.items():
        was, now = getattr(old, name), getattr(new, name)
        if was != now:
            differences.append(f"{label}={_or_unknown(was)} before, {label}={_or_unknown(now)} now")
    if old.model_sha256 and new.model_sha256 and old.model_sha256 != new.model_sha256:
        differences.append("another model file")
    return "; ".join(differences) or f"{old.sha256[:12]} before, {new.sha256[:12]} now"


def _note_other_binary(change: Change, old: Result, new: Result) -> None:
    """Say so if the binary or the baseline is another, since "unchanged" must never be read without that."""
    binary = _other_binary(old.binary, new.binary)
    baseline = _other_binary(getattr(old, "baseline", None), getattr(new, "baseline", None))
    if binary and is_failure(change.verdict):  # a failure shows its details anyway
        change.details.append(f"the binary is another: {binary}")
    elif binary:
        change.summary += f"; the binary is another: {binary}"
    elif baseline:
        change.warnings.append(f"The baseline is not that of the old record: {baseline}.")


def _note_lost_pass(change: Change, old: Result, new: Result) -> None:
    """Say that a check no longer passes. That fails the change, unless neither run asserted the check."""
    if old.asserted or new.asserted:
        failure = new.verdict if is_failure(new.verdict) else Verdict.FAIL
        change.verdict = worst([change.verdict, failure])
    change.details.append(f"it passed before, and now: {new.verdict.label.lower()}: {new.summary}")
    change.summary = f"no longer passes; {change.summary}"


def _has_other_inputs(old: Result, new: Result) -> bool:
    return bool(old.setup and new.setup and old.setup.inputs_digest != new.setup.inputs_digest)


def _run_facts(result: Result) -> RunFacts:
    binary = result.binary or BinaryFacts(model="", sha256="", graph="")
    return RunFacts(binary, result.setup.runtime_build if result.setup else None)


def _first_other_input(old: Result, new: Result) -> int | None:
    """For two runs of a loop, the first step in which they cannot be compared."""
    if old.setup and old.setup.loop and new.setup and new.setup.loop and _has_other_inputs(old, new):
        return old.setup.loop.first_other_input(new.setup.loop)
    return None


def _steps_before_parting(old: Hashed, new: Hashed, name: str) -> int | None:
    """How many steps of a loop computed a tensor before the inputs parted. None if they never did."""
    parting = _first_other_input(old, new)
    if parting is None:
        return None
    assert new.setup
    assert new.setup.loop
    graphs = [step.graph for step in new.setup.loop.steps]
    if len(set(graphs)) == 1:  # a baseline from elsewhere may have another name for it
        return parting
    return graphs[:parting].count(new.graph_of(name))


def _on_equal_inputs(old: Hashed, new: Hashed, pair: Pair, name: str) -> list[tuple[str, str]]:
    """A tensor's golden files on both sides, for each input that both had."""
    files = list(zip(old.golden[pair][name].sha256, new.golden[pair][name].sha256, strict=False))
    return files[: _steps_before_parting(old, new, name)]


def _differs_while_alike(old: Hashed, new: Hashed, pair: Pair, name: str) -> bool:
    """Whether a tensor whose hashes differ does so on inputs that both sides had.

    It is false only if golden tensors show that the difference lies in a loop's later steps, whose inputs differ.
    """
    has_golden = all(name in side.golden.get(pair, {}) for side in (old, new))
    if _first_other_input(old, new) is None or not has_golden:
        return True
    return any(before != after for before, after in _on_equal_inputs(old, new, pair, name))


class ResultDiffer:
    """Compares results of two records, whose golden tensors tell the size of a change."""

    def __init__(self, old: Stored, new: Stored, waivers: Sequence[Waiver], is_emulated: bool) -> None:
        self._old, self._new, self._waivers = old, new, waivers
        self.is_emulated = is_emulated
        self._has_changed_outputs = False

    def _on_other_inputs(self, setup: Setup) -> Change:
        """The change for two results with other inputs, which an earlier result's changed outputs may explain."""
        if not self._has_changed_outputs:
            return Change.refused("they were run on other inputs")
        cause = "and an earlier run's outputs have changed"
        advice = "Write the loop as a Loop, so that its result is compared"
        if not setup.is_fed_back:
            return Change.refused(f"they were run on other inputs, {cause}. If those are fed back: {advice}")
        return Change.not_comparable(f"its inputs are fed back from earlier outputs, {cause}. {advice}")

    def _diff(self, old: Result, new: Result) -> Change:
        if not (old.setup and new.setup):
            return new.diff(old, self)
        before, after = old.setup.loop, new.setup.loop
        if before and after and not (before.by_reference or after.by_reference):
            return self._diff_free_runs(old, new, before, after)
        is_alike = not _has_other_inputs(old, new) or old.setup.as_plain == new.setup.as_plain
        # A metric is about the task, which is the same although changed outputs have changed the later inputs.
        is_same_task = isinstance(new, Metric) and new.setup.is_fed_back and self._has_changed_outputs
        if is_alike or is_same_task:
            return new.diff(old, self)
        return self._on_other_inputs(new.setup)

    def _diff_free_runs(self, old: Result, new: Result, before: LoopTrace, after: LoopTrace) -> Change:
        """The diff of two results of a loop that each side fed from its own outputs."""
        unrepeatable = why_unrepeatable(before, after)
        if unrepeatable and not self._has_changed_outputs:  # or else the loop may rest on those
            return Change.refused(f"the loop is not the same: {unrepeatable}")
        change = new.diff(old, self)
        if new.binary:
            sdks = sdk_change(_run_facts(old), _run_facts(new))
            judge_drift(change, before, after, self._waivers, new.binary.model, sdks)
        return change

    def compare(self, old: Result, new: Result) -> Change:
        """What has changed between two results. They have to be given in the order in which their test made them."""
        change = self._diff(old, new)
        if old.binary and new.binary and not isinstance(new, Footprint):
            sizes = size_change(old.binary.sizes, new.binary.sizes)
            if sizes:
                change.details.append(sizes)
        if any(divergence.pair == "outputs" for divergence in change.divergences):
            self._has_changed_outputs = True
        if old.verdict is Verdict.PASS and new.verdict is not Verdict.PASS and change.verdict is not Verdict.ERROR:
            _note_lost_pass(change, old, new)
        _note_other_binary(change, old, new)
        # What there is nothing to say about, such as two estimates, is shown and does not weigh on the test.
        change.asserted = change.verdict is not Verdict.NOT_JUDGED
        return change

    def tensors(self, old: Hashed, new: Hashed) -> Change:
        """The tensors that changed, with their sizes if both runs kept them, and with waivers applied."""
        if not _has_other_inputs(old, new) or _first_other_input(old, new) is not None:
            return self._tensors(old, new)
        change = self._tensors(old.on_plain_inputs, new.on_plain_inputs)
        change.summary += ", on plain random data"
        change.warnings.append(
            'The two records differ in what "random" gave, so they were compared on the plain random data that both '
            "ran. That does not span the inputs' ranges, and can miss a change."
        )
        return change

    def _tensors(self, old: Hashed, new: Hashed) -> Change:
        obstacle = _obstacle_to_comparing(old, new)
        if obstacle is not None:
            return obstacle
        change = Change(verdict=Verdict.PASS, summary="")
        compared = 0
        for pair in _PAIRS:
            compared += _compare_hashes(change, old, new, pair)
        parting = _first_other_input(old, new)
        if parting is not None and not compared:
            return self._without_equal_steps(parting)
        advice = self._waive(change, old, new)
        _judge_and_describe(change, compared)
        if parting is not None:
            change.summary = f"before step {parting}, {change.summary}"
            change.warnings.append(
                f"From step {parting} on, the loop's inputs came from earlier outputs that have changed, so those "
                "steps' tensors were not compared. --qnn-upgrade-from gives both sides the same inputs in every step."
            )
        change.details += advice
        return change

    def _without_equal_steps(self, parting: int) -> Change:
        """The change for a result whose steps all come after the point at which a loop's inputs part."""
        reason = f"the loop's inputs part at step {parting}, before any step that this check ran"
        if self._has_changed_outputs:  # the diff of an earlier result has judged the cause
            return Change.not_comparable(reason)
        advice = "Check the graph of the steps before it earlier in this test, or use --qnn-upgrade-from"
        return Change.refused(f"{reason}, because outputs that it left out have changed. {advice}")

    def _waive(self, change: Change, old: Hashed, new: Hashed) -> list[str]:
        """Measure the divergences and apply the waivers. Gives lines with the waiver that would accept the rest."""
        assert new.binary
        measured = {(each.pair, each.layer): self._measure(old, new, each) for each in change.divergences}

        def differences_of(divergence: Divergence) -> list[Difference]:
            return measured[divergence.pair, divergence.layer]

        sdks = sdk_change(_run_facts(old), _run_facts(new))
        return waive(change, self._waivers, new.binary.model, sdks, change.divergences, differences_of)

    def _measure(self, old: Hashed, new: Hashed, divergence: Divergence) -> list[Difference]:
        """A tensor's difference for each input that it differs on, of which the largest goes into `divergence`.

        It is empty unless both runs kept their golden tensors.
        """
        pair, name = divergence.pair, divergence.layer
        before, after = old.golden.get(pair, {}).get(name), new.golden.get(pair, {}).get(name)
        if not (before and after):
            return []
        disagreement = before.spec.disagreement(after.spec)
        if disagreement:
            divergence.problem = f"has {disagreement}"
            return []
        files = []
        for old_digest, new_digest in _on_equal_inputs(old, new, pair, name):
            if old_digest == new_digest:
                continue
            old_file, new_file = self._old.golden_file(old_digest), self._new.golden_file(new_digest)
            if not (old_file and new_file):
                return []
            files.append((old_file, new_file))
        found = []
        for old_file, new_file in files:
            difference = measure_difference(after.spec, np.memmap(old_file, mode="r"), np.memmap(new_file, mode="r"))
            if difference:
                found.append(difference)
        divergence.difference = max(found, key=lambda each: each.fp16_steps or each.largest, default=None)
        divergence.inputs_affected = len(found)
        return found


def _obstacle_to_comparing(old: Hashed, new: Hashed) -> Change | None:
    """The change to report if two results' hashes cannot be compared."""
    if not old.hashes:
        return Change.not_comparable("the old record has no hashes of its tensors", is_loss=bool(new.hashes))
    if old.hash_algorithm != new.hash_algorithm and new.hashes:
        return Change.refused(f"the device hashed with {old.hash_algorithm} before, and with {new.hash_algorithm} now")
    for pair in _PAIRS:
        before, after = old.hashes.get(pair, {}), new.hashes.get(pair, {})
        # Layers may come and go as long as some remain. The final outputs have to be the very same.
        is_comparable = before.keys() & after.keys() if pair == "layers" else before.keys() == after.keys()
        if before and not is_comparable:
            lost = some(name for name in before if name not in after) or "they are different ones"
            return Change(verdict=Verdict.FAIL, summary=f"its {pair} can no longer be compared: {lost}")
    return None


def _compare_hashes(change: Change, old: Hashed, new: Hashed, pair: Pair) -> int:
    """Add to a change the tensors that differ or that one side lacks. Gives the number that were compared."""
    before, after = old.hashes.get(pair, {}), new.hashes.get(pair, {})
    change.only_before += [name for name in before if name not in after]
    change.only_after += [name for name in after if name not in before]
    compared = 0
    for position, name in enumerate(after, 1):
        if name not in before or _steps_before_parting(old, new, name) == 0:
            continue
        compared += 1
        if before[name] != after[name] and _differs_while_alike(old, new, pair, name):
            change.divergences.append(Divergence(layer=name, pair=pair, position=position))
    return compared


def _judge_and_describe(change: Change, compared: int) -> None:
    """Fail a change that has a divergence without a waiver, and put it in words."""
    divergences = change.divergences
    unwaived = [divergence for divergence in divergences if not divergence.waiver]
    change.summary = f"unchanged in {counted(compared, 'tensor')}"
    if divergences:
        change.summary = f"{len(divergences):,} of {compared:,} tensors changed, first {divergences[0].layer!r}"
        waived = len(divergences) - len(unwaived)
        if waived:
            change.summary += f"; {waived:,} waived"
        names = dict.fromkeys(divergence.layer for divergence in divergences)
        change.details.append(f"changed: {some(names, 10)}")
    if unwaived:
        change.verdict = Verdict.FAIL
        change.details.append(_size_line(unwaived[0]))
    if change.only_before:
        change.details.append(f"only in the old record: {some(change.only_before, 10)}")
    if change.only_after:
        change.details.append(f"only in the new record: {some(change.only_after, 10)}")


def _size_line(divergence: Divergence) -> str:
    found = divergence.difference
    if found:
        return f"{divergence.layer!r}: {found.count:,} of {found.size:,} elements, by at most {found.extent}"
    if divergence.problem:
        return f"{divergence.layer!r} {divergence.problem}"
    return "the size of the change, which a waiver needs, is known only if both runs kept golden tensors"
