"""A test that is run only for its builds: each check goes as far as it can without the device, and judges nothing."""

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


class CannotGoOn(Exception):
    """The test needs a result that only its device can give."""


class _NeedsDevice(Exception):
    """A check has made its builds, and asks for an executor."""


class _Unchecked:
    """What a check gives in place of its result. It is true, so that the test goes on."""

    def __getattr__(self, name: str) -> NoReturn:
        raise (AttributeError if name.startswith("_") else CannotGoOn)(f"it reads {name!r} of a check's result")


def _no_executor(*_: object) -> NoReturn:
    raise _NeedsDevice


class BuildRun(TestRun):
    """One test's run for a device that is never contacted."""

    has_pretended = False
    """Whether the test has been given something that did not come from its device."""

    def _unconnected(self, device: DeviceConfig) -> Context:
        return self._context_for(device, device.transport == "local", _no_executor)

    @property
    def context(self) -> Context:
        return self._unconnected(self.group.members[0])

    @contextmanager
    def _on_other_device(self, name: str) -> Iterator[Context]:
        yield self._unconnected(self.session.settings.device(name))

    @cached_property
    def emulation(self) -> Context:
        """The device's builds, on the build host's own emulator."""
        device = self.context.device
        host = DeviceConfig(
            name=f"emulator of {device.name}", transport="local", soc=device.soc, backend=device.backend
        )
        self.handle = self._hold(DeviceGroup(host.name, (host,)))
        return replace(self.context, executor_of=self._context_on(self.handle).executor_of)

    def record(self, check: Callable[[], R], asserted: bool = True) -> R:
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
    """`qnn` under `--qnn-build-only`."""

    def __init__(self, test_run: BuildRun, points: Sequence[int] = ()) -> None:
        """`points` are this test's P and then those of the tests that follow with its body, to be built together."""
        super().__init__(test_run)
        self._build_run = test_run
        self._points = points

    def _build_together(self, recipes: Sequence[Recipe]) -> None:
        """One that fails is reported by whatever asks for it."""
        backend = self._context.backend(recipes[0].model)

        def build(recipe: Recipe) -> None:
            with suppress(QnnvalError):
                backend.build(recipe, max(1, cores() // len(recipes)))

        in_parallel(build, recipes, cores())

    def _load(self, binary: Binary) -> None:
        """With every graph, twin and baseline that a check may ask for, be it only after a crash."""
        context = self._context
        for each in [with_graph(binary, graph) for graph in unpicked_graphs(context, binary)] or [binary]:
            for with_twins in (True, False):
                build = context.load(each, with_twins)
                with suppress(BuildError):
                    build.baseline(with_twins)

    def build(
        self,
        model: Model | PathLike,
        *,
        p: int | Mapping[str, int] = 0,
        o: int | None = None,
        layers: bool | str | Sequence[str] = True,
    ) -> Binary:
        recipe = Recipe(as_model(model), for_device(p, self._context.device, "p"), plain(o), layer_choice(layers))
        points = self._points if recipe.p in self._points[:1] else [recipe.p]
        self._build_together([replace(recipe, p=point) for point in [*points, *[0] * (0 not in points)]])
        binary = super().build(model, p=p, o=o, layers=layers)
        with suppress(QnnvalError):  # one that cannot be run is still a build
            self._load(binary)
        return binary

    def run(
        self, binary: Subject, *, inputs: Inputs | None = None, dequantize: bool = False, graph: str | None = None
    ) -> list[dict[str, Array]]:
        """The test's own assertions need real outputs, or it would end before it has asked for all its builds."""
        binary = self._picked(binary, graph)
        inputs = self._revalidation.compare(binary, inputs, layers=False)
        self._context.load(binary)
        self._build_run.has_pretended = True
        try:
            return run_a_sample(self._build_run.emulation, binary, inputs, dequantize, SAMPLE_INPUTS)
        except QnnvalError as error:
            raise CannotGoOn(f"its run could not be emulated: {error}") from None

    def run_loop(self, binary: Subject, function: Loop | LoopFunction, *, graph: str | None = None) -> Any:
        binary, loop = self._picked(binary, graph), as_loop(function)
        self._revalidation.compare_free_run(binary, loop)
        load_any_graph(self._context, binary)
        self._build_run.has_pretended = True
        try:
            return run_loop(self._build_run.emulation, binary, loop)[1]
        except QnnvalError as error:
            raise CannotGoOn(f"its loop could not be emulated: {error}") from None

    def assert_metric(
        self,
        name: str,
        value: SupportsFloat,
        *,
        at_least: Limit = None,
        at_most: Limit = None,
        binaries: Sequence[Subject] | None = None,
    ) -> Metric:
        return self._assert([_no_executor])

    def _sweep_check(self, model: Model | PathLike, **arguments: Any) -> Callable[[], Sweep]:
        def build_all() -> NoReturn:
            recipes = sweep_recipes(self._context, as_model(model), **arguments)
            self._build_together(recipes)
            backend = self._context.backend(recipes[0].model)
            backend.build(recipes[0])
            for recipe in recipes:
                with suppress(BuildError):  # which the sweep will report
                    self._load(backend.build(recipe))
            raise _NeedsDevice

        return build_all
