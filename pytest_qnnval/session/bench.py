"""The `qnn` object."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, SupportsFloat, TypeVar

from ..artifacts.declarations import Binary, Inputs, Model, Recipe, as_model, layer_choice
from ..artifacts.loops import Loop, LoopFunction, as_loop
from ..artifacts.tensors import Array
from ..backends.protocol import Subject
from ..checks.accuracy.bit_accuracy import check_bit_accuracy
from ..checks.accuracy.closeness import check_close
from ..checks.context import Context
from ..checks.delegation import check_delegated
from ..checks.footprint import check_footprint
from ..checks.graphs import pick_graph, unpicked_graphs
from ..checks.loops.each_graph import checks_by_graph
from ..checks.loops.replay import as_replay
from ..checks.loops.run import run_loop
from ..checks.metric import check_metric
from ..checks.outputs import run_to_arrays
from ..checks.timing.budgets import Timing, check_latency
from ..checks.timing.relative import check_not_slower
from ..checks.timing.sweep import run_sweep
from ..config.per_device import for_device
from ..errors import UsageError
from ..host.files import PathLike
from ..records.results import (
    Closeness,
    Comparison,
    Delegation,
    Footprint,
    Latency,
    Metric,
    Relative,
    Result,
    Run,
    Sweep,
)
from ..scalars import plain
from .revalidation import Revalidation
from .test_run import TestRun

Limit = float | Mapping[str, float | None] | None
"""A number, or numbers by device name, tag or SoC."""
Values = Sequence[int] | Mapping[str, Sequence[int]] | None
"""What a sweep is to try for one option, on all devices or by device."""
Background = str | Binary | Mapping[str, str | Binary | None] | None
"""A shell command or a binary that runs while another is timed, on all devices or by device."""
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
        self._revalidation = Revalidation(test_run)

    @property
    def _context(self) -> Context:
        return self._test_run.context

    def _assert(self, checks: Iterable[Callable[[], R]]) -> R:
        __tracebackhide__ = True
        return self._test_run.judge(checks)

    def _picked(self, binary: Subject, graph: str | None) -> Subject:
        with self._test_run.noting_errors():
            return pick_graph(binary, graph)

    def _picked_pair(
        self, candidate: Subject, baseline: Subject | None, graph: str | None
    ) -> tuple[Subject, Subject | None]:
        """`graph` holds for the baseline too, unless that has only one or names its own."""
        candidate = self._picked(candidate, graph)
        with self._test_run.noting_errors():
            if graph is not None and baseline is not None and unpicked_graphs(self._context, baseline):
                baseline = pick_graph(baseline, graph)
        return candidate, baseline

    def _by_graph(
        self, binary: Subject, inputs: Inputs | None, check: Callable[[Subject, Any], R]
    ) -> Iterable[Callable[[], R]]:
        """The one check of a binary or, if the inputs are a loop, one for each graph that the loop runs."""
        inputs = self._revalidation.compare(binary, inputs, layers=False)
        replay = as_replay(inputs, binary)
        if replay is None:
            return [partial(check, binary, inputs)]
        with self._test_run.noting_errors():
            graphs = unpicked_graphs(self._context, binary)
        return checks_by_graph(binary, graphs, replay, check)

    def _bit_accuracy(
        self, candidate: Subject, baseline: Subject | None, inputs: Any, layers: bool, repeats: int, graph: str | None
    ) -> Callable[[], Comparison]:
        candidate, baseline = self._picked_pair(candidate, baseline, graph)
        inputs = self._revalidation.compare(candidate, inputs, layers)
        return partial(check_bit_accuracy, self._context, candidate, baseline, inputs, layers, repeats)

    def _latency(self, binary: Subject, timing: Timing, graph: str | None) -> Iterable[Callable[[], Latency]]:
        context = self._context

        def check(subject: Subject, inputs: Any) -> Latency:
            return check_latency(context, subject, replace(timing, inputs=inputs))

        return self._by_graph(self._picked(binary, graph), timing.inputs, check)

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

    def run(
        self, binary: Subject, *, inputs: Inputs | None = None, dequantize: bool = False, graph: str | None = None
    ) -> list[dict[str, Array]]:
        """For each input, the output tensors by name, in their native types. `inputs` may be a generator.

        With `dequantize`, quantized and bfloat16 tensors come as the float32 values that they stand for.
        """
        binary = self._picked(binary, graph)
        inputs = self._revalidation.compare(binary, inputs, layers=False, gives_outputs=True)
        outputs: list[dict[str, Array]] = []

        def run() -> Run:
            result, outputs[:] = run_to_arrays(self._context, binary, inputs, dequantize)
            return result

        self._test_run.record(run, asserted=False)
        return outputs

    def run_loop(self, binary: Subject, function: Loop | LoopFunction, *, graph: str | None = None) -> Any:
        """Run a loop on a binary that stays loaded, and give what the loop returns.

        `function` is a `Loop` or the function of one. `graph` is for the steps that name none.
        """
        binary = self._picked(binary, graph)
        with self._test_run.noting_errors():
            loop = as_loop(function)
        self._revalidation.compare_free_run(binary, loop)
        with self._test_run.checking():
            runs, returned = run_loop(self._context, binary, loop)
        for run in runs:
            self._test_run.keep(run, asserted=False)
        return returned

    def compare(
        self,
        candidate: Subject,
        *,
        baseline: Subject | None = None,
        inputs: Inputs | None = None,
        layers: bool = True,
        repeats: int = 1,
        graph: str | None = None,
    ) -> Comparison:
        """What `assert_bit_accurate` finds, without failing the test."""
        check = self._bit_accuracy(candidate, baseline, inputs, layers, repeats, graph)
        return self._test_run.record(check, asserted=False)

    def assert_bit_accurate(
        self,
        candidate: Subject,
        *,
        baseline: Subject | None = None,
        inputs: Inputs | None = None,
        layers: bool = True,
        repeats: int = 1,
        graph: str | None = None,
    ) -> Comparison:
        """Final outputs and every layer equal those of `baseline`, by default the same build without P."""
        return self._assert([self._bit_accuracy(candidate, baseline, inputs, layers, repeats, graph)])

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
        background: Background = None,
        plan: Mapping[str, float] | None = None,
        graph: str | None = None,
        ops: bool = False,
    ) -> Latency:
        """What `assert_latency` finds, without failing the test. Budgets are optional.

        With `ops`, one more launch is profiled in detail, and the result's `node_ms` has the time by node.
        """
        timing = Timing(inputs, median_ms, p99_ms, first_ms, load_ms, max_ddr_mb, timer, soak_s, background, plan, ops)
        return self._test_run.record_each(self._latency(binary, timing, graph), asserted=False)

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
        background: Background = None,
        plan: Mapping[str, float] | None = None,
        graph: str | None = None,
    ) -> Latency:
        """Steady-state latency is within every budget that is given."""
        timing = Timing(inputs, median_ms, p99_ms, first_ms, load_ms, max_ddr_mb, timer, soak_s, background, plan)
        if not timing.has_budget:
            with self._test_run.noting_errors():
                raise UsageError(
                    "assert_latency has no budget to assert. Give median_ms or p99_ms, or use qnn.measure."
                )
        return self._assert(self._latency(binary, timing, graph))

    def assert_not_slower(
        self,
        candidate: Subject,
        *,
        baseline: Subject | None = None,
        inputs: Inputs | None = None,
        margin: float | Mapping[str, float] = 0.05,
        plan: Mapping[str, float] | None = None,
        graph: str | None = None,
    ) -> Relative:
        """Measured in turns, the candidate's median is at most `margin` (a fraction) above the baseline's."""
        context = self._context
        candidate, baseline = self._picked_pair(candidate, baseline, graph)

        def check(subject: Subject, given: Any) -> Relative:
            theirs = baseline
            if theirs is not None and subject is not candidate and unpicked_graphs(context, theirs):
                theirs = pick_graph(theirs, getattr(subject, "graph", None))
            return check_not_slower(context, subject, theirs, given, margin, plan)

        return self._assert(self._by_graph(candidate, inputs, check))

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
        graph: str | None = None,
    ) -> Closeness:
        """Every mapped layer is near `reference`: an ONNX model (by default the binary's own) or a device's name.

        `layers` and `exclude` take name patterns, and `layers=False` judges the shipped outputs only. With `alone`,
        each layer is judged on the device's own inputs to it, and the shipped outputs are not.
        """
        limits = {"min_sqnr_db": min_sqnr_db, "min_cosine": min_cosine, "max_steps": max_steps}
        context = self._context

        def check(subject: Subject, given: Any) -> Closeness:
            return check_close(context, subject, reference, given, limits, layers, exclude, alone)

        return self._assert(self._by_graph(self._picked(binary, graph), inputs, check))

    def assert_footprint(self, binary: Subject, *, max_file_mb: Limit = None, max_memory_mb: Limit = None) -> Footprint:
        """The file, and the memory that the binary says it needs, are within their budgets. Nothing is run."""
        return self._assert([partial(check_footprint, self._context, binary, max_file_mb, max_memory_mb)])

    def assert_delegated(self, model: Model | PathLike, *, max_islands: int | Mapping[str, int] = 1) -> Delegation:
        """The HTP takes all of an ONNX or TFLite model or, with `max_islands` above 1, at most that many parts."""
        return self._assert([partial(check_delegated, self._context, as_model(model), max_islands)])

    def assert_metric(
        self,
        name: str,
        value: SupportsFloat,
        *,
        at_least: Limit = None,
        at_most: Limit = None,
        binaries: Sequence[Subject] | None = None,
    ) -> Metric:
        """A number worked out from this test's runs and loops, such as top-1 accuracy, is within its limits.

        It counts for or against `binaries`, which a test has to name if it has used more than one.
        """
        earlier = self._test_run.story.own_results
        return self._assert([partial(check_metric, self._context, earlier, name, value, at_least, at_most, binaries)])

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
        max_memory_mb: Limit = None,
    ) -> Sweep:
        """Build, check and rank every valid P point, or those in `p`, without failing the test.

        With values for the last three, every combination is built, and the best are checked against the one baseline.
        """
        options = {"vtcm_mb": vtcm_mb, "o": o, "hvx_threads": hvx_threads, "max_memory_mb": max_memory_mb}
        check = self._sweep_check(model, p=p, max_ddr_mb=max_ddr_mb, plan=plan, graph=graph, **options)
        result = self._test_run.record(check, asserted=False)
        if self._test_run.session.upgrade_from:
            self._revalidation.compare(self._picked(self.build(model), graph), None, layers=True)
        return result

    def _sweep_check(self, model: Model | PathLike, **arguments: Any) -> Callable[[], Sweep]:
        return lambda: run_sweep(self._context, as_model(model), **arguments)
