"""A small model with state, faults that only a late step reaches, and the loops that drive it."""

import numpy as np

from .models import node, save, weights

WIDTH = 32
CEILINGS = ("first", "second", "third")


def counter(path, fault_in=None, fault_at=None, rows=1):
    """Each step adds 1 to a state that goes through three ceilings. A fault lowers one, for a step to reach."""
    nodes = [node("Add", ["state", "one"], ["grown"], name="grow")]
    constants = {"one": np.ones((rows, WIDTH), np.float32), "w": weights(WIDTH, WIDTH, seed=1) / 64}
    source = "grown"
    for name in CEILINGS:
        constants[f"{name}_limit"] = np.full((rows, WIDTH), fault_at + 1 if name == fault_in else 60_000, np.float32)
        nodes.append(node("Min", [source, f"{name}_limit"], [name], name=f"{name}_ceiling"))
        source = name
    nodes += [node("Abs", [source], ["next"], name="keep"), node("MatMul", ["next", "w"], ["scores"], name="score")]
    shape = [rows, WIDTH]
    return save(path, nodes, {"state": shape}, {"next": shape, "scores": shape}, constants)


def start(rows=1):
    return np.tile(np.linspace(0, 0.75, WIDTH, dtype=np.float32), (rows, 1))


def counting(steps):
    def generate(step):
        state, tokens = start(), []
        for _ in range(steps):
            outputs = step({"state": state})
            state = outputs["next"]
            tokens.append(int(outputs["scores"].argmax()))
        return tokens

    return generate


def prefill_and_decode(folder, **fault):
    """Two graphs with the same weights. The fault is in the second."""
    folder.mkdir(exist_ok=True)
    return [counter(folder / "prefill.onnx", rows=4), counter(folder / "decode.onnx", **fault)]


def decoding(steps):
    def generate(step):
        state = step({"state": start(4)}, graph="prefill")["next"][-1:]
        for _ in range(steps - 1):
            state = step({"state": state}, graph="decode")["next"]
        return state

    return generate
