"""Rolling a loop out on a device, with its binary loaded once where the runner can do that."""

import secrets
import shutil
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from ...artifacts.inputs import InputSet
from ...artifacts.loops import Loop
from ...artifacts.programs import Program
from ...artifacts.tensors import Array, TensorSpec
from ...backends.protocol import Build
from ...runners.executor import Executor, KeepsLoaded, Outputs, Step, pull_everything
from ..blame import run_or_blame
from ..context import Context
from ..ends import in_graph_order, take_array
from .rollout import LoopFailed, Rollout, roll_out

Watcher = Callable[[Build, InputSet, Outputs], None]
"""A function that is shown each step while its files are still there."""


class _Steps:
    """Answers a loop's steps on one executor. It loads each context when a step first needs it."""

    def __init__(self, executor: Executor, stack: ExitStack, watch: Watcher | None, spent_inputs: Path | None) -> None:
        self._executor = executor
        self._stack = stack
        self._watch = watch
        self._spent_inputs = spent_inputs
        """A folder of inputs to delete after each step."""
        self._steps: dict[Path, Step] = {}
        self._output_specs: dict[str, list[TensorSpec]] = {}

    def answer(self, build: Build, input_set: InputSet) -> dict[str, Array]:
        """Run one step, and return its outputs by name."""
        program = build.shipped
        if program.path not in self._steps:
            self._steps[program.path] = self._open(program)
        outputs = self._steps[program.path](program, input_set)
        if self._watch:
            self._watch(build, input_set, outputs)
        if self._spent_inputs:
            shutil.rmtree(self._spent_inputs, ignore_errors=True)
        if program.identity not in self._output_specs:
            self._output_specs[program.identity] = in_graph_order(build)
        specs = self._output_specs[program.identity]
        return {spec.name: take_array(spec, outputs.files[0, spec.name]) for spec in specs}

    def _open(self, program: Program) -> Step:
        """A function that runs one step: on the loaded program if the runner can keep it, and else by a launch."""
        executor = self._executor
        if isinstance(executor, KeepsLoaded) and executor.can_stay_loaded(program):
            return self._stack.enter_context(executor.loaded(program))
        executor.warnings.append(
            f"The runner {executor.runner_name!r} cannot keep {program.label} loaded, so running the loop cost a "
            "launch for each step."
        )
        return self._launch

    def _launch(self, program: Program, input_set: InputSet) -> Outputs:
        return self._executor.outputs(program, [input_set], pull_everything)


def roll_on(
    context: Context,
    executor: Executor,
    build: Build,
    loop: Loop,
    default_graph: str | None,
    keep_inputs: bool = True,
    watch: Watcher | None = None,
    by_reference: bool = False,
) -> Rollout:
    """Run a loop, with its steps answered by a build on an executor.

    Without `keep_inputs`, a step's files are deleted at once, so the steps cannot be replayed.
    """
    folder = context.folders.scratch / secrets.token_hex(8)
    try:
        with ExitStack() as stack:
            steps = _Steps(executor, stack, watch, spent_inputs=None if keep_inputs else folder)
            return roll_out(context, loop, build, default_graph, steps.answer, folder, by_reference)
    except LoopFailed:
        executor.require_intact_files()  # what a damaged binary gives can make a sound loop raise, or never end
        raise


def roll_or_blame(
    context: Context,
    build: Build,
    loop: Loop,
    default_graph: str | None,
    keep_inputs: bool = True,
    watch: Watcher | None = None,
) -> Rollout:
    """Run a loop on a build that is being judged. A crash is its own only if its baseline survives the whole loop."""
    executor = context.executor(build)

    def roll(program: Program) -> Rollout:
        if program is build.shipped:
            return roll_on(context, executor, build, loop, default_graph, keep_inputs, watch)
        baseline = build.baseline()
        assert baseline
        return roll_on(context, executor, baseline, loop, default_graph, keep_inputs=False)

    return run_or_blame(context, build, build.shipped, roll)
