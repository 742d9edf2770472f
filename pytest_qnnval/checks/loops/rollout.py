"""A rollout: one run of a user's loop, whose steps are answered by a device or by a reference."""

import hashlib
import inspect
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

from ...artifacts.inputs import InputSet, prepare_inputs
from ...artifacts.interface import NamedArrays
from ...artifacts.loops import Loop, LoopTrace, StepTrace
from ...artifacts.tensors import Array
from ...backends.protocol import Build
from ...errors import UsageError
from ...host.cache import key_of
from ...wording import counted, did_you_mean, some
from ..context import Context
from ..ends import inputs_of, outputs_of
from ..graphs import with_graph
from .loop_result import fingerprint

Answerer = Callable[[Build, InputSet], dict[str, Array]]
"""Gives the outputs of a build's graph for one step's inputs, in their native types."""
_HASH_LENGTH = 16
_SECONDS_BETWEEN_PROGRESS_LINES = 5.0


class LoopFailed(UsageError):
    """The user's function raised, or did not end."""


class _StopLoop(BaseException):
    """Ends the user's function, even if that catches every `Exception`."""


@dataclass(frozen=True)
class Rollout:
    """What came of running a loop."""

    result: Any
    trace: LoopTrace
    steps: dict[str, list[InputSet]]
    """The inputs of each graph's steps, by `graph_key`. Graphs come in the order of their first steps."""


def graph_key(build: Build) -> str:
    """What tells a build's graph from the others in its file. It is empty if there are none."""
    names = build.backend.graph_names(build.binary)
    if len(names) < 2:
        return ""
    if build.shipped.graph.name in names:
        return build.shipped.graph.name
    return build.binary.graph or ""


def _hash_of_outputs(outputs: Mapping[str, Array]) -> str:
    digests = [hashlib.sha256(outputs[name].tobytes()).hexdigest() for name in sorted(outputs)]
    return key_of(digests)[:_HASH_LENGTH]


class _Stepper:
    """The `step` that a loop is given. Its first error ends the loop, whatever the loop makes of that."""

    def __init__(
        self, context: Context, loop: Loop, build: Build, default_graph: str | None, answer: Answerer, folder: Path
    ) -> None:
        self._context = context
        self._loop = loop
        self._build = build
        self._default_graph = default_graph
        self._answer = answer
        self._folder = folder
        self._graphs: dict[str | None, tuple[str, Build]] = {}
        self._next_line_at = time.monotonic()
        self.traces: list[StepTrace] = []
        self.steps: dict[str, list[InputSet]] = {}
        self.error: Exception | None = None
        self.has_ended = False

    def __call__(self, inputs: Any, graph: str | None = None) -> dict[str, Array]:
        if self.has_ended:
            raise UsageError(f"step was called after {self._loop} had returned. Make every step inside the loop.")
        if self.error is None:
            try:
                return self._step(inputs, graph)
            except Exception as error:
                self.error = error
        raise _StopLoop

    def _step(self, inputs: Any, graph: str | None) -> dict[str, Array]:
        number = len(self.traces)
        if number == self._loop._max_steps:
            raise LoopFailed(
                f"{self._loop} has not ended after {counted(number, 'step')}. Bound it, or raise Loop's max_steps."
            )
        if time.monotonic() >= self._next_line_at:
            self._next_line_at = time.monotonic() + _SECONDS_BETWEEN_PROGRESS_LINES
            self._context.progress(f"running {self._loop} on {self._build.shipped.label}: step {number:,}")
        key, build = self._graph(graph, number)
        input_set = self._input_set(build, inputs, number)
        outputs = self._answer(build, input_set)
        self.steps.setdefault(key, []).append(input_set)
        digest = input_set.digest[:_HASH_LENGTH]
        self.traces.append(StepTrace(build.shipped.graph.name, digest, _hash_of_outputs(outputs)))
        return NamedArrays(outputs, outputs_of(build).by_source_name())

    def _graph(self, name: str | None, number: int) -> tuple[str, Build]:
        """The `graph_key` and the build of the graph that step `number` names. Each graph is loaded once."""
        if name is None:
            name = self._default_graph
        elif not isinstance(name, str):
            raise UsageError(f"In step {number}, graph must be a name, not {name!r}.")
        if name not in self._graphs:
            build = self._load(name, number)
            self._graphs[name] = (graph_key(build), build)
        return self._graphs[name]

    def _load(self, name: str | None, number: int) -> Build:
        build = self._build
        names = build.backend.graph_names(build.binary)
        if name is None and len(names) > 1:
            raise UsageError(
                f"Step {number} names no graph, and {build.shipped.label} holds {some(names, 12)}. "
                f"Pick one, as in step(inputs, graph={names[0]!r})."
            )
        if name is None or name == build.binary.graph:
            return replace(build, twins=())
        if not names:
            hint = did_you_mean(name, [build.shipped.graph.name])
            raise UsageError(f"Step {number} names the graph {name!r}, but {build.shipped.label} has only one. {hint}")
        return build.backend.load(with_graph(build.binary, name))

    def _input_set(self, build: Build, inputs: Any, number: int) -> InputSet:
        """Write one step's inputs to files. They must be those of exactly one inference."""
        label = f"step {number}"
        given = prepare_inputs(inputs, inputs_of(build), self._context.site.folders, self._folder, label)
        first, *others = islice(given, 2)
        if others:
            shapes = some(f"{spec.name!r} {list(spec.shape)}" for spec in build.shipped.graph.inputs)
            raise UsageError(
                f"Step {number} was given the inputs of several inferences, or a state that has grown. A step makes "
                f"one inference, on tensors of fixed shapes: {shapes}."
            )
        return replace(first, label=label, step=number)


def _failure_of(loop: Loop, error: Exception, steps_made: int) -> LoopFailed:
    """The error to report when the user's own function has raised."""
    when = f"after step {steps_made - 1}" if steps_made else "before its first step"
    words = f": {error}" if str(error) else ""
    return LoopFailed(f"{loop} raised {type(error).__name__} {when}{words}")


def _call(loop: Loop, stepper: _Stepper) -> Any:
    """Call the user's function, and return its result. The error of a step wins over the function's own."""
    result = None
    try:
        result = loop._function(stepper)
    except _StopLoop:
        pass
    except Exception as error:
        if stepper.error is None:
            raise _failure_of(loop, error, len(stepper.traces)) from error
    finally:
        stepper.has_ended = True
    if stepper.error:
        raise stepper.error
    if inspect.isgenerator(result) or inspect.iscoroutine(result):
        result.close()
        raise UsageError(f"{loop} gives a {type(result).__name__}, whose steps are not made. Return the result.")
    if not stepper.traces:
        raise UsageError(f"{loop} never calls step, so nothing was run.")
    return result


def roll_out(
    context: Context,
    loop: Loop,
    build: Build,
    default_graph: str | None,
    answer: Answerer,
    folder: Path,
    by_reference: bool = False,
) -> Rollout:
    """Run a loop over the graphs of a build's file. Each step's inputs are copied into `folder`."""
    stepper = _Stepper(context, loop, build, default_graph, answer, folder)
    result = _call(loop, stepper)
    digest, text = fingerprint(result)
    trace = LoopTrace(tuple(stepper.traces), digest, text, by_reference)
    steps = {}
    for key, input_sets in stepper.steps.items():
        steps[key] = [replace(input_set, loop=trace) for input_set in input_sets]
    return Rollout(result, trace, steps)
