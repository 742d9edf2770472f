"""The TFLite delegate path. No delegate runs here: a script stands in for benchmark_model."""

import re
from pathlib import Path

import flatbuffers
import numpy as np
import pytest
import tflite

from pytest_qnnval import Model
from pytest_qnnval.errors import CheckFailed, InfrastructureError, UsageError, Verdict
from tests.standin.sdk import local_phone

BENCHMARK_MODEL = r"""#!/bin/sh
printf '%s\n' "$@" >"$JOURNAL"
case $* in *output_filepath*) ;; *) printf '%s\n' "$@" >>"$JOURNAL.timed";; esac
for flag; do case $flag in
  --num_runs=*) runs=${flag#*=};; --output_filepath=*) out=${flag#*=};; *value_files=*) in=${flag##*:};;
esac; done
chatter() { [ -z "$CHATTER" ] || yes 'INFO: [Qnn] a line for each node, or for each inference' | head -n "$CHATTER"; }
chatter
case $* in *log_level:[345]*) echo "INFO: [Qnn Delegate] TfLiteQnnDelegate delegate: $COVERAGE";; esac
case $COVERAGE in
  0*) echo "INFO: Though EXTERNAL delegate is explicitly applied," \
    "the model graph will not be executed by the delegate.";;
  ?*) echo "INFO: Explicitly applied EXTERNAL delegate," \
    "and the model graph will be completely executed by the delegate.";;
esac
echo "INFO: count=10 first=9000 curr=900 min=900 max=9000 avg=1710 std=2 p5=900 median=900 p95=9000"
chatter
echo "INFO: count=$runs first=1000 curr=1000 min=990 max=1100 avg=1001 std=2 p5=990 median=1000 p95=1050"
echo "INFO: Inference timings in us: Init: 2.95034e+06, First inference: 9000, Warmup (avg): 1710"
[ -z "$out" ] || { cat "$in"; printf "$TAIL"; } >"$out"
"""


def write_tflite(path):
    """The interface of a model with a quantized input, and two outputs."""
    builder = flatbuffers.Builder()

    def table(kind, **fields):
        getattr(tflite, f"{kind}Start")(builder)
        for name, value in fields.items():
            getattr(tflite, f"{kind}Add{name}")(builder, value)
        return getattr(tflite, f"{kind}End")(builder)

    def numbers(values, dtype):
        return builder.CreateNumpyVector(np.array(values, dtype))

    def tables(offsets):
        builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            builder.PrependUOffsetTRelative(offset)
        return builder.EndVector()

    def tensor(name, size):
        scale = table("QuantizationParameters", Scale=numbers([0.5], "f4"), ZeroPoint=numbers([10], "i8"))
        shape = numbers([1, size], "i4")
        return table(
            "Tensor", Name=builder.CreateString(name), Shape=shape, Type=tflite.TensorType.UINT8, Quantization=scale
        )

    tensors = tables([tensor("x:0", 3), tensor("echo", 3), tensor("tail", 2)])
    graph = table("SubGraph", Tensors=tensors, Inputs=numbers([0], "i4"), Outputs=numbers([1, 2], "i4"))
    builder.Finish(table("Model", Subgraphs=tables([graph])), b"TFL3")
    Path(path).write_bytes(builder.Output())
    return Model(path, inputs=[{"x:0": [0.0, 1, 2]}], delegate_options={"htp_performance_mode": "burst"})


@pytest.fixture
def phone(bench, tmp_path):
    def connect(
        coverage="71 nodes delegated out of 71 nodes with 1 partitions.",
        tail="ab",
        tool="benchmark_model",
        chatter="",
        **keys,
    ):
        Path(tool).parent.mkdir(exist_ok=True)
        Path(tool).write_text(BENCHMARK_MODEL)
        Path(tool).chmod(0o755)
        env = {"COVERAGE": coverage, "TAIL": tail, "CHATTER": chatter, "JOURNAL": tmp_path / "journal"}
        devices = local_phone(tmp_path, env, **{"extra_files": [tool], **keys})
        for name in ("libQnnTFLiteDelegate.so", "libQnnHtpPrepare.so"):
            Path("sdk/lib/aarch64-android", name).touch()
        return bench(devices), write_tflite("m.tflite")

    return connect


def test_outputs_and_the_command_line(phone):
    qnn, model = phone()
    (outputs,) = qnn.run(model)
    assert {name: array.tolist() for name, array in outputs.items()} == {"echo": [[10, 12, 14]], "tail": [[97, 98]]}
    flags = dict(line[2:].split("=", 1) for line in Path("journal").read_text().splitlines())
    assert flags["external_delegate_options"] == "backend_type:htp;log_level:3;htp_performance_mode:2"
    assert (flags["input_layer"], flags["input_layer_shape"], flags["input_layer_value_files"][:6]) == (
        "x:0",
        "1,3",
        "x::0:/",
    )
    assert qnn.assert_delegated(model).delegated == 71


