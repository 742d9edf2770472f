from hypothesis import given
from hypothesis import strategies as st

from pytest_qnnval import Footprint, Verdict
from pytest_qnnval.artifacts.info import BinaryInfo, GraphInfo
from pytest_qnnval.artifacts.sizes import Sizes, sizes_of

SIZE = st.integers(0, 10**7)
BUDGET = st.none() | st.floats(0.01, 40)


@given(st.lists(SIZE, min_size=4, max_size=4), st.lists(st.booleans(), min_size=4, max_size=4), SIZE, BUDGET, BUDGET)
def test_only_stated_sizes_pass_and_only_true_ones_fail(truth, are_stated, file, max_file_mb, max_memory_mb):
    stated = [size if is_stated else None for size, is_stated in zip(truth, are_stated, strict=True)]
    result = Footprint(
        verdict=Verdict.PASS,
        summary="",
        sizes=Sizes(file, *stated),
        max_file_mb=max_file_mb,
        max_memory_mb=max_memory_mb,
    )
    result.describe("net")
    fits = file / 1e6 <= (max_file_mb or 99) and sum(truth) / 1e6 <= (max_memory_mb or 99)
    is_known = (all(are_stated) or not max_memory_mb) and bool(max_file_mb or max_memory_mb)
    assert (result.verdict is Verdict.PASS) == (fits and is_known)
    assert not (result.verdict is Verdict.FAIL and fits)


def test_graphs_add_up_and_shared_weights_count_once():
    sizes = {"spill_fill_bytes": 1, "io_bytes": 10, "op_data_bytes": 100, "weights_bytes": 1000}
    graphs = tuple(GraphInfo(name, (), (), **sizes, shared_weights_bytes=50_000) for name in ("prefill", "decode"))
    assert sizes_of(BinaryInfo(6, graphs), 7) == Sizes(file=7, weights=52_000, io=20, op_data=200, spill_fill=2)
    assert sizes_of(BinaryInfo(6, (GraphInfo("old", (), (), spill_fill_bytes=1),)), 7).memory_mb is None
