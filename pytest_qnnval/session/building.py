"""`--qnn-build-only`: a `Bench` and a `TestRun` that make a test's builds, and never contact its device.

Each check is the real one, and runs until it asks for an executor. By then it has made its builds. Nothing is judged.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, NoReturn, SupportsFloat, cast

from ..artifacts.declarations import Binary, Inputs, Model, Recipe, as_model, layer_choice
from ..artifacts.loops import Loop, LoopFunction, as_loop
from ..artifacts.tensors import Array
from ..backends.protocol import Subject
from ..checks.context import Context
from ..checks.graphs import unpicked_graphs, with_graph
from ..checks.loops.run import load_any_graph, run_loop
from ..checks.outputs import run_a_sample
from ..checks.timing.sweep import sweep_recipes
from ..config.device import DeviceConfig
from ..config.per_device import for_device
from ..config.settings import DeviceGroup
from ..errors import BuildError, QnnvalError
from ..host.files import PathLike
from ..host.parallel import cores, in_parallel
from ..records.results import Metric, Result, Sweep
from ..scalars import plain
from .bench import Bench, Limit
from .test_run import R, TestRun

SAMPLE_INPUTS = 16
"""How many inputs of a `qnn.run` are really emulated. The outputs for the rest repeat theirs."""


class CannotGoOn(Exception):
    """The test needs a result that only its device can give."""


class _NeedsDevice(Exception):
    """A check has made its builds, and asks for an executor."""


class _Unchecked:
    """The stand-in for the result of a check that was not made. It is true, so that the test goes on."""

    def __getattr__(self, name: str) -> NoReturn:
        message = f"it reads {name!r} of a check's result"
        if name.startswith("_"):  # Python and pytest probe for such names
            raise AttributeError(message)
        raise CannotGoOn(message)


def _no_executor(*_: object) -> NoReturn:
    """End the check that asks for an executor."""
    raise _NeedsDevice


class BuildRun(TestRun):
    """One test's run for a device that is never contacted."""

    has_pretended = False
    """Whether the test has been given something that did not come from its device."""

    def _unconnected(self, device: DeviceConfig) -> Context:
        """A context that can build for a device, and cannot run anything."""
        return self._context_for(device, is_emulated=device.transport == "local", executor_of=_no_executor)

    @property
    def context(self) -> Context:
        return self._unconnected(self.group.members[0])

    @contextmanager
    def _on_other_device(self, name: str) -> Iterator[Context]:
        yield self._unconnected(self.session.settings.device(name))

    @cached_property
    def emulation(self) -> Context:
        """A context that makes the device's builds, and runs them on the build host's own emulator."""
        device = self.context.device
        host = DeviceConfig(
            name=f"emulator of {device.name}", transport="local", soc=device.soc, backend=device.backend
        )
        self.handle = self._hold(DeviceGroup(host.name, (host,)))
        return replace(self.context, executor_of=self._context_on(self.handle).executor_of)

    def record(self, check: Callable[[], R], asserted: bool = True) -> R:
        """Run a check until it needs the device, and return a stand-in for its result."""
        with self.noting_errors(), suppress(_NeedsDevice):
            check()
        self.has_pretended = True
        return cast(R, _Unchecked())

    def record_each(self, checks: Iterable[Callable[[], R]], asserted: bool = True) -> R:
        for check in checks:
            self.record(check)
        return cast(R, _Unchecked())

    def judge(self, checks: Iterable[Callable[[], R]]) -> R:
        return self.record_each(checks)

    def record_aside(self, check: Callable[[], Result]) -> bool:
        self.record(check)
        return True


