import pytest

from pytest_qnnval import Model
from pytest_qnnval.artifacts.declarations import Recipe


@pytest.mark.parametrize(
    ("p", "o", "label"), [(6, None, "net P=6"), (0, 3, "net without P"), (0, 2, "net without P (O=2)")]
)
def test_a_label_tells_a_lower_o_from_the_baseline(p, o, label):
    assert Recipe(Model("net.onnx"), p, o, True).label == label
