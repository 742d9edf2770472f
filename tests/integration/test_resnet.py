"""The pretrained ResNet-18 of the examples."""

import pytest

from pytest_qnnval import Model
from tests.environment import resnet_folder


@pytest.fixture
def resnet():
    return Model(resnet_folder() / "resnet18.onnx", inputs=resnet_folder() / "photos/chelsea.npy")


def test_it_sees_the_cat(emulator, resnet):
    (outputs,) = emulator.run(emulator.build(resnet, layers=False))
    assert outputs["logits"].argmax() in range(281, 286)


def test_a_changed_channel_is_named_first(emulator, resnet):
    faulty = emulator.build(resnet_folder() / "resnet18_faulty.onnx", p=13)
    result = emulator.compare(faulty, baseline=emulator.build(resnet))
    assert [d.source for d in result.divergences if d.origin] == ["layer2.1.conv1/Conv"]
    assert result.divergences[0].origin
    assert "36 of 36 layers" in str(result)