class BuildingBench(Bench):
    """The `qnn` fixture under `--qnn-build-only`."""

    def __init__(self, test_run: BuildRun, points: Sequence[int] = ()) -> None:
        """`points` are the P of this test and then those of its later parametrizations, to be built together."""
        super().__init__(test_run)
        self._build_run = test_run
        self._points = points

    def _build_together(self, recipes: Sequence[Recipe]) -> None:
        """Fill the cache with builds made in parallel. One that fails is reported by whatever asks for it later."""
        backend = self._context.backend(recipes[0].model)
        cores_each = max(1, cores() // len(recipes))

        def build(recipe: Recipe) -> None:
            with suppress(QnnvalError):
                backend.build(recipe, cores_each)

        in_parallel(build, recipes, cores())

    def _load_all_of(self, binary: Binary) -> None:
        """Load every graph, twin and baseline of a binary that a check may ask for, be it only after a crash."""
        context = self._context
        by_graph = [with_graph(binary, graph) for graph in unpicked_graphs(context, binary)]
        for each in by_graph or [binary]:
            for with_twins in (True, False):
                build = context.load(each, with_twins)
                with suppress(BuildError):
                    build.baseline(with_twins)

    def _points_to_build_with(self, point: int) -> list[int]:
        """The P points to build in one go. The first of a test's parametrizations builds for all of them."""
        points = [point]
        if self._points and self._points[0] == point:
            points = list(self._points)
        if 0 not in points:
            points.append(0)  # the baseline is always built
        return points

    def build(
        self,
        model: Model | PathLike,
        *,
        p: int | Mapping[str, int] = 0,
        o: int | None = None,
        layers: bool | str | Sequence[str] = True,
    ) -> Binary:
        """Build a binary with all that a check of it may need."""
        recipe = Recipe(
            as_model(model), p=for_device(p, self._context.device, "p"), o=plain(o), layers=layer_choice(layers)
        )
        self._build_together([replace(recipe, p=point) for point in self._points_to_build_with(recipe.p)])
        binary = super().build(model, p=p, o=o, layers=layers)
        with suppress(QnnvalError):  # one that cannot be run is still a build
            self._load_all_of(binary)
        return binary

    def run(
        self, binary: Subject, *, inputs: Inputs | None = None, dequantize: bool = False, graph: str | None = None
    ) -> list[dict[str, Array]]:
        """Run a sample of the inputs on the build host's emulator.

        The test's own assertions need real outputs, or it would end before it has asked for all its builds.
        """
        binary = self._picked(binary, graph)
        inputs = self._revalidation.compare_if_upgrading(binary, inputs, layers=False)
        self._context.load(binary)
        self._build_run.has_pretended = True
        try:
            return run_a_sample(self._build_run.emulation, binary, inputs, dequantize, SAMPLE_INPUTS)
        except QnnvalError as error:
            raise CannotGoOn(f"its run could not be emulated: {error}") from None

    def run_loop(self, binary: Subject, function: Loop | LoopFunction, *, graph: str | None = None) -> Any:
        """Run the whole loop on the build host's emulator."""
        binary = self._picked(binary, graph)
        loop = as_loop(function)
        self._revalidation.compare_loop_if_upgrading(binary, loop)
        load_any_graph(self._context, binary)
        self._build_run.has_pretended = True
        try:
            _, returned = run_loop(self._build_run.emulation, binary, loop)
        except QnnvalError as error:
            raise CannotGoOn(f"its loop could not be emulated: {error}") from None
        return returned

    def assert_metric(
        self,
        name: str,
        value: SupportsFloat,
        *,
        at_least: Limit = None,
        at_most: Limit = None,
        binaries: Sequence[Subject] | None = None,
    ) -> Metric:
        """Return a stand-in at once, since a metric needs no build."""
        return self._assert([_no_executor])

    def _sweep_check(self, model: Model | PathLike, **arguments: Any) -> Callable[[], Sweep]:
        """A check that makes every build that the sweep may need, and runs none."""

        def build_all() -> NoReturn:
            recipes = sweep_recipes(self._context, as_model(model), **arguments)
            self._build_together(recipes)
            baseline = recipes[0]
            backend = self._context.backend(baseline.model)
            backend.build(baseline)  # raises if it failed, since there is no sweep without it
            for recipe in recipes:
                with suppress(BuildError):  # which the sweep will report
                    self._load_all_of(backend.build(recipe))
            raise _NeedsDevice

        return build_all
