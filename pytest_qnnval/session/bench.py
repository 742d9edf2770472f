"""The `qnn` object."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, SupportsFloat, TypeVar

from ..artifacts.declarations import Binary, Inputs, Model, Recipe, as_model, layer_choice
from ..artifacts.tensors import Array
from ..backends.protocol import Subject
from ..checks.accuracy.bit_accuracy import check_bit_accuracy
from ..checks.accuracy.closeness import check_close
from ..checks.context import Context
from ..checks.delegation import check_delegated
from ..checks.graphs import unpicked_graphs, with_graph
from ..checks.metric import check_metric
from ..checks.outputs import run_to_arrays
from ..checks.timing.budgets import Timing, check_latency
from ..checks.timing.relative import check_not_slower
from ..checks.timing.sweep import run_sweep
from ..checks.upgrade import check_upgrade
from ..config.per_device import for_device
from ..errors import UsageError
from ..host.files import PathLike
from ..records.results import Closeness, Comparison, Delegation, Latency, Metric, Relative, Result, Run, Sweep
from ..scalars import plain
from .test_run import TestRun

Limit = float | Mapping[str, float | None] | None
"""A number, or numbers by device name, tag or SoC."""
Values = Sequence[int] | Mapping[str, Sequence[int]] | None
"""What a sweep is to try for one option, on all devices or by device."""
R = TypeVar("R", bound=Result)


@dataclass(frozen=True)
class Device:
    """The device that a test runs on, as `qnn.device`."""

    name: str
    soc: str
    arch: str
    """The HTP's architecture, such as "v73"."""
    tags: tuple[str, ...]
    emulated: bool


