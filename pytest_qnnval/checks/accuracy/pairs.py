"""Running one program against its baseline: hashes first, then only the tensors that explain a mismatch."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from ...accuracy.liveness import should_vary
from ...accuracy.locate import spec_differences
from ...artifacts.inputs import InputSet, digest_of
from ...artifacts.programs import Program
from ...artifacts.tensors import TensorSpec
from ...errors import CheckFailed, LaunchError
from ...host.cache import Cache, key_of
from ...records.results import Pair
from ...runners.executor import Executor, Hashes, Key, Outputs, pull_everything
from ..blame import as_yardstick, blame

EVIDENCE_BYTES = 256 << 20
_SHELF = "baselines"  # the part of the run's scratch cache that holds the baselines' hashes
_SMALL_OUTPUT_BYTES = 64 << 10
_ALL_SMALL_OUTPUTS_BYTES = 1 << 20


@dataclass(frozen=True)
class Placement:
    """A program, and the executor that runs it."""

    executor: Executor
    program: Program


def _baseline_key(placed: Placement, input_sets: Sequence[InputSet]) -> str:
    executor = placed.executor
    where = (executor.device.name, executor.runner_name, executor.runtime.build_id)
    return key_of(where, placed.program.identity, digest_of(input_sets))


def remember_baseline(placed: Placement, input_sets: Sequence[InputSet], hashes: list[Hashes], scratch: Path) -> None:
    """Keep the hashes that a baseline has just given for these inputs, so that `baseline_hashes` need not run it."""
    Cache(scratch).entry(_SHELF, _baseline_key(placed, input_sets), list[Hashes], lambda folder: hashes)


def baseline_hashes(placed: Placement, input_sets: Sequence[InputSet], scratch: Path) -> list[Hashes]:
    """The hashes of a baseline's outputs, for each input.

    A baseline runs once per device in a run, whichever test or worker gets there first.
    """
    executor, program = placed.executor, placed.program
    key = _baseline_key(placed, input_sets)

    def run(folder: Path) -> list[Hashes]:
        return executor.outputs(program, input_sets).hashes

    with as_yardstick(executor, "baseline"):
        _, hashes = Cache(scratch).entry(_SHELF, key, list[Hashes], run)
    return hashes


def forget_baselines(scratch: Path) -> None:
    """Drop every baseline's hashes, as after a fault of the lab, which may have gone unnoticed for a while."""
    Cache(scratch).forget(_SHELF)


def _in_batch(keys: Iterable[Key], batch: Mapping[int, Hashes]) -> list[Key]:
    return [(number, name) for number, name in keys if number in batch]


