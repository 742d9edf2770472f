"""The TFLite delegate path. No delegate runs here: a script stands in for benchmark_model."""

import pytest

from pytest_qnnval.config.device import DeviceConfig
from pytest_qnnval.errors import UsageError
from pytest_qnnval.runners.benchmark_log import BenchmarkLog, parse_benchmark_log
from pytest_qnnval.runners.delegate_options import delegate_options, for_timing, with_device_settings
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


def on_device(options, **keys):
    return with_device_settings(delegate_options(options), DeviceConfig(name="d", transport="adb", soc="52", **keys))


@pytest.mark.parametrize(
    ("options", "keys", "message"),
    [
        ({}, {"perf_profile": "system_settings"}, "the delegate does not have"),
        ({"htp_performance_mode": "burst"}, {"perf_profile": "balanced"}, "another htp_performance_mode"),
        ({"htp_pd_session": "signed"}, {"pd_session": "unsigned"}, "another htp_pd_session"),
        ({"backend_type": "gpu"}, {"device_id": 1}, "device_id = 1, which the delegate's GPU backend cannot"),
    ],
)
def test_device_settings_that_cannot_be_honoured(options, keys, message):
    with pytest.raises(UsageError, match=message):
        on_device(options, **keys)


def test_device_settings_that_agree_with_the_model():
    assert on_device({"htp_performance_mode": 8}, perf_profile="balanced")["htp_performance_mode"] == "8"
    assert list(on_device({"backend_type": "gpu"}, device_id=0, pd_session="unsigned")) == ["backend_type", "log_level"]


def test_timing_never_raises_the_log_level():
    levels = [for_timing(delegate_options({"log_level": level}))["log_level"] for level in ("off", "warn", "debug")]
    assert levels == ["0", "1", "1"]


def test_the_warm_up_is_never_taken_for_the_measurement():
    warm_up, measured = "count=10 median=900\n", "count=50 median=1000\n"
    summary = "Inference timings in us: Init: 5\nTimings (microseconds): count=7 median=1\n"
    logs = (warm_up + measured + summary, measured + summary, warm_up)
    assert [parse_benchmark_log(log).median_us for log in logs] == [1000, 1000, None]