class Bench:
    """The type of the `qnn` fixture: one device, held for the whole test, and the checks that can be made on it.

    The `assert_` methods raise `CheckFailed` unless they pass or cannot be judged on this device. Bad arguments and
    files raise `UsageError`, and faults of the lab `InfrastructureError`.
    """

    def __init__(self, test_run: TestRun) -> None:
        self._test_run = test_run
        self._revalidated: dict[tuple[str, str | None, int, bool], object] = {}

    @property
    def _context(self) -> Context:
        return self._test_run.context

    def _assert(self, check: Callable[[], R]) -> R:
        __tracebackhide__ = True
        return self._test_run.judge(check)

    def _revalidate(self, binary: Subject, inputs: Inputs | None, layers: bool) -> Inputs | None:
        """In an upgrade run, compare a binary with the old SDK's, once for each graph and set of inputs.

        Gives the inputs for the test's own check, since an iterator is used up by then.
        """
        if (old_sdk := self._test_run.session.upgrade_from) is None:
            return inputs
        if isinstance(inputs, Iterator):
            inputs = list(map(copy.deepcopy, inputs))  # a loader may fill one buffer again and again
        with self._test_run.noting_errors():
            subjects: list[Subject] = [with_graph(binary, graph) for graph in unpicked_graphs(self._context, binary)]
        for each in subjects or [binary]:
            key = (str(each), getattr(each, "graph", None), id(inputs), layers is not False)
            if key not in self._revalidated:
                self._revalidated[key] = inputs  # kept alive, or other inputs could come to have the same id
                check = partial(check_upgrade, self._context, old_sdk, each, inputs, layers, default_inputs="random")
                self._test_run.record_aside(check)
        return inputs

    @property
    def device(self) -> Device:
        """The device that this test holds."""
        config = self._context.device
        return Device(config.name, config.chip.name, f"v{config.chip.arch}", config.tags, self._context.is_emulated)

    def build(
        self,
        model: Model | PathLike,
        *,
        p: int | Mapping[str, int] = 0,
        o: int | None = None,
        layers: bool | str | Sequence[str] = True,
    ) -> Binary:
        """Compile for this device's SoC, with a twin that exposes `layers`. O is 3 unless the HTP config sets it."""
        with self._test_run.noting_errors():
            pinned = for_device(p, self._context.device, "p")
            recipe = Recipe(as_model(model), pinned, plain(o), layer_choice(layers))
            return self._context.backend(recipe.model).build(recipe)

    def run(self, binary: Subject, *, inputs: Inputs | None = None, dequantize: bool = False) -> list[dict[str, Array]]:
        """For each input, the output tensors by name, in their native types. `inputs` may be a generator.

        With `dequantize`, quantized and bfloat16 tensors come as the float32 values that they stand for.
        """
        inputs = self._revalidate(binary, inputs, layers=False)
        outputs: list[dict[str, Array]] = []

        def run() -> Run:
            result, outputs[:] = run_to_arrays(self._context, binary, inputs, dequantize)
            return result

        self._test_run.record(run, asserted=False)
        return outputs

    def compare(
        self,
        candidate: Subject,
        *,
        baseline: Subject | None = None,
        inputs: Inputs | None = None,
        layers: bool = True,
        repeats: int = 1,
    ) -> Comparison:
        """What `assert_bit_accurate` finds, without failing the test."""
        inputs = self._revalidate(candidate, inputs, layers)
        check = partial(check_bit_accuracy, self._context, candidate, baseline, inputs, layers, repeats)
        return self._test_run.record(check, asserted=False)

    def assert_bit_accurate(
        self,
        candidate: Subject,
        *,
        baseline: Subject | None = None,
        inputs: Inputs | None = None,
        layers: bool = True,
        repeats: int = 1,
    ) -> Comparison:
        """Final outputs and every layer equal those of `baseline`, by default the same build without P."""
        inputs = self._revalidate(candidate, inputs, layers)
        check = partial(check_bit_accuracy, self._context, candidate, baseline, inputs, layers, repeats)
        return self._assert(check)

    def measure(
        self,
        binary: Subject,
        *,
        inputs: Inputs | None = None,
        median_ms: Limit = None,
        p99_ms: Limit = None,
        first_ms: Limit = None,
        load_ms: Limit = None,
        max_ddr_mb: Limit = None,
        timer: Literal["execute", "accelerator"] = "execute",
        soak_s: Limit = 0,
        background: str | Mapping[str, str | None] | None = None,
        plan: Mapping[str, float] | None = None,
    ) -> Latency:
        """What `assert_latency` finds, without failing the test. Budgets are optional."""
        inputs = self._revalidate(binary, inputs, layers=False)
        timing = Timing(inputs, median_ms, p99_ms, first_ms, load_ms, max_ddr_mb, timer, soak_s, background, plan)
        return self._test_run.record(partial(check_latency, self._context, binary, timing), asserted=False)

    def assert_latency(
        self,
        binary: Subject,
        *,
        inputs: Inputs | None = None,
        median_ms: Limit = None,
        p99_ms: Limit = None,
        first_ms: Limit = None,
        load_ms: Limit = None,
        max_ddr_mb: Limit = None,
        timer: Literal["execute", "accelerator"] = "execute",
        soak_s: Limit = 0,
        background: str | Mapping[str, str | None] | None = None,
        plan: Mapping[str, float] | None = None,
    ) -> Latency:
        """Steady-state latency is within every budget that is given."""
        timing = Timing(inputs, median_ms, p99_ms, first_ms, load_ms, max_ddr_mb, timer, soak_s, background, plan)
        if not timing.has_budget:
            with self._test_run.noting_errors():
                raise UsageError(
                    "assert_latency has no budget to assert. Give median_ms or p99_ms, or use qnn.measure."
                )
        timing = replace(timing, inputs=self._revalidate(binary, inputs, layers=False))
        return self._assert(partial(check_latency, self._context, binary, timing))

    def assert_not_slower(
        self,
        candidate: Subject,
        *,
        baseline: Subject | None = None,
        inputs: Inputs | None = None,
        margin: float | Mapping[str, float] = 0.05,
        plan: Mapping[str, float] | None = None,
    ) -> Relative:
        """Measured in turns, the candidate's median is at most `margin` (a fraction) above the baseline's."""
        inputs = self._revalidate(candidate, inputs, layers=False)
        return self._assert(partial(check_not_slower, self._context, candidate, baseline, inputs, margin, plan))

    def assert_close(
        self,
        binary: Subject,
        *,
        reference: Model | PathLike | None = None,
        inputs: Inputs | None = None,
        min_sqnr_db: Limit = None,
        min_cosine: Limit = None,
        max_steps: Limit = None,
        layers: bool | str | Sequence[str] = True,
        exclude: str | Sequence[str] = (),
        alone: bool = False,
    ) -> Closeness:
        """Every mapped layer is near `reference`: an ONNX model (by default the binary's own) or a device's name.

        `layers` and `exclude` take name patterns, and `layers=False` judges the shipped outputs only. With `alone`,
        each layer is judged on the device's own inputs to it, and the shipped outputs are not.
        """
        limits = {"min_sqnr_db": min_sqnr_db, "min_cosine": min_cosine, "max_steps": max_steps}
        inputs = self._revalidate(binary, inputs, layers=False)
        return self._assert(
            partial(check_close, self._context, binary, reference, inputs, limits, layers, exclude, alone)
        )

    def assert_delegated(self, model: Model | PathLike, *, max_islands: int | Mapping[str, int] = 1) -> Delegation:
        """The HTP takes all of an ONNX or TFLite model or, with `max_islands` above 1, at most that many parts."""
        return self._assert(partial(check_delegated, self._context, as_model(model), max_islands))

    def assert_metric(
        self,
        name: str,
        value: SupportsFloat,
        *,
        at_least: Limit = None,
        at_most: Limit = None,
        binaries: Sequence[Subject] | None = None,
    ) -> Metric:
        """A number worked out from this test's calls of `run`, such as top-1 accuracy, is within its limits.

        It counts for or against `binaries`, which a test has to name if it has used more than one.
        """
        earlier = self._test_run.story.own_results
        return self._assert(partial(check_metric, self._context, earlier, name, value, at_least, at_most, binaries))

    def sweep(
        self,
        model: Model | PathLike,
        *,
        p: Values = None,
        max_ddr_mb: Limit = None,
        plan: Mapping[str, float] | None = None,
        graph: str | None = None,
        vtcm_mb: Values = None,
        o: Values = None,
        hvx_threads: Values = None,
    ) -> Sweep:
        """Build, check and rank every valid P point, or those in `p`, without failing the test.

        With values for the last three, every combination is built, and the best are checked against the one baseline.
        """
        options = {"vtcm_mb": vtcm_mb, "o": o, "hvx_threads": hvx_threads}
        check = self._sweep_check(model, p=p, max_ddr_mb=max_ddr_mb, plan=plan, graph=graph, **options)
        result = self._test_run.record(check, asserted=False)
        if self._test_run.session.upgrade_from:
            (binary := self.build(model)).graph = graph
            self._revalidate(binary, None, layers=True)
        return result

    def _sweep_check(self, model: Model | PathLike, **arguments: Any) -> Callable[[], Sweep]:
        return lambda: run_sweep(self._context, as_model(model), **arguments)
