"""One board, and the scenarios that are played on it: checks of builds whose truth is known."""

import shutil
from contextlib import suppress

import numpy as np

from pytest_qnnval import Loop, Model, Verdict
from pytest_qnnval.errors import QnnvalError
from pytest_qnnval.records.results import Sweep
from testbed import models
from testbed.bench import open_bench

TIMEOUT = 6
# Storage that rots leaves a file's dates as they were, so this board's stat shows none.
_STAT_WITHOUT_DATES = '#!/bin/sh\nfor a; do shift; set -- "$@" "${a//%[yz]/0}"; done; exec /bin/stat "$@"\n'
_INPUTS = np.random.default_rng(0).normal(size=(2, 1, 32)).astype(np.float32)
_PLAN = {"launches": 6, "samples": 8}
_STEPS = 3


def _model(folder, seed):
    """All have one name, and so one graph, so that each can take another's place."""
    folder.mkdir(exist_ok=True)
    nodes = [models.node("MatMul", ["x", "w"], ["h"]), models.node("Sigmoid", ["h"], ["y"])]
    constants = {"w": models.weights(32, 32, seed=seed)}
    path = models.save(folder / "net.onnx", nodes, {"x": [1, 32]}, {"y": [1, 32]}, constants)
    return Model(path, inputs=_INPUTS)


class Lab:
    def __init__(self, board, folder, keys):
        self.board = board
        self.folder = folder
        self._keys = keys
        self.commands = {}
        """How many commands each scenario takes, once they have been counted."""
        self.link = None
        """That of the scenario which is being played, if it counts commands."""
        self.disk = board.mounted_path("/disk")
        self.store = self.disk / "qnnval-2000/store"
        stat = board.path("/tmp/no-dates/stat")
        stat.parent.mkdir(exist_ok=True)
        stat.write_text(_STAT_WITHOUT_DATES)
        stat.chmod(0o755)
        self.model = _model(folder, seed=1)
        with open_bench(folder, '[devices.host]\ntransport = "local"\nsoc = "SA8650"\n') as qnn:
            self.baseline = qnn.build(self.model, layers=False)
            self.good = qnn.build(self.model, p=6, layers=False)
            self.wrong = qnn.build(_model(folder / "wrong", seed=2), p=6, layers=False)
            swept = qnn.build(self.model, p=6)
            self.rotten_candidate = qnn.build(_model(folder / "a", seed=3), p=6, layers=False).path.read_bytes()
            self.rotten_baseline = qnn.build(_model(folder / "b", seed=4), layers=False).path.read_bytes()
        self.candidates = {each.path.read_bytes() for each in (self.good, self.wrong, swept)}

    def table(self, board, latency=None):
        env = {"PATH": "/tmp/no-dates:/opt/tools"}
        return board.table(workdir="/disk", timeout=TIMEOUT, env=env, latency=latency, **self._keys)

    def copies_of(self, contents):
        copies = []
        for file in self.store.glob("*/context.bin"):
            with suppress(OSError):
                if file.read_bytes() in contents:
                    copies.append(file)
        return copies

    def remove_models(self):
        """So that the next run has to push its binaries and inputs, but not the runtime."""
        for file in [*self.store.glob("*/context.bin"), *self.store.glob("*/input.raw")]:
            shutil.rmtree(file.parent)

    def play(self, scenario, plugin):
        """For each check of a scenario, its true verdict, the one that it got, and its words."""
        found = []
        self.link = plugin
        devices = self.table(self.board, "measured" if scenario == "latency" else None)
        with open_bench(self.folder, devices, plugin=plugin) as qnn:
            for truth, check in SCENARIOS[scenario]:
                try:
                    result = check(qnn, self)
                    found.append((truth, _verdict_of(result), str(result)))
                except QnnvalError as error:
                    found.append((truth, error.verdict, str(error)))
        return found


def _verdict_of(result):
    if not isinstance(result, Sweep):
        return result.verdict
    is_blamed = any(point.status in ("differs", "does not run") for point in result.points)
    return Verdict.FAIL if is_blamed else Verdict.PASS


def _compare(qnn, lab, candidate):
    return qnn.assert_bit_accurate(candidate, baseline=lab.baseline, inputs=lab.model.inputs, layers=False)


def _close(qnn, lab, binary):
    return qnn.assert_close(binary, reference=lab.model.path, inputs=lab.model.inputs, min_sqnr_db=40, layers=False)


def _time(qnn, lab):
    """A frozen board would break these budgets, and a busy host would not."""
    return qnn.assert_latency(lab.good, median_ms=900, first_ms=3000, plan=_PLAN)


def _loop(lab):
    def generate(step):
        states = [_INPUTS[0]]
        for number in range(_STEPS):
            if number and lab.link:
                lab.link.pass_moment()
            states.append(step({"x": states[-1]})["y"])
        return states

    return Loop(generate)


def _run_loop(qnn, lab):
    """Every step is held to the truth, since one that is lost or made twice would hardly show in the last."""
    truth = [_INPUTS[0]]
    for _ in range(_STEPS):
        truth.append(1 / (1 + np.exp(-truth[-1] @ models.weights(32, 32, seed=1))))
    states = qnn.run_loop(lab.good, _loop(lab))
    return qnn.assert_metric("error", np.abs(np.subtract(states, truth)).max(), at_most=0.01)


def _compare_loop(qnn, lab, candidate):
    return qnn.assert_bit_accurate(candidate, baseline=lab.baseline, inputs=_loop(lab), layers=False)


SCENARIOS = {
    "bit accuracy": [
        (Verdict.PASS, lambda qnn, lab: _compare(qnn, lab, lab.good)),
        (Verdict.FAIL, lambda qnn, lab: _compare(qnn, lab, lab.wrong)),
    ],
    "closeness": [
        (Verdict.PASS, lambda qnn, lab: _close(qnn, lab, lab.good)),
        (Verdict.FAIL, lambda qnn, lab: _close(qnn, lab, lab.wrong)),
    ],
    "latency": [(Verdict.PASS, _time)],
    "sweep": [(Verdict.PASS, lambda qnn, lab: qnn.sweep(lab.model, p=[6]))],
    "loop": [
        (Verdict.PASS, _run_loop),
        (Verdict.PASS, lambda qnn, lab: _compare_loop(qnn, lab, lab.good)),
        (Verdict.FAIL, lambda qnn, lab: _compare_loop(qnn, lab, lab.wrong)),
    ],
}