@dataclass
class ProgramPair:
    """One pair of programs, and what running them showed."""

    pair: Pair
    """Which of the two it is: "outputs" for the shipped binaries, or "layers" for twins."""
    baseline: Placement
    candidate: Placement
    input_sets: Sequence[InputSet]
    order: Mapping[str, int]
    """Each layer's place in graph order."""
    finals: Sequence[TensorSpec]
    """The candidate's final outputs."""
    expected: list[Hashes] = field(default_factory=list)
    """The baseline's hashes, for each input."""
    observed: Outputs = field(default_factory=Outputs)
    """What the candidate gave in its latest run."""
    baseline_files: dict[Key, Path] = field(default_factory=dict)
    differing: dict[int, list[str]] = field(default_factory=dict)
    """For each input that has any, the differing tensors in graph order."""
    equal_runs: int = 0
    """How many runs of the candidate matched the baseline, before any that did not."""

    def __post_init__(self) -> None:
        self.specs = {spec.name: spec for spec in self.candidate.program.graph.outputs}
        self.problems = spec_differences(self.baseline.program.graph.outputs, self.specs.values())
        """The outputs whose bytes cannot be compared, each with the reason."""
        self.comparable = sorted(self.specs.keys() - self.problems.keys(), key=self.order.__getitem__)
        self._evidence: list[Key] = []
        """The differing tensors that are pulled from both sides, to measure the difference and to save."""

    def only_side_with(self, name: str) -> Literal["baseline", "candidate"] | None:
        """Which program alone has this output. None if both have it."""
        if name not in self.specs:
            return "baseline"
        if all(spec.name != name for spec in self.baseline.program.graph.outputs):
            return "candidate"
        return None

    def run_baseline(self, scratch: Path) -> None:
        """Get the hashes to expect, from an earlier run of the baseline if there was one."""
        self.expected = baseline_hashes(self.baseline, self.input_sets, scratch)

    def run_candidate(self, repeats: int, every_difference: bool, keep_all: bool) -> None:
        """Run the candidate `repeats` times, or until it differs from the baseline.

        Small final outputs are pulled, and the tensors that differ for the earliest input. `every_difference` pulls
        those of every input, and `keep_all` every tensor.
        """
        small = self._small_outputs()

        def choose(batch: dict[int, Hashes]) -> Iterable[Key]:
            """Compare a batch's hashes with the baseline's, which is the check itself, and name the tensors to pull."""
            for number, hashes in batch.items():
                names = [name for name in self.comparable if hashes[name] != self.expected[number][name]]
                if names:
                    self.differing[number] = names
            self._evidence = self._all_differing() if every_difference else self._earliest_differing()
            if keep_all:
                return pull_everything(batch)
            return _in_batch([*self._evidence, *small], batch)

        executor = self.candidate.executor
        try:
            while self.equal_runs < repeats and not self.differing:
                self.observed = executor.outputs(self.candidate.program, self.input_sets, choose)
                if not self.differing:
                    self.equal_runs += 1
        except LaunchError as error:
            raise blame(error, self.baseline.executor, lambda: self.baseline.program, self._repeat, executor) from None

    def _repeat(self, baseline: Program) -> None:
        """Really run the baseline, whatever is cached, and as often as the candidate was started."""
        for _ in range(self.equal_runs + 1):
            self.baseline.executor.outputs(baseline, self.input_sets)

    def _small_outputs(self) -> list[Key]:
        """The small final outputs that are pulled even if they match.

        A hash does not show whether an output is constant or NaN, or how near a twin's is to the shipped binary's.
        """
        is_one_input = len({input_set.digest for input_set in self.input_sets}) == 1
        wants_integers = self.pair == "outputs" and is_one_input
        small = [spec for spec in self.finals if spec.name in self.specs and spec.nbytes <= _SMALL_OUTPUT_BYTES]
        specs = [spec for spec in small if spec.is_float or (wants_integers and should_vary(spec))]
        count = _ALL_SMALL_OUTPUTS_BYTES // max(1, sum(spec.nbytes for spec in specs))
        keys = []
        for number in range(min(count, len(self.input_sets))):
            keys += [(number, spec.name) for spec in specs]
        return keys

    def _all_differing(self) -> list[Key]:
        keys = []
        for number, names in self.differing.items():
            keys += [(number, name) for name in names]
        return keys

    def _earliest_differing(self) -> list[Key]:
        """The differing tensors of one input, up to `EVIDENCE_BYTES`.

        A loop's first step that differs, or else the input that diverges earliest in the graph, is enough.
        """
        if not self.differing:
            return []

        def step_and_place(number: int) -> tuple[int, int]:
            first_layer = self.differing[number][0]
            return self.input_sets[number].step or 0, self.order[first_layer]

        number = min(self.differing, key=step_and_place)
        chosen: list[Key] = []
        total = 0
        for name in self.differing[number]:
            total += self.specs[name].nbytes
            if chosen and total > EVIDENCE_BYTES:
                break
            chosen.append((number, name))
        return chosen

    def pull_again(self, keys: Sequence[Key]) -> None:
        """Run the candidate once more, on one input, for those of its tensors that were left on the device."""
        lacking = [key for key in keys if key not in self.observed.files]
        if not lacking:
            return
        number, _ = lacking[0]
        again = self.candidate.executor.outputs(
            self.candidate.program, [self.input_sets[number]], lambda _: [(0, name) for _, name in lacking]
        )
        self.observed.files.update({(number, name): path for (_, name), path in again.files.items()})

    def confirm_mismatch(self) -> None:
        """Really run the baseline again on the inputs that differ, before the candidate is blamed.

        This also pulls the baseline's side of the evidence.
        """
        numbers = sorted(self.differing)
        if not numbers:
            return
        executor, program = self.baseline.executor, self.baseline.program
        # Only these inputs run, so the executor numbers them anew, by their places in `numbers`.
        places = {number: place for place, number in enumerate(numbers)}
        wanted = [(places[number], name) for number, name in self._evidence]
        input_sets = [self.input_sets[number] for number in numbers]
        with as_yardstick(executor, "baseline"):
            again = executor.outputs(program, input_sets, lambda batch: _in_batch(wanted, batch))
        executor.require_intact_files()
        for number, hashes in zip(numbers, again.hashes, strict=True):
            unstable = [name for name in hashes if hashes[name] != self.expected[number][name]]
            if unstable:
                raise CheckFailed(
                    f"The baseline disagrees with itself: two runs of {program.label} on "
                    f"{self.input_sets[number].label} differ, first in {min(unstable, key=self.order.__getitem__)!r}. "
                    f"Nothing can be said about {self.candidate.program.label}. Look for a nondeterministic op, or a "
                    "fault in the device."
                )
        self.baseline_files = {(numbers[place], name): path for (place, name), path in again.files.items()}
