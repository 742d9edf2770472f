"""What changed between one result and the same result in an earlier record."""

from collections.abc import Sequence

import numpy as np

from ..accuracy.difference import Difference, measure_difference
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


def _other_binary(old: BinaryFacts | None, new: BinaryFacts | None) -> str | None:
    """What sets two binaries apart, if they are not the same."""
    if old is None or new is None or (old.sha256, old.graph) == (new.sha256, new.graph):
        return None
    facts = ((label, getattr(old, name), getattr(new, name)) for name, label in _BUILD_FACTS.items())
    differences = [
        f"{label}={'unknown' if was is None else was} before, {label}={'unknown' if now is None else now} now"
        for label, was, now in facts
        if was != now
    ]
    if old.model_sha256 and new.model_sha256 and old.model_sha256 != new.model_sha256:
        differences.append("another model file")
    return "; ".join(differences) or f"{old.sha256[:12]} before, {new.sha256[:12]} now"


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


def _on_equal_inputs(old: Hashed, new: Hashed, pair: Pair, name: str) -> list[tuple[str, str]]:
    """A tensor's golden files on both sides, for each input that both had."""
    files = list(zip(old.golden[pair][name].sha256, new.golden[pair][name].sha256, strict=False))
    parting = _first_other_input(old, new)
    if parting is None:
        return files
    assert new.setup
    assert new.setup.loop
    graphs = [step.graph for step in new.setup.loop.steps]
    if len(set(graphs)) == 1:  # a baseline from elsewhere may have another name for it
        return files[:parting]
    return files[: graphs[:parting].count(new.graph_of(name))]


def _differs_while_alike(old: Hashed, new: Hashed, pair: Pair, name: str) -> bool:
    """For a tensor whose hashes differ. It is false if golden tensors show that only later steps' inputs do that."""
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
        if not (before and after) or before.by_reference or after.by_reference:
            is_alike = not _has_other_inputs(old, new) or old.setup.as_plain == new.setup.as_plain
            # A metric is about the task, which is the same although changed outputs have changed the later inputs.
            is_same_task = isinstance(new, Metric) and new.setup.is_fed_back and self._has_changed_outputs
            return new.diff(old, self) if is_alike or is_same_task else self._on_other_inputs(new.setup)
        unrepeatable = why_unrepeatable(before, after)
        if unrepeatable and not self._has_changed_outputs:  # or else the loop may rest on those
            return Change.refused(f"the loop is not the same: {unrepeatable}")
        change = new.diff(old, self)
        if new.binary:
            sdks = sdk_change(_run_facts(old), _run_facts(new))
            judge_drift(change, before, after, self._waivers, new.binary.model, sdks)
        return change

    def compare(self, old: Result, new: Result) -> Change:
        """Results have to be given in the order in which their test made them."""
        change = self._diff(old, new)
        if old.binary and new.binary and not isinstance(new, Footprint):
            change.details += filter(None, [size_change(old.binary.sizes, new.binary.sizes)])
        self._has_changed_outputs |= any(divergence.pair == "outputs" for divergence in change.divergences)
        if old and not new and change.verdict is not Verdict.ERROR:
            if old.asserted or new.asserted:
                change.verdict = worst([change.verdict, new.verdict if is_failure(new.verdict) else Verdict.FAIL])
            change.details.append(f"it passed before, and now: {new.verdict.label.lower()}: {new.summary}")
            change.summary = f"no longer passes; {change.summary}"
        if other := _other_binary(old.binary, new.binary):
            # "Unchanged" must never be read without this. A failure shows its details anyway.
            if is_failure(change.verdict):
                change.details.append(f"the binary is another: {other}")
            else:
                change.summary += f"; the binary is another: {other}"
        elif other := _other_binary(getattr(old, "baseline", None), getattr(new, "baseline", None)):
            change.warnings.append(f"The baseline is not that of the old record: {other}.")
        # What there is nothing to say about, such as two estimates, is shown and does not weigh on the test.
        change.asserted = change.verdict is not Verdict.NOT_JUDGED
        return change

    def tensors(self, old: Hashed, new: Hashed) -> Change:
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
        if not old.hashes:
            return Change.not_comparable("the old record has no hashes of its tensors", is_loss=bool(new.hashes))
        if old.hash_algorithm != new.hash_algorithm and new.hashes:
            return Change.refused(
                f"the device hashed with {old.hash_algorithm} before, and with {new.hash_algorithm} now"
            )
        change = Change(verdict=Verdict.PASS, summary="")
        parting = _first_other_input(old, new)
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
                if name in shared and before[name] != after[name] and _differs_while_alike(old, new, pair, name):
                    change.divergences.append(Divergence(layer=name, pair=pair, position=position))
        measured = {(d.pair, d.layer): self._measure(old, new, d) for d in change.divergences}
        assert new.binary
        sdks, model = sdk_change(_run_facts(old), _run_facts(new)), new.binary.model
        advice = waive(change, self._waivers, model, sdks, change.divergences, lambda d: measured[d.pair, d.layer])
        _describe_layers(change, compared)
        if parting is not None:
            change.summary = f"before step {parting}, {change.summary}"
            change.warnings.append(
                f"From step {parting} on, the loop's inputs came from earlier outputs that have changed, so those "
                "steps' tensors were not compared. --qnn-upgrade-from gives both sides the same inputs in every step."
            )
        change.details += advice
        return change

    def _measure(self, old: Hashed, new: Hashed, divergence: Divergence) -> list[Difference]:
        """Empty unless both runs kept their golden tensors."""
        before, after = (side.golden.get(divergence.pair, {}).get(divergence.layer) for side in (old, new))
        if not (before and after):
            return []
        if disagreement := before.spec.disagreement(after.spec):
            divergence.problem = f"has {disagreement}"
            return []
        files = [
            (self._old.golden_file(a), self._new.golden_file(b))
            for a, b in _on_equal_inputs(old, new, divergence.pair, divergence.layer)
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
            max(found, key=lambda d: d.fp16_steps or d.largest, default=None),
            len(found),
        )
        return found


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
                f"{lead.layer!r}: {found.count:,} of {found.size:,} elements, by at most {found.extent}"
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