def test_outputs_of_the_wrong_size(phone):
    qnn, model = phone(tail="abc")
    with pytest.raises(InfrastructureError, match="3 bytes, not 2"):
        qnn.run(model)


def test_a_p99_is_not_judged(phone):
    qnn, model = phone()
    result = qnn.assert_latency(model, median_ms=1.5, p99_ms=2, load_ms=3000, plan={"launches": 6})
    assert {b.name: b.verdict for b in result.budgets if b.limit} == {
        "median": "pass",
        "p99": "not_judged",
        "load": "pass",
    }
    assert qnn.measure(model, median_ms=0.95, plan={"launches": 6}).verdict is Verdict.FAIL


def test_no_delegated_node_fails_every_check(phone):
    qnn, model = phone("0 nodes delegated out of 31 nodes with 0 partitions.")
    for check in (qnn.run, qnn.assert_delegated, lambda model: qnn.assert_latency(model, median_ms=9)):
        with pytest.raises(CheckFailed, match=r"0 of (31|its) nodes"):
            check(model)


def test_islands(phone):
    qnn, model = phone("60 nodes delegated out of 71 nodes with 3 partitions.")
    assert qnn.assert_delegated(model, max_islands=3)
    with pytest.raises(CheckFailed, match="3 islands"):
        qnn.assert_delegated(model, max_islands=2)


def test_a_path_serves_as_a_model_in_every_check(phone):
    qnn, model = phone()
    assert qnn.run("m.tflite", inputs=model.inputs)[0].keys() == {"echo", "tail"}
    Path("new.tflite").write_bytes(Path("m.tflite").read_bytes() + bytes(4))
    result = qnn.assert_not_slower("new.tflite", baseline="m.tflite", plan={"launches": 6})
    assert (result.verdict, result.slowdown, result.setup.runner) == (Verdict.PASS, 0, "delegate")


def test_timed_launches_log_only_errors_and_take_the_devices_settings(phone):
    qnn, model = phone(perf_profile="burst", device_id=1, pd_session="signed")
    qnn.assert_latency("m.tflite", inputs=model.inputs, median_ms=1.5, plan={"launches": 6, "samples": 4})
    assert set(re.findall(r"delegate_options=(.*)", Path("journal.timed").read_text())) == {
        "backend_type:htp;log_level:1;htp_performance_mode:2;htp_device_id:1;htp_pd_session:signed"
    }


def test_a_timed_launch_that_does_not_confirm_the_delegate_is_not_believed(phone):
    qnn, model = phone(coverage="")
    with pytest.raises(InfrastructureError, match="did not say how much"):
        qnn.assert_latency(model, median_ms=9)


@pytest.mark.parametrize(
    ("tool", "keys"),
    [
        ("tools/android_aarch64_benchmark_model_plus_flex", {"extra_files": ["tools"]}),
        ("disguise/android_aarch64_benchmark_model", {"extra_files": []}),
    ],
    ids=["in extra_files", "on the PATH"],
)
def test_googles_prebuilt_names(phone, tool, keys):
    qnn, model = phone(tool=tool, **keys)
    others = ("android_aarch64_benchmark_model.apk", "android_aarch64_benchmark_model_performance_options")
    for other in (*others, "android_arm_benchmark_model", "aarch64_linux_benchmark_model"):
        Path(tool).with_name(other).touch()
    assert qnn.assert_delegated(model).delegated == 71


def test_the_app_is_not_the_tool(phone):
    qnn, model = phone(tool="android_aarch64_benchmark_model.apk")
    with pytest.raises(UsageError, match="such as android_aarch64_benchmark_model, to extra_files"):
        qnn.run(model)


def test_a_long_log_keeps_its_figures_and_what_was_delegated(phone):
    qnn, model = phone("60 nodes delegated out of 71 nodes with 3 partitions.", chatter="4000")
    assert qnn.assert_delegated(model, max_islands=3).delegated == 60
    result = qnn.assert_latency(model, median_ms=1.5, plan={"launches": 6, "samples": 4})
    assert result.budgets[0].observed == 1


def test_each_input_gets_its_own_outputs(phone):
    qnn, model = phone()
    runs = qnn.run(model, inputs=[{"x:0": [0.0, 1, 2]}, {"x:0": [3.0, 4, 5]}])
    assert [outputs["echo"].tolist() for outputs in runs] == [[[10, 12, 14]], [[16, 18, 20]]]
