"""A pass that shows less than it seems to is marked, and fails the release gate."""

from types import SimpleNamespace

import numpy as np
import pytest

from pytest_qnnval import CheckFailed
from pytest_qnnval.artifacts.manifest import GraphNotes
from pytest_qnnval.artifacts.tensors import TensorSpec
from pytest_qnnval.checks.accuracy.pairs import Placement, ProgramPair
from tests.in_memory import toy_backend
from tests.in_memory.toy_backend import Toy

DEAD = Toy(y=lambda b, run: np.full(8, np.nan))
CHECKS = {
    "No inner layer was compared": lambda qnn: qnn.assert_bit_accurate(qnn.build(Toy(), p=6, layers="y")),
    "nothing but NaN": lambda qnn: qnn.assert_bit_accurate(qnn.build(DEAD, p=6)),
    "Every tensor meets these": lambda qnn: qnn.assert_close(qnn.build(Toy()), reference="second", min_cosine=-1),
}


@pytest.mark.parametrize("words", CHECKS)
def test_it_passes_with_a_warning_but_not_the_gate(in_memory, words):
    assert words in " ".join(CHECKS[words](in_memory()).hollow)
    with pytest.raises(CheckFailed, match=f"(?s)require_hardware is set.*{words}"):
        CHECKS[words](in_memory("require_hardware = true"))


def test_an_upgrade_is_as_hollow_as_its_comparisons(in_memory):
    qnn = in_memory(old=True)
    qnn.run(qnn.build(DEAD))
    upgrade = qnn.test_run.results[0]
    assert (upgrade.kind, "nothing but NaN" in upgrade.hollow[0]) == ("upgrade", True)


def test_a_plain_run_leaves_hashes_that_follow_its_outputs(in_memory):
    qnn = in_memory()
    for model in (Toy(), Toy(), Toy(y=lambda b, run: b)):
        qnn.run(qnn.build(model))
    first, again, other = (result.hashes["outputs"]["y"] for result in qnn.test_run.results)
    assert first == again != other


def test_many_small_outputs_are_not_all_pulled():
    specs = tuple(TensorSpec(f"y{number}", "float32", (4096,)) for number in range(65))
    side = Placement(None, SimpleNamespace(graph=SimpleNamespace(outputs=specs)))
    order, input_sets = {spec.name: 0 for spec in specs}, [SimpleNamespace(digest="a")]
    pulled = [len(ProgramPair("outputs", side, side, input_sets, order, specs[:n])._small_outputs()) for n in (64, 65)]
    assert pulled == [64, 0]


def warnings_of_each_accuracy_check(in_memory, model):
    qnn = in_memory()
    results = [
        qnn.assert_bit_accurate(qnn.build(model, p=6)),
        qnn.assert_close(qnn.build(model), reference="second", min_sqnr_db=20),
        qnn.sweep(model, p=[6]),
    ]
    upgrading = in_memory(old=True)
    upgrading.run(upgrading.build(model))
    return [" ".join(result.warnings) for result in (*results, upgrading.test_run.results[0])]


@pytest.mark.parametrize(
    ("inputs", "is_told"),
    [("random", True), (["random", np.arange(8, dtype=np.int32)], False)],
    ids=["random", "mixed"],
)
def test_every_accuracy_check_tells_of_an_integer_that_got_only_0_and_1(in_memory, monkeypatch, inputs, is_told):
    def spec(name, dtype, shape):
        return TensorSpec(name, "int32" if name == "x" else dtype, shape)

    monkeypatch.setattr(toy_backend, "TensorSpec", spec)
    for text in warnings_of_each_accuracy_check(in_memory, Toy(inputs=inputs)):
        assert ("the integer input 'x' only 0 and 1" in text) == is_told


def test_every_accuracy_check_tells_of_stale_encodings(in_memory, monkeypatch):
    monkeypatch.setattr(toy_backend, "GraphNotes", lambda ops: GraphNotes(ops, clipped_weights={"w": 0.5}))
    for text in warnings_of_each_accuracy_check(in_memory, Toy()):
        assert text.count("50% of 'w'. They may be stale") == 1
