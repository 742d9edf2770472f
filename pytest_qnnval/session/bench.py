"""`Bench`, the type of the `qnn` fixture, which is where every check begins.

The path of a check, such as `qnn.assert_bit_accurate(binary)`:

1. The fixture (`plugin/`) or a command (`cli/`) opens a `TestRun`, which holds one device, and wraps it in a `Bench`.
2. The method binds its arguments to a function of `checks/`, and hands that to the `TestRun` to call.
3. The check asks a backend (`backends/`) for builds, and an executor (`runners/`) for outputs and timings.
4. The executor deploys files and runs jobs on the target (`targets/`), through a local shell, adb or SSH
   (`transports/`). For a device at AI Hub it calls the service instead.
5. The check returns a result (`records/`). The `TestRun` adds it to the test's story, and raises if it is a failure.
6. `account.py` turns the story into the test's verdict and its entry in the record, and those into the exit status.
   Under pytest, `plugin/reporter.py` asks it for the first two, and `plugin/recording.py` for the last.

The words for what is checked:

- The HTP is the NPU in Qualcomm's chips. Its compiler turns a model into a context binary for one SoC.
- A P point is a numbered preset of that compiler, which may change a model's speed and must not change its outputs.
- The candidate is the build under test. Its baseline, which it is compared with, is by default the same without P.
- The shipped binary is the one to release, and gives only the final outputs. Its twin is compiled with the same
  options to give every layer too, which is every tensor that an op computes. A build is the two together.
- A program is one graph of one binary, and a launch is one process that runs it on the device.

The words for where it runs, and for what comes of it:

- The host runs pytest. A target is a device with a shell. The lab is all that can fail without the model being at
  fault: the device, its link and the host.
- A check gives a result, which has a verdict. A pass is hollow if it shows little, as when outputs ignore the inputs.
- A test's story is all that has happened to it on one device. Its entry is what the record, the run's JSON file, keeps
  of that.
- The release gate, which `require_hardware` turns on, fails whatever is hollow, emulated or not judged.
"""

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
    """The device that a test runs on, as `qnn.device`.

    Attributes:
        name: Its name in `devices.toml`. In a pool, this is the member that the test holds.
        soc: The name of its SoC, such as `"SA8650"`.
        arch: The architecture of its HTP, such as `"v73"`.
        tags: Its tags in `devices.toml`.
        emulated: Whether binaries run on Qualcomm's emulator, and not on a chip.

    Example:
        ::

            if qnn.device.soc == "SA8650":
                qnn.assert_footprint(binary, max_memory_mb=40)
    """

    name: str
    soc: str
    arch: str
    tags: tuple[str, ...]
    emulated: bool


