"""What it costs to judge each layer of ResNet-18 alone, against the cumulative check."""

import tempfile
from functools import partial
from pathlib import Path
from statistics import median

from pytest_qnnval import Model
from testbed.bench import open_bench

from .timing import in_turns


def main():
    generated = Path(__file__).parent.parent / "examples/resnet18/generated"
    with tempfile.TemporaryDirectory() as folder, open_bench(Path(folder)) as qnn:
        binary = qnn.build(Model(generated / "resnet18.onnx", inputs=generated / "photos/chelsea.npy"))
        check = partial(qnn.assert_close, binary, min_sqnr_db=10)
        times = in_turns(5, alone=partial(check, alone=True), cumulative=check)
    alone, cumulative = map(median, times.values())
    print(f"{alone / cumulative:.2f}x the cumulative check ({alone:.1f} s against {cumulative:.1f} s)")
