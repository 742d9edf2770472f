"""The loops that a story's tests give as inputs. `Step.loop` says what each kind does."""

import numpy as np

from pytest_qnnval import Loop

from .story import GRAPHS
from .vendor import LATE, Lab, layers_of

MAX_STEPS = 3


def loop(kind, model, inputs):
    """Its result begins with the number of steps whose output was far off."""
    first, second = GRAPHS if model == "duo" else (None, None)
    whole = [(first, 0), (second, 0), (second, LATE)]
    plan = {"whole": whole, "never_steps": [], "never_ends": [(first, 0)] * (MAX_STEPS + 1)}.get(kind, [(first, 0)] * 2)

    def generate(step):
        state, wrong_steps = np.load(inputs)[0], 0
        for graph, push in plan:
            x = state + push
            state = step({"x": x}, graph=graph)["y"]
            wrong_steps += int(np.abs(layers_of(model, x)["y"] - state).max() > 10)
            if kind == "raises":
                raise KeyError("a mistake in the loop")
            if kind == "never_ends":
                state = x
        return [wrong_steps, state] if Lab.story.loops_return_state else [wrong_steps]

    return Loop(generate, max_steps=MAX_STEPS)
