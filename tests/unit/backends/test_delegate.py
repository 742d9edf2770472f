"""The TFLite delegate path. No delegate runs here: a script stands in for benchmark_model."""

import pytest

from pytest_qnnval.errors import UsageError
from pytest_qnnval.runners.benchmark_log import BenchmarkLog, parse_benchmark_log
from pytest_qnnval.runners.delegate_options import delegate_options
from tests.environment import sample


def test_options_by_name_or_number():
    htp = {
        "htp_performance_mode": "Low balance",
        "htp_pd_session": "signed",
        "htp_precision": 0,
        "htp_use_conv_hmx": False,
    }
    htp |= {
        "htp_optimization_strategy": "prepare",
        "htp_perf_ctrl_strategy": "1",
        "htp_use_fold_relu": "on",
        "library_path": "/a b",
    }
    assert list(delegate_options(htp).values())[2:] == ["7", "signed", "0", "0", "1", "1", "1", "/a b"]
    gpu = {"backend_type": "GPU", "gpu_precision": "hybrid", "gpu_performance_mode": "high"}
    assert list(delegate_options(gpu).values()) == ["gpu", "3", "3", "1"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"htp_perfomance_mode": 2}, "Did you mean 'htp_performance_mode'"),
        ({"htp_performance_mode": 9}, "8 or balanced"),
        ({"gpu_precision": 1}, "no effect with backend_type htp"),
        ({"library_path": "a;backend_type:gpu"}, "cannot be empty or hold"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(UsageError, match=message):
        delegate_options(options)


def test_real_logs():
    assert {path.stem: parse_benchmark_log(path.read_text()) for path in sample("benchmark_model").iterdir()} == {
        "new_format_percentiles_cpu": BenchmarkLog(None, None, None, 24, 42419, 90710, 207799),
        "old_format_gpu": BenchmarkLog(None, None, None, 50, None, 130565, 870557),
        "qnn_zero_nodes_delegated": BenchmarkLog(0, 31, 0, 0, None, None, None),
    }
