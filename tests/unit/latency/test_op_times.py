import pytest

from pytest_qnnval.artifacts.manifest import Op
from pytest_qnnval.latency.op_times import growth, time_by_node
from pytest_qnnval.runners.profile_csv import parse_profile
from tests.environment import sample


def test_the_ops_of_one_node_add_up():
    ops = [Op("conv_token_1", "Conv2d", (), (), source="conv"), Op("conv_convert", "Convert", (), (), source="conv")]
    cycles = {"Input OpId_2 (cycles)": 20, "conv_token_1:OpId_7 (cycles)": 50, "conv_convert:OpId_9 (cycles)": 30}
    assert time_by_node({**cycles, "fused:OpId_3 (cycles)": 0}, 2, ops) == {"conv": 1.6, "Input OpId_2": 0.4}


def test_growth_ranks_what_gained():
    assert list(growth({"a": 1, "b": 5, "c": 1}, {"a": 1.5, "b": 4, "c": 3, "new": 1})) == ["c", "new", "a"]


@pytest.mark.parametrize(
    "name",
    [
        "profile_csv/v2.47_w8a8_detailed.csv",
        "profile_csv/v2.47_matmul_fp16_detailed.csv",
        "sdk-tools/profile_detailed.csv",
        "sdk-tools/profile_detailed_second_graph_comma_op.csv",
    ],
)
def test_a_real_profile_shares_out_its_whole_time(name):
    profile = parse_profile(sample(name).read_text())
    total_ms = (profile.accelerator_us or profile.execute_us)[-1] / 1e3
    times = time_by_node(profile.op_cycles, total_ms, [])
    assert sum(times.values()) == pytest.approx(total_ms)
    assert not any(":OpId" in node or "cycles" in node for node in times)
    assert max(profile.op_cycles, key=profile.op_cycles.get).startswith(next(iter(times)))
