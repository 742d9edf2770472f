"""`Bench` as the command line uses it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ..artifacts.declarations import Binary, Inputs, Model, Recipe
from ..backends.protocol import Subject
from ..backends.shipped import recipe_like
from ..checks.accuracy.folders import compare_folders
from ..checks.doctor import Step, examine
from ..checks.outputs import run_to_folder
from ..checks.releases import in_release_order, walk_releases
from ..checks.upgrade import check_upgrade
from ..config.sdk import Sdk
from ..errors import BuildError, QnnvalError, UsageError, Verdict
from ..records.lookup import Stored
from ..records.results import Comparison, Run, Sweep, Upgrade
from . import gate
from .bench import Bench, R
from .reducing import reduce_to_folder

__all__ = ["CommandBench", "Step", "in_release_order"]


class CommandBench(Bench):
    """The `Bench` of the `qnnval` command, with the checks that only commands make.

    A command reports all that it finds, so here a failed check does not raise.
    """

    def _assert(self, checks: Iterable[Callable[[], R]]) -> R:
        return self._test_run.record_each(checks)

    def write_outputs(self, binary: Subject, inputs: Inputs | None, folder: Path) -> Run:
        """Run a binary, and write its outputs into a folder."""
        return self._test_run.record(partial(run_to_folder, self._context, binary, inputs, folder), asserted=False)

    def compare_folders(self, baseline: Path, candidate: Path) -> Comparison:
        """Check two folders of outputs for bit accuracy. This needs no device."""
        gate.admit_result_folders(self._test_run.session.settings)
        return self._assert([partial(compare_folders, baseline, candidate, self._test_run.evidence)])

    def assert_sweep(self, model: Model, **arguments: Any) -> Sweep:
        """Make a sweep whose verdict is the command's. `arguments` are those of `Bench.sweep`."""
        return self._assert([self._sweep_check(model, **arguments)])

    def upgrade(
        self,
        old_sdk: Sdk,
        recipe: Recipe,
        *,
        p: int | None,
        shipped: Binary | None,
        budgets: Mapping[str, Any] | None,
        releases: Sequence[Sdk] = (),
    ) -> Model:
        """Find what the new SDK changes, then check the pinned P and the budgets on it. Returns the model as built.

        `shipped` is a binary to start from in place of a build with the old SDK, and gives the P unless `p` does.
        `releases` are those from the old SDK to the new one, if each is to be compared with the one before it.
        """
        context = self._context
        layers = bool(recipe.layers)
        backend = context.backend(recipe.model)
        if not backend.compiles:
            raise UsageError(f"The SDK compiles nothing for {backend.title}, so it has no upgrade to check.")
        if shipped:
            recipe, warnings = recipe_like(context.load(shipped), recipe.model, p, layers)
        else:
            recipe, warnings = replace(recipe, p=p or 0), []

        def check(binary: Binary) -> Upgrade:
            result = check_upgrade(context, old_sdk, binary, None, layers, shipped)
            result.warnings += warnings
            if releases:
                result.take_releases(walk_releases(context, recipe, releases))
            return result

        # A pinned P that no longer builds is a failure, and a reason to go on to the sweep.
        with suppress(BuildError), self._test_run.noting_errors():
            binary = backend.build(recipe)
            self._assert([partial(check, binary)])
            if recipe.p:
                self.assert_bit_accurate(binary, layers=layers)
            if budgets:
                self.assert_latency(binary, **budgets)
        return recipe.model

    def reduce(self, stored: Stored, case: Path, output: Path, time_limit_s: float) -> tuple[Verdict, list[str]]:
        """Write a small folder that shows a failure. Returns the verdict, and lines that say what it holds."""
        return reduce_to_folder(self._context, stored, case, output, time_limit_s)

    def examine(self) -> list[Step]:
        """Check, step by step, whether the device is fit to validate on."""
        try:
            context = self._context
        except QnnvalError as error:
            return [Step("connection", error.verdict, str(error))]
        assert self._test_run.handle
        return list(examine(context, self._test_run.handle))
