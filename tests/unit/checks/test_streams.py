"""`qnn.run` on inputs that come one at a time."""

import numpy as np
import pytest

from pytest_qnnval import CheckFailed, UsageError
from pytest_qnnval.checks import outputs
from pytest_qnnval.host.cache import RunningKey, key_of
from tests.in_memory.toy_backend import Toy


def reused_buffer(count):
    buffer = np.empty(8, np.float32)
    for number in range(count):
        buffer[:] = np.arange(8) + number
        yield buffer


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(outputs, "_BATCH_INPUTS", 3)


@pytest.mark.parametrize("items", [[], ["a"], ["a", 'b"', "é"]])
@pytest.mark.parametrize("parts", [(), (("ufixed8", (1, 2), None),)])
def test_a_running_key_is_the_key_that_records_hold(parts, items):
    key = RunningKey(*parts)
    for item in items:
        key.extend([item])
    assert str(key) == key_of(*parts, items)


@pytest.mark.parametrize("old", [False, True])
def test_a_generator_gives_the_results_and_the_record_of_a_stack(in_memory, old):
    qnn = in_memory(old=old, keep_golden=True)
    binary, stack = qnn.build(Toy()), np.arange(8.0) + np.arange(10)[:, None]
    assert [each["y"].tolist() for each in qnn.run(binary, inputs=reused_buffer(10))] == (2 * stack - 1).tolist()
    compared = qnn.compare(qnn.build(Toy(), p=6), inputs=iter(stack))
    run = next(result for result in qnn.test_run.results if result.kind == "run")
    assert (run.setup, run.hashes["outputs"]) == (compared.setup, compared.hashes["outputs"])
    assert run.golden["outputs"] == compared.golden["outputs"]


def test_only_one_batch_is_on_disk(in_memory):
    qnn, seen = in_memory(), []

    def watched():
        for item in reused_buffer(30):
            seen.append(sum(path.is_file() for path in qnn.test_run.context.folders.scratch.rglob("*")))
            yield item

    assert len(qnn.run(qnn.build(Toy()), inputs=watched())) == 30
    assert max(seen) == 2


@pytest.mark.parametrize(("threshold", "is_hollow"), [(100, True), (9, False)])
def test_an_output_is_constant_only_if_it_is_so_in_every_batch(in_memory, threshold, is_hollow):
    qnn = in_memory("require_hardware = true")
    qnn.run(qnn.build(Toy(y=lambda b, run: np.arange(8) + (b[0] > 2 * threshold))), inputs=reused_buffer(10))
    if is_hollow:
        with pytest.raises(CheckFailed, match=r"hollow \(The outputs are the same for all 10 inputs"):
            qnn.assert_metric("top-1", 1, at_least=0.5)
    else:
        assert qnn.assert_metric("top-1", 1, at_least=0.5).hollow == []


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"inputs": iter([])}, "read only once"),
        ({"inputs": {"a.npy", "b.npy"}}, "is a set"),
        ({"inputs": b"bytes"}, "is a bytes"),
        ({"inputs": map(np.load, ["absent.npy"])}, "Cannot read absent.npy for inputs"),
        ({"inputs": iter([np.zeros(8)] * 4 + [np.zeros(7)])}, r"inputs\[4\] has shape"),
        ({"dequantize": "no"}, "True or False"),
    ],
)
def test_refusals(in_memory, arguments, words):
    qnn = in_memory()
    with pytest.raises(UsageError, match=words):
        qnn.run(qnn.build(Toy()), **arguments)


def test_a_model_cannot_own_an_iterator(in_memory):
    qnn = in_memory()
    with pytest.raises(UsageError, match="only its first check could read"):
        qnn.run(qnn.build(Toy(inputs=reused_buffer(2))))
