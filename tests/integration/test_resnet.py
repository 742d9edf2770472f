"""The pretrained ResNet-18 of the examples."""

from pathlib import Path

import onnx
import pytest

from pytest_qnnval import CheckFailed, Model
from pytest_qnnval.runners import Launch
from testbed.bench import TIMED, Intercept
from tests.environment import resnet_folder


@pytest.fixture
def resnet():
    return Model(resnet_folder() / "resnet18.onnx", inputs=resnet_folder() / "photos/chelsea.npy")


def test_it_sees_the_cat(emulator, resnet):
    (outputs,) = emulator.run(emulator.build(resnet, layers=False))
    assert outputs["logits"].argmax() in range(281, 286)


def test_a_memory_budget_changes_the_winner_of_a_sweep(bench, resnet):
    def scripted(job, launch):
        """The emulator's times say nothing, so P=13 is made the fastest, and P=6 the next."""
        if job.keep_outputs:
            return launch()
        time = {"resnet18 P=13": 800.0, "resnet18 P=6": 900.0}.get(job.program.label, 1000.0)
        return Launch(job.count, execute_us=[time] * job.count)

    qnn = bench(TIMED, plugin=Intercept(scripted))
    free = qnn.sweep(resnet, p=[6, 13])
    memory = {point.p: point.sizes.memory_mb for point in free.points}
    assert (free.best, memory[6] < memory[13], f"{memory[6]:.3f}" in free.details[2]) == (13, True, True)
    assert qnn.sweep(resnet, p=[6, 13], max_memory_mb=memory[6]).best == 6


def test_a_changed_channel_is_named_first(emulator, resnet):
    faulty = emulator.build(resnet_folder() / "resnet18_faulty.onnx", p=13)
    result = emulator.compare(faulty, baseline=emulator.build(resnet))
    assert [d.source for d in result.divergences if d.origin] == ["layer2.1.conv1/Conv"]
    assert result.divergences[0].origin
    assert "36 of 36 layers" in str(result)


def test_alone_only_the_changed_layer_is_over_one_step(emulator, resnet):
    assert "36 of 36 layers" in emulator.assert_close(emulator.build(resnet), max_steps=1, alone=True).summary
    faulty = emulator.build(resnet_folder() / "resnet18_faulty.onnx", p=13)
    with pytest.raises(CheckFailed):
        emulator.assert_close(faulty, reference=resnet, inputs=resnet.inputs, max_steps=1, alone=True)
    result = emulator.test_run.results[-1]
    assert [row.source for row in result.layers if not row.within] == ["layer2.1.conv1/Conv"]
    assert sum((row.cumulative.steps or 0) > 1 for row in result.layers) > 25


@pytest.mark.thorough
def test_the_changed_convolution_is_cut_out_with_no_other_weights(qnnval, resnet):
    for name, p in (("resnet18", 0), ("resnet18_faulty", 13)):
        qnnval("build", resnet_folder() / f"{name}.onnx", "-o", f"{p}.bin", "--p", p, "--layers")
    qnnval("compare", "0.bin", "13.bin", "--inputs", resnet.inputs)
    done = qnnval("reduce", "qnnval-results", "-o", "cut")
    assert done.out.startswith("reduced to 1 op: Conv (layer2.1.conv1/Conv)\n347 of the 100,352 values")
    weights = [tensor for tensor in onnx.load(resnet.path).graph.initializer if len(tensor.dims) > 1]
    held = b"".join(file.read_bytes() for file in Path("cut").rglob("*") if file.is_file())
    assert [t.name for t in weights if t.raw_data[-256:] in held] == ["layer2.1.conv1.weight_quantized"]
    assert len(held) < resnet.path.stat().st_size / 8