class Bench:
    """The type of the `qnn` fixture: one device, held for the whole test, and the checks that can be made on it.

    Every check goes into the run's record and returns a result, which is true only if it passed. An `assert_` method
    raises `CheckFailed` if its check fails or is inconclusive. A check that cannot be judged on this device, such as a
    latency budget on the emulator, does not raise: the test is shown as skipped unless another check passes.
    `compare`, `measure` and `sweep` return a failed result instead of raising it.

    These hold for all methods:

    - A binary is a `Binary`, as `build` returns, or the path of one. For a TFLite file, give its path or its `Model`.
    - `inputs` is an array, a mapping by tensor name, a `.npy`, `.npz` or `.raw` file, an input list, a folder, a list
      or generator of these, a `Loop`, or `"random"`. The default is the inputs of the `Model` or `Binary`.
    - `p` and every budget or threshold may be a mapping by device name, tag, pool or SoC, such as
      `{"SA8650": 4.0, "phone": 6.5}`. It has to cover the device. An MB is 10^6 bytes.
    - A wrong argument, setting or file raises `UsageError`. A fault of the device, its link or the host raises
      `InfrastructureError`. A binary that crashes or hangs where its baseline runs raises `CheckFailed`.

    Example:
        ::

            def test_digits(qnn: Bench) -> None:
                binary = qnn.build(Model("digits.onnx", inputs="digits.npy"), p=13)
                qnn.assert_bit_accurate(binary)
                qnn.assert_latency(binary, median_ms=4, p99_ms=8)
    """

    def __init__(self, test_run: TestRun) -> None:
        """Wrap one test's run. The `qnn` fixture does this, and a test never needs to."""
        self._test_run = test_run
        self._revalidation = Revalidation(test_run)  # it does nothing without --qnn-upgrade-from

    @property
    def _context(self) -> Context:
        """What every function of `checks/` is given: the device, with its backends and executors."""
        return self._test_run.context

    def _assert(self, checks: Iterable[Callable[[], R]]) -> R:
        """Make the checks, one for each graph, and raise if any is a failure.

        Each is a function of `checks/` with its arguments bound, so that the `TestRun` sees whatever it raises.
        """
        __tracebackhide__ = True
        return self._test_run.judge(checks)

    def _picked(self, binary: Subject, graph: str | None) -> Subject:
        """The binary, narrowed to `graph` if that is given."""
        with self._test_run.noting_errors():
            return pick_graph(binary, graph)

    def _picked_pair(
        self, candidate: Subject, baseline: Subject | None, graph: str | None
    ) -> tuple[Subject, Subject | None]:
        """Both binaries, narrowed to `graph`. A baseline that has only one graph, or names its own, stays as it is."""
        candidate = self._picked(candidate, graph)
        with self._test_run.noting_errors():
            if graph is not None and baseline is not None and unpicked_graphs(self._context, baseline):
                baseline = pick_graph(baseline, graph)
        return candidate, baseline

    def _by_graph(
        self, binary: Subject, inputs: Inputs | None, check: Callable[[Subject, Any], R]
    ) -> Iterable[Callable[[], R]]:
        """The checks to make: one for the binary or, if the inputs are a loop, one for each graph that it runs."""
        inputs = self._revalidation.compare_if_upgrading(binary, inputs, layers=False)
        replay = as_replay(inputs, binary)
        if replay is None:  # the inputs are no loop
            return [partial(check, binary, inputs)]
        with self._test_run.noting_errors():
            graphs = unpicked_graphs(self._context, binary)
        return checks_by_graph(binary, graphs, replay, check)

    def _bit_accuracy_check(
        self,
        candidate: Subject,
        *,
        baseline: Subject | None,
        inputs: Any,
        layers: bool,
        repeats: int,
        graph: str | None,
    ) -> Callable[[], Comparison]:
        """The bit-accuracy check to make, which covers all graphs itself."""
        candidate, baseline = self._picked_pair(candidate, baseline, graph)
        inputs = self._revalidation.compare_if_upgrading(candidate, inputs, layers)
        return partial(check_bit_accuracy, self._context, candidate, baseline, inputs, layers, repeats)

    def _latency_checks(self, binary: Subject, timing: Timing, graph: str | None) -> Iterable[Callable[[], Latency]]:
        """The latency checks to make: one, or one for each graph of a loop."""
        context = self._context

        def check(subject: Subject, inputs: Any) -> Latency:
            return check_latency(context, subject, replace(timing, inputs=inputs))

        return self._by_graph(self._picked(binary, graph), timing.inputs, check)

    @property
    def device(self) -> Device:
        """The `Device` that this test holds, with its `name`, `soc`, `arch`, `tags` and `emulated`."""
        config = self._context.device
        return Device(
            name=config.name,
            soc=config.chip.name,
            arch=f"v{config.chip.arch}",
            tags=config.tags,
            emulated=self._context.is_emulated,
        )

    def build(
        self,
        model: Model | PathLike,
        *,
        p: int | Mapping[str, int] = 0,
        o: int | None = None,
        layers: bool | str | Sequence[str] = True,
    ) -> Binary:
        """Compile a model for this device's SoC. Builds are cached.

        Args:
            model: A `Model`, or the path of an ONNX file, a DLC or a model library.
            p: The P point. The default, 0, builds the baseline.
            o: The optimization level. The default is that of the model's HTP config, or else 3. Only 3 has P points.
            layers: The layers that the binary's twin exposes: `True` for all (the default), `False` for no twin, or one
                or several name patterns.

        Returns:
            The binary. It knows its model's inputs and how to build its baseline, so a check needs neither.

        Raises:
            UsageError: The P point is not valid, or the model cannot be read.
            QnnvalError: The compiler refused the model, crashed or ran out of time. The test's verdict is `fail`.

        Example:
            ::

                binary = qnn.build(Model("digits.onnx", inputs="digits.npy"), p=13)
        """
        with self._test_run.noting_errors():
            point = for_device(p, self._context.device, "p")
            recipe = Recipe(as_model(model), p=point, o=plain(o), layers=layer_choice(layers))
            return self._context.backend(recipe.model).build(recipe)

    def run(
        self, binary: Subject, *, inputs: Inputs | None = None, dequantize: bool = False, graph: str | None = None
    ) -> list[dict[str, Array]]:
        """Run a binary on each input, and return its outputs. Nothing is judged.

        Args:
            binary: The binary to run.
            inputs: Any form of inputs but a `Loop`. A generator is read in batches, so it may hold a whole data set.
                The default is the binary's own inputs.
            dequantize: Whether quantized and bfloat16 tensors come as the float32 values that they stand for. By
                default each comes in its native type, and bfloat16 as its `uint16` bits.
            graph: The graph to run, if the binary has several.

        Returns:
            For each input, the output arrays by name. They are listed by the graph's names, and are also found by the
            source model's.

        Raises:
            UsageError: There are no inputs, or they do not fit the graph.
            CheckFailed: The binary crashed or hung, and its baseline did not.

        Example:
            ::

                results = qnn.run(binary, inputs="held_out.npy", dequantize=True)
                answers = [outputs["logits"].argmax() for outputs in results]
        """
        binary = self._picked(binary, graph)
        inputs = self._revalidation.compare_if_upgrading(binary, inputs, layers=False, gives_outputs=True)
        with self._test_run.checking():
            run, outputs = run_to_arrays(self._context, binary, inputs, dequantize)
        self._test_run.keep(run, asserted=False)
        return outputs

    def run_loop(self, binary: Subject, function: Loop | LoopFunction, *, graph: str | None = None) -> Any:
        """Run your own loop around a binary, such as a decoder that feeds its outputs back. Nothing is judged.

        The built-in runner keeps the binary loaded between steps. Other runners launch it for each step.

        Args:
            binary: The binary to run.
            function: A `Loop`, or the function of one. It is given `step`, and each call of `step(inputs, graph=None)`
                runs one inference and returns its outputs by name.
            graph: The graph for the steps that name none, if the binary has several.

        Returns:
            Whatever the function returns.

        Raises:
            UsageError: The function raised, never called `step`, or took more than the loop's `max_steps`.
            CheckFailed: An `assert` in the function failed, or the binary crashed or hung and its baseline did not.

        Example:
            ::

                def generate(step):
                    state, tokens = np.load("prompt.npy"), []
                    for _ in range(7):
                        outputs = step({"state": state})
                        state = outputs["next"]
                        tokens.append(int(outputs["scores"].argmax()))
                    return tokens

                tokens = qnn.run_loop(binary, generate)
        """
        binary = self._picked(binary, graph)
        with self._test_run.noting_errors():
            loop = as_loop(function)
        self._revalidation.compare_loop_if_upgrading(binary, loop)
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
        """Compare a candidate with its baseline as `assert_bit_accurate` does, but do not fail the test if they differ.

        Args:
            candidate: The binary under test.
            baseline: The binary that it should equal. The default is the same build without P, which only a candidate
                from `build` has.
            inputs: What both run on. The default is the candidate's own inputs, or else the baseline's.
            layers: Whether the twins are compared in every layer (the default). With `False`, only the final outputs
                are compared, and no twins are needed.
            repeats: How many times the candidate runs at most, to catch a rare fault. The default is 1.
            graph: The one graph to compare. By default all are compared.

        Returns:
            The comparison, which is true only if it passed. Its `divergences` are the tensors that differ.

        Raises:
            UsageError: Inputs, a baseline or twins are missing, or the two binaries are no pair.
            CheckFailed: The candidate crashed or hung, and its baseline did not.

        Example:
            ::

                result = qnn.compare(qnn.build(model, p=13))
                if not result:
                    print(result)
        """
        check = self._bit_accuracy_check(
            candidate, baseline=baseline, inputs=inputs, layers=layers, repeats=repeats, graph=graph
        )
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
        """Assert that a candidate gives the same bytes as its baseline, in the final outputs and in every layer.

        A build with `p=0` is its own baseline, so it is not judged unless you name another.

        Args:
            candidate: The binary under test.
            baseline: The binary that it should equal. The default is the same build without P, which only a candidate
                from `build` has.
            inputs: What both run on. The default is the candidate's own inputs, or else the baseline's.
            layers: Whether the twins are compared in every layer (the default). With `False`, only the final outputs
                are compared, and no twins are needed.
            repeats: How many times the candidate runs at most, to catch a rare fault. The default is 1.
            graph: The one graph to compare. By default all are compared.

        Returns:
            The comparison, which says what was covered.

        Raises:
            CheckFailed: A tensor differs. The message names the first layer that does.
            UsageError: Inputs, a baseline or twins are missing, or the two binaries are no pair.

        Example:
            ::

                qnn.assert_bit_accurate(qnn.build(model, p=13))
                qnn.assert_bit_accurate("p13.bin", baseline="base.bin", inputs="inputs.npy", layers=False)
        """
        check = self._bit_accuracy_check(
            candidate, baseline=baseline, inputs=inputs, layers=layers, repeats=repeats, graph=graph
        )
        return self._assert([check])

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
        """Measure a binary's latency as `assert_latency` does, but do not fail the test. Budgets are optional.

        Args:
            binary: The binary to time.
            inputs: What it runs on. The default is its own inputs, or else random data. With a `Loop`, each graph is
                timed on the inputs of its own steps.
            median_ms: A budget for the median inference in the steady state, in milliseconds.
            p99_ms: A budget for the 99th percentile in the steady state, in milliseconds.
            first_ms: A budget for the first inference of a launch, in milliseconds, as the median over launches.
            load_ms: A budget for loading the binary, in milliseconds, as the median over launches.
            max_ddr_mb: A budget for the compiler's estimate of DDR traffic, in MB.
            timer: `"execute"` times the whole call (the default), and `"accelerator"` only the accelerator's part.
            soak_s: How many seconds the binary runs first, to time a warm chip. The default is 0.
            background: A shell command or a `Binary` that runs on the device meanwhile. By default nothing does.
            plan: How much to measure, by key: `launches` (default 20, at least 6), `samples` in each launch (320) and
                `time_limit_s` for one set of launches (120). With `cool_to_c`, it first waits for the NPU to cool to
                that many degrees Celsius, for at most `cool_timeout_s` (600).
            graph: The graph to time, if the binary has several.
            ops: Whether one more launch is profiled in detail, for the time by node. The default is `False`.

        Returns:
            The latency, with `median_ms`, `p99_ms` and, with `ops`, `node_ms`. Where latency is only estimated, as on
            the emulator, the first two are `None`. A loop gives the result of a graph that did not pass, or else of the
            last.

        Raises:
            UsageError: A budget is not a positive number, or the plan cannot be carried out.
            CheckFailed: The binary crashed or hung, and its baseline did not.

        Example:
            ::

                result = qnn.measure(binary, ops=True)
                print(result.median_ms, result.node_ms)
        """
        timing = Timing(
            inputs=inputs,
            median_ms=median_ms,
            p99_ms=p99_ms,
            first_ms=first_ms,
            load_ms=load_ms,
            max_ddr_mb=max_ddr_mb,
            timer=timer,
            soak_s=soak_s,
            background=background,
            plan=plan,
            ops=ops,
        )
        return self._test_run.record_each(self._latency_checks(binary, timing, graph), asserted=False)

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
        """Assert that a binary's latency is within every budget that is given. At least one has to be.

        A budget is compared with confidence bounds over many launches, so that noise does not decide. On the emulator
        nothing is timed by default: the compiler's estimate can fail a time budget, and otherwise that is not judged.

        Args:
            binary: The binary to time.
            inputs: What it runs on. The default is its own inputs, or else random data. With a `Loop`, each graph is
                timed on the inputs of its own steps.
            median_ms: A budget for the median inference in the steady state, in milliseconds.
            p99_ms: A budget for the 99th percentile in the steady state, in milliseconds.
            first_ms: A budget for the first inference of a launch, in milliseconds, as the median over launches.
            load_ms: A budget for loading the binary, in milliseconds, as the median over launches.
            max_ddr_mb: A budget for the compiler's estimate of DDR traffic, in MB.
            timer: `"execute"` times the whole call (the default), and `"accelerator"` only the accelerator's part.
            soak_s: How many seconds the binary runs first, to time a warm chip. The default is 0.
            background: A shell command or a `Binary` that runs on the device meanwhile. By default nothing does.
            plan: How much to measure, by key: `launches` (default 20, at least 6), `samples` in each launch (320) and
                `time_limit_s` for one set of launches (120). With `cool_to_c`, it first waits for the NPU to cool to
                that many degrees Celsius, for at most `cool_timeout_s` (600).
            graph: The graph to time, if the binary has several.

        Returns:
            The latency. Its `budgets` hold each statistic with its bounds and its verdict. A loop gives the result of a
            graph that did not pass, or else of the last.

        Raises:
            CheckFailed: A budget is exceeded, or the timings are too close to it to tell, which is `inconclusive`.
            UsageError: No budget is given, one is not a positive number, or the plan cannot be carried out.

        Example:
            ::

                qnn.assert_latency(binary, median_ms={"SA8650": 4.0, "SM8650": 6.5}, p99_ms=8)
        """
        timing = Timing(
            inputs=inputs,
            median_ms=median_ms,
            p99_ms=p99_ms,
            first_ms=first_ms,
            load_ms=load_ms,
            max_ddr_mb=max_ddr_mb,
            timer=timer,
            soak_s=soak_s,
            background=background,
            plan=plan,
        )
        if not timing.has_budget:
            with self._test_run.noting_errors():  # so that the record has it even if the test catches it
                raise UsageError(
                    "assert_latency has no budget to assert. Give median_ms or p99_ms, or use qnn.measure."
                )
        return self._assert(self._latency_checks(binary, timing, graph))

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
        """Assert that a candidate's median latency is at most `margin` above its baseline's.

        The two are launched in turns, so that drift affects both alike. Estimates, as on the emulator, never pass. A
        build with `p=0` is its own baseline, so it is not judged unless you name another.

        Args:
            candidate: The binary under test.
            baseline: The binary to time it against. The default is the same build without P, which only a candidate
                from `build` has.
            inputs: What both run on. The default is the candidate's own inputs, else the baseline's, else random data.
            margin: The slowdown that is allowed, as a fraction above 0 and below 1. The default, 0.05, is 5%.
            plan: How much to measure, with the keys of `assert_latency`. The default is 20 rounds of 100 samples.
            graph: The graph to time, if the binaries have several.

        Returns:
            The slowdown, with its bounds.

        Raises:
            CheckFailed: The candidate is slower than that, or too close to the margin to tell, which is `inconclusive`.
            UsageError: There is no baseline, it has the candidate's bytes, or the margin is out of range.

        Example:
            ::

                qnn.assert_not_slower(qnn.build(model, p=13), margin=0.02)
        """
        context = self._context
        candidate, baseline = self._picked_pair(candidate, baseline, graph)

        def check(subject: Subject, given: Any) -> Relative:
            against = baseline
            is_graph_of_a_loop = subject is not candidate
            if baseline is not None and is_graph_of_a_loop and unpicked_graphs(context, baseline):
                against = pick_graph(baseline, getattr(subject, "graph", None))
            return check_not_slower(context, subject, against, given, margin, plan)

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
        """Assert that a binary's layers and outputs are close to those of a reference, for each input.

        At least one of the three thresholds has to be given. A layer is judged only if it maps to a tensor of the
        reference.

        Args:
            binary: The binary under test.
            reference: An ONNX model, which runs on the host, or the name of a device, which runs the same model without
                P. The default is the ONNX model that the binary was built from.
            inputs: What both run on. The default is the binary's own inputs.
            min_sqnr_db: The lowest ratio of signal to error that any tensor may have, in dB.
            min_cosine: The lowest cosine similarity that any tensor may have, from -1 to 1.
            max_steps: The largest error that a quantized tensor may have, in quantization steps.
            layers: The layers to judge beside the final outputs: `True` for all (the default), `False` for none, which
                needs no twin, or one or several shell-style patterns.
            exclude: One or several patterns of layers and outputs to leave out. By default none is.
            alone: Whether each layer is judged only by the error that it adds, on the device's own inputs to it. The
                shipped outputs are then not judged. The default is `False`.
            graph: The graph to check, if the binary has several.

        Returns:
            The closeness, with each tensor's scores. A loop gives the result of a graph that did not pass, or else of
            the last.

        Raises:
            CheckFailed: A tensor misses a threshold. The message says where the error enters.
            UsageError: A threshold, the inputs or the reference is missing, or a pattern matches nothing.

        Example:
            ::

                qnn.assert_close(qnn.build(model), reference="float.onnx", min_sqnr_db=15)
        """
        limits = {"min_sqnr_db": min_sqnr_db, "min_cosine": min_cosine, "max_steps": max_steps}
        context = self._context

        def check(subject: Subject, given: Any) -> Closeness:
            return check_close(context, subject, reference, given, limits, layers, exclude, alone)

        return self._assert(self._by_graph(self._picked(binary, graph), inputs, check))

    def assert_footprint(self, binary: Subject, *, max_file_mb: Limit = None, max_memory_mb: Limit = None) -> Footprint:
        """Assert that a binary's file, and the memory that it says it needs, are within their budgets.

        At least one budget has to be given. Nothing is run, so this is judged on the emulator too.

        Args:
            binary: An HTP context binary, or a container of some. All of its graphs count.
            max_file_mb: A budget for the size of the file and of those that it names, in MB.
            max_memory_mb: A budget for its weights, inputs and outputs, op data and spill-fill buffer together, in MB.
                An older binary states only some of these, and can then fail this budget but never pass it.

        Returns:
            The footprint, with its `sizes`.

        Raises:
            CheckFailed: A budget is exceeded.
            UsageError: No budget is given, or the model does not run as an HTP context binary.

        Example:
            ::

                qnn.assert_footprint(binary, max_file_mb=12, max_memory_mb=40)
        """
        return self._assert([partial(check_footprint, self._context, binary, max_file_mb, max_memory_mb)])

    def assert_delegated(self, model: Model | PathLike, *, max_islands: int | Mapping[str, int] = 1) -> Delegation:
        """Assert that the HTP takes all of a model, and leaves no op to the CPU.

        Args:
            model: An ONNX or TFLite model, as a `Model` or a path.
            max_islands: Into how many separate parts on the HTP the model may be split. The default, 1, means the whole
                model. Above 1, ops may stay on the CPU.

        Returns:
            The number of `islands`, and the ops that stay `on_cpu`.

        Raises:
            CheckFailed: More is left to the CPU than that allows, or the HTP takes nothing.
            UsageError: `model` is a `Binary`, or `max_islands` is below 1.

        Example:
            ::

                qnn.assert_delegated("detector.onnx", max_islands=2)
        """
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
        """Assert that a number from this test's runs and loops, such as top-1 accuracy, is within its limits.

        At least one limit has to be given.

        Args:
            name: What records and reports call the metric.
            value: The number. NaN and infinity fail.
            at_least: The lowest value that passes.
            at_most: The highest value that passes.
            binaries: The binaries whose outputs the number came from, for or against which it counts. The default is
                the one that the test has run. A test that has run, measured or compared several has to name them.

        Returns:
            The metric, with its value and its limits.

        Raises:
            CheckFailed: The value is outside the limits.
            UsageError: No limit is given, the test has not run the binary, or it is unclear which binary is meant.

        Example:
            ::

                answers = [outputs["logits"].argmax() for outputs in qnn.run(binary, inputs=images)]
                qnn.assert_metric("top-1", np.mean(answers == labels), at_least=0.9)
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
        """Build a model at each P point, check each build for bit accuracy, and rank them by latency.

        A failed sweep does not fail the test unless you assert its result. On the emulator, builds are ranked by the
        compiler's estimates. With values for `vtcm_mb`, `o` or `hvx_threads`, every combination with every P is built,
        up to 2,000 builds, and only the best are checked. The one baseline is the model as declared, without P.

        Args:
            model: The `Model` to build, which has to have `inputs`.
            p: The P points to try. The default is every valid one.
            max_ddr_mb: Rules out builds with more estimated DDR traffic than this, in MB.
            plan: How much to measure, with the keys of `assert_latency` but for `launches`.
            graph: The graph to check and time, if the model has several.
            vtcm_mb: The VTCM sizes to try, in MB. By default only the model's own is used.
            o: The optimization levels to try, of which only 3 has P points. By default only the model's own is used.
            hvx_threads: The numbers of HVX threads to try. By default only the model's own is used.
            max_memory_mb: Rules out builds that state more memory than this, in MB.

        Returns:
            The sweep, which fails if no build is usable. Its `points` are all the builds, and `best_point` is the one
            to use, or `None` if none has won against the baseline.

        Raises:
            UsageError: The model has no inputs, a P point is not valid, or the device's backend compiles nothing.
            QnnvalError: The baseline could not be built or run.

        Example:
            ::

                result = qnn.sweep(Model("digits.onnx", inputs="digits.npy"), p=[6, 13], vtcm_mb=[4, 8])
                assert result
                print(result.best_point)
        """
        check = self._sweep_check(
            model,
            p=p,
            max_ddr_mb=max_ddr_mb,
            plan=plan,
            graph=graph,
            vtcm_mb=vtcm_mb,
            o=o,
            hvx_threads=hvx_threads,
            max_memory_mb=max_memory_mb,
        )
        result = self._test_run.record(check, asserted=False)
        if self._test_run.session.upgrade_from:
            baseline = self._picked(self.build(model), graph)
            self._revalidation.compare_if_upgrading(baseline, inputs=None, layers=True)
        return result

    def _sweep_check(self, model: Model | PathLike, **arguments: Any) -> Callable[[], Sweep]:
        """The sweep as a check to make. Under `--qnn-build-only` it is replaced by one that only builds."""
        return lambda: run_sweep(self._context, as_model(model), **arguments)
