"""A cold 17-point sweep of ResNet-18, against the time that the same sweep spends inside the vendor's calls."""

import tempfile
from pathlib import Path
from unittest.mock import patch

from pytest_qnnval import Model
from pytest_qnnval.host import child
from pytest_qnnval.host.parallel import cores
from testbed.bench import Intercept, open_bench

from .timing import seconds

COMPILING = ("dlcComposeGraphs", "graphFinalize", "contextGetBinarySize", "contextGetBinary")


def main():
    generated = Path(__file__).parent.parent / "examples/resnet18/generated"
    model = Model(generated / "resnet18.onnx", inputs=generated / "photos/chelsea.npy")
    compiling, running, real_call = [], [], child.call

    def timed_call(request, *arguments, **options):
        reply = real_call(request, *arguments, **options)
        if request["action"] == "build":
            compiling.append(sum(reply["seconds"][name] for name in COMPILING))
        return reply

    def timed_launch(job, launch):
        done = launch()
        running.append((done.load_us + sum(done.execute_us)) / 1e6)
        return done

    def sweep(folder):
        with open_bench(folder, 'cache_dir = "cache"', plugin=Intercept(timed_launch)) as qnn:
            assert qnn.sweep(model)

    with tempfile.TemporaryDirectory() as name, patch.object(child, "call", timed_call):
        wall = seconds(sweep, Path(name))
    floor = (sum(compiling) + sum(running)) / cores()
    print(
        f"{wall / floor:.3f}x the floor ({wall:.1f} s against {floor:.1f} s; "
        f"{len(compiling)} builds, {len(running)} runs)"
    )
