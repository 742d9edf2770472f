"""The `qnn` object."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from ..artifacts.declarations import Binary, Model, Recipe
from ..artifacts.tensors import Array
from ..checks.bit_accuracy import check_bit_accuracy
from ..checks.closeness import check_close
from ..checks.context import require_model
from ..checks.delegation import check_delegated
from ..checks.latency import Timing, check_latency
from ..checks.outputs import run_to_arrays
from ..checks.relative import check_not_slower
from ..checks.sweep import run_sweep
from ..compile.builder import layer_choice
from ..config.per_device import for_device
from ..errors import UsageError
from ..host.files import PathLike
from ..records.results import Closeness, Comparison, Delegation, Latency, Relative, Run, Sweep
from .visit import Visit

AnyBinary = Binary | PathLike
Limit = float | Mapping[str, float | None] | None
"""A number, or numbers by device name, tag or SoC."""


@dataclass(frozen=True)
class Device:
    name: str
    soc: str
    arch: str
    tags: tuple[str, ...]
    emulated: bool


class Bench:
    """One device, held for the whole test. `assert_` methods raise unless they pass or cannot be judged here."""

    def __init__(self, visit: Visit) -> None:
        self._visit = visit

    @property
    def device(self) -> Device:
        target = self._visit.context.target
        config = target.config
        return Device(config.name, config.chip.name, f"v{config.chip.arch}", config.tags, target.facts.emulated)

    def build(
        self,
        model: Model | PathLike,
        *,
        p: int | Mapping[str, int] = 0,
        o: int | None = None,
        layers: bool | str | Sequence[str] = True,
    ) -> Binary:
        """Compile for this device's SoC, with a twin that exposes `layers`. O is 3 unless the HTP config sets it."""
        with self._visit.noting_errors():
            context = self._visit.context
            pinned = for_device(p, context.target.config, "p")
            return context.build(Recipe(require_model(model), pinned, o, layer_choice(layers)))

    def run(self, binary: AnyBinary | Model, *, inputs: Any = None) -> list[dict[str, Array]]:
        """For each input, the output tensors by name, in their native types."""
        self._visit.revalidate(binary, inputs, layers=False)
        outputs: list[dict[str, Array]] = []

        def run() -> Run:
            result, outputs[:] = run_to_arrays(self._visit.context, binary, inputs)
            return result

        self._visit.record(run, asserted=False)
        return outputs

    def compare(
        self,
        candidate: AnyBinary,
        *,
        baseline: AnyBinary | None = None,
        inputs: Any = None,
        layers: bool = True,
        repeats: int = 1,
    ) -> Comparison:
        """What `assert_bit_accurate` finds, without failing the test."""
        self._visit.revalidate(candidate, inputs, layers)
        check = partial(check_bit_accuracy, self._visit.context, candidate, baseline, inputs, layers, repeats)
        return self._visit.record(check, asserted=False)

    def assert_bit_accurate(
        self,
        candidate: AnyBinary,
        *,
        baseline: AnyBinary | None = None,
        inputs: Any = None,
        layers: bool = True,
        repeats: int = 1,
    ) -> Comparison:
        """Final outputs and every layer equal those of `baseline`, by default the same build without P."""
        self._visit.revalidate(candidate, inputs, layers)
        check = partial(check_bit_accuracy, self._visit.context, candidate, baseline, inputs, layers, repeats)
        return self._visit.judge(check)

    def measure(self, binary: AnyBinary | Model, **arguments: Any) -> Latency:
        """What `assert_latency` finds, with the same arguments, without failing the test. Budgets are optional."""
        timing = Timing(**arguments)
        self._visit.revalidate(binary, timing.inputs, layers=False)
        return self._visit.record(partial(check_latency, self._visit.context, binary, timing), asserted=False)

    def assert_latency(
        self,
        binary: AnyBinary | Model,
        *,
        inputs: Any = None,
        median_ms: Limit = None,
        p99_ms: Limit = None,
        first_ms: Limit = None,
        load_ms: Limit = None,
        max_ddr_mb: Limit = None,
        timer: str = "execute",
        soak_s: Limit = 0,
        background: str | Mapping[str, str | None] | None = None,
        plan: Mapping[str, float] | None = None,
    ) -> Latency:
        """Steady-state latency is within every budget that is given."""
        timing = Timing(inputs, median_ms, p99_ms, first_ms, load_ms, max_ddr_mb, timer, soak_s, background, plan)
        if not timing.has_budget:
            raise UsageError("assert_latency has no budget to assert. Give median_ms or p99_ms, or use qnn.measure.")
        self._visit.revalidate(binary, inputs, layers=False)
        return self._visit.judge(partial(check_latency, self._visit.context, binary, timing))

    def assert_not_slower(
        self,
        candidate: AnyBinary,
        *,
        baseline: AnyBinary | None = None,
        inputs: Any = None,
        margin: float | Mapping[str, float] = 0.05,
        plan: Mapping[str, float] | None = None,
    ) -> Relative:
        """Measured in turns, the candidate's median is at most `margin` (a fraction) above the baseline's."""
        self._visit.revalidate(candidate, inputs, layers=False)
        return self._visit.judge(
            partial(check_not_slower, self._visit.context, candidate, baseline, inputs, margin, plan)
        )

    def assert_close(
        self,
        binary: AnyBinary,
        *,
        reference: Model | PathLike | None = None,
        inputs: Any = None,
        min_sqnr_db: Limit = None,
        min_cosine: Limit = None,
        max_steps: Limit = None,
    ) -> Closeness:
        """Every mapped layer is near `reference`: an ONNX model (by default the binary's own) or a device's name."""
        limits = {"min_sqnr_db": min_sqnr_db, "min_cosine": min_cosine, "max_steps": max_steps}
        self._visit.revalidate(binary, inputs, layers=False)
        return self._visit.judge(partial(check_close, self._visit.context, binary, reference, inputs, limits))

    def assert_delegated(self, model: Model | PathLike, *, max_islands: int | Mapping[str, int] = 1) -> Delegation:
        """The HTP takes all of an ONNX or TFLite model or, with `max_islands` above 1, at most that many parts."""
        return self._visit.judge(partial(check_delegated, self._visit.context, require_model(model), max_islands))

    def sweep(
        self,
        model: Model | PathLike,
        *,
        p: Sequence[int] | Mapping[str, Sequence[int]] | None = None,
        max_ddr_mb: Limit = None,
        plan: Mapping[str, float] | None = None,
    ) -> Sweep:
        """Build, check and rank every valid P point, or those in `p`, without failing the test."""
        check = partial(run_sweep, self._visit.context, require_model(model), p, max_ddr_mb, plan)
        result = self._visit.record(check, asserted=False)
        if self._visit.lab.upgrade_from:
            self._visit.revalidate(self.build(model), None, layers=True)
        return result
