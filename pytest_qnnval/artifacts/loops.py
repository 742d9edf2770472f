"""`Loop`, the user's own loop around a model with state, and the trace of hashes that one run of it leaves."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

import msgspec

from ..errors import UsageError
from ..scalars import is_integer, plain
from .tensors import Array

MAX_STEPS = 5000


class StepFunction(Protocol):
    """The `step` argument of a loop. It runs one inference, and gives the outputs by name in their native types."""

    def __call__(self, inputs: Any, graph: str | None = None) -> Mapping[str, Array]: ...


LoopFunction = Callable[[StepFunction], Any]


class Loop:
    """Your own function that runs a model with state step by step, to be given as the inputs of a check.

    A check runs the function once, on the baseline or the reference (a latency check, on the binary itself), and gives
    the inputs of each step to everything that it compares. So an early error cannot steer the later steps.

    Args:
        function: It takes one argument, `step`. `step(inputs, graph=None)` runs one inference, and gives the outputs by
            name. What the function returns is the loop's result. It may be called more than once, and must then do the
            same for the same outputs, so seed any sampler inside it.
        max_steps: The most steps that the loop may take. One that asks for more is taken never to end, and the check
            raises `UsageError`. The default is 5,000.

    Raises:
        UsageError: If `function` cannot be called, or `max_steps` is not a positive whole number.

    Example:
        ::

            def three_steps(step):
                state = np.zeros((1, 64), np.float32)
                for _ in range(3):
                    state = step({"state": state})["next"]
                return state.argmax()

            def test_bit_accurate(qnn):
                qnn.assert_bit_accurate(qnn.build(model, p=6), inputs=Loop(three_steps))
    """

    def __init__(self, function: LoopFunction, *, max_steps: int = MAX_STEPS) -> None:
        if not callable(function):
            raise UsageError(
                f"A loop is a function that takes `step`, not {type(function).__name__}. Give it without calling it."
            )
        if not (is_integer(plain(max_steps)) and max_steps > 0):
            raise UsageError(f"max_steps must be a whole number above 0, not {max_steps!r}.")
        self._function = function
        self._max_steps = int(max_steps)

    def __repr__(self) -> str:
        name = getattr(self._function, "__name__", type(self._function).__name__)
        return f"Loop({name})"


def as_loop(function: Loop | LoopFunction) -> Loop:
    """The Loop that an argument is, or one around the function that it is."""
    return function if isinstance(function, Loop) else Loop(function)


class StepTrace(msgspec.Struct, frozen=True, array_like=True):
    """One step of a loop: its graph, and short hashes of what went in and what came out."""

    graph: str
    inputs: str
    outputs: str


class LoopTrace(msgspec.Struct, frozen=True):
    """The hashes of one run of a loop, which are enough to find the step at which another run parts from it."""

    steps: tuple[StepTrace, ...]
    result: str | None
    """A hash of what the loop returned. None if that was nothing, or nothing that can be compared."""
    result_text: str
    by_reference: bool = False
    """Whether a reference answered the steps, so that they show nothing of the binary."""

    def first_other_input(self, other: "LoopTrace") -> int | None:
        """The first step that the two runs gave other inputs, or that only one of them made."""
        for number, (mine, theirs) in enumerate(zip(self.steps, other.steps, strict=False)):
            if (mine.graph, mine.inputs) != (theirs.graph, theirs.inputs):
                return number
        if len(self.steps) != len(other.steps):
            return min(len(self.steps), len(other.steps))
        return None

    def first_other_output(self, other: "LoopTrace") -> int | None:
        """The first step that gave other outputs for the same inputs."""
        for number, (mine, theirs) in enumerate(zip(self.steps, other.steps, strict=False)):
            if (mine.graph, mine.inputs) != (theirs.graph, theirs.inputs):
                return None
            if mine.outputs != theirs.outputs:
                return number
        return None
