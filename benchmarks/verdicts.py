"""Do verdicts hold on real, noisy emulator samples? Each check is made 20 times."""

import tempfile
from collections import Counter
from pathlib import Path

from pytest_qnnval import Model
from testbed import models
from testbed.bench import TIMED, open_bench

REPEATS = 20
PLAN = {"launches": 6, "samples": 40}


def convolutions(path, count):
    nodes = [models.node("Conv", [f"t{n}", f"w{n}"], [f"t{n + 1}"], pads=[1] * 4) for n in range(count)]
    constants = {f"w{n}": models.weights(8, 8, 3, 3, seed=n) for n in range(count)}
    return Model(models.save(path, nodes, {"t0": [1, 8, 4, 4]}, {f"t{count}": [1, 8, 4, 4]}, constants))


def main():
    with tempfile.TemporaryDirectory() as name, open_bench(Path(name), TIMED) as qnn:
        small, large = convolutions(f"{name}/small.onnx", 1), convolutions(f"{name}/large.onnx", 16)
        baseline, equal, slower = (
            qnn.build(model, p=p, layers=False) for model, p in ((small, 0), (small, 1), (large, 0))
        )
        typical = qnn.measure(baseline, plan={**PLAN, "launches": 20}).median_ms

        def relative(candidate):
            try:
                return qnn.assert_not_slower(candidate, baseline=baseline, plan=PLAN)
            except AssertionError as error:
                return error

        relative(slower)
        print(f"typical time {typical:.3g} ms; the slower model takes {1 + qnn.test_run.results[-1].slowdown:.1f}x")
        checks = {
            "median budget of 2x": lambda: qnn.measure(baseline, median_ms=2 * typical, plan=PLAN),
            "median budget of 0.5x": lambda: qnn.measure(baseline, median_ms=typical / 2, plan=PLAN),
            "slower model, relative": lambda: relative(slower),
            "equal build, relative": lambda: relative(equal),
        }
        for title, check in checks.items():
            print(f"{title}: {dict(Counter(str(check().verdict) for _ in range(REPEATS)))}", flush=True)


if __name__ == "__main__":
    main()
