from pathlib import Path

import numpy as np
import pytest


@pytest.mark.parametrize(
    ("size", "words"), [(256, "1 of 1,024 bytes differ, first at offset 11"), (255, "has 1,020 bytes, expected 1,024")]
)
def test_undescribed_results_are_compared_as_bytes_and_get_no_steps(qnnval, size, words):
    values = np.arange(256, dtype=np.float32)
    for folder, data in (("old", values), ("new", np.where(values == 2, -values, values)[:size])):
        Path(folder, "Result_0").mkdir(parents=True)
        data.tofile(f"{folder}/Result_0/hidden.raw")
    done = qnnval("compare", "old", "new")
    assert (done.status, words in done.out) == (1, True)
    assert not any(word in done.out for word in (" step", " dB", "elements"))


def test_net_run_writes_a_slash_in_a_name_as_a_dash(qnnval):
    tensors = [("/head/Relu:0", "UFIXED_POINT_8"), ("logits.f/x", "FLOAT_32")]
    described = "output_tensors:\n" + "".join(
        f"- tensor_name: {name}\n  id: {number}\n  datatype: QNN_DATATYPE_{kind}\n  dimensions: [4]\n"
        for number, (name, kind) in enumerate(tensors)
    )
    for folder, last in (("old", 4), ("same", 4), ("new", 7)):
        Path(folder, "Result_0").mkdir(parents=True)
        Path(folder, "execution_metadata.yaml").write_text(described)
        np.uint8([1, 2, 3, last]).tofile(f"{folder}/Result_0/-head-Relu:0_native.raw")
        np.float32([1, 2, 3, 4]).tofile(f"{folder}/Result_0/logits.f-x.raw")
    assert qnnval("compare", "old", "same").status == 0
    done = qnnval("compare", "old", "new")
    assert (done.status, "first in 'head/Relu:0'" in done.out, "3 steps" in done.out) == (1, True, True)
