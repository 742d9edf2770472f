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
