"""The power vote, on the real emulator."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from pytest_qnnval import InfrastructureError, Model, UsageError
from pytest_qnnval.config.device import PERF_PROFILES
from pytest_qnnval.config.sdk import Sdk
from pytest_qnnval.runners import builtin
from testbed import models
from testbed.rigs.boards import table
from tests.environment import WHEELS, older_sdk, require_emulator

VOTE_FOR_EACH = """
import json, sys
from contextlib import ExitStack
from pytest_qnnval.native import library, power
def call(self, name, *arguments, call=library.FunctionTable.call):
    calls.append(name)
    return call(self, name, *arguments)
library.FunctionTable.call, made = call, {}
for profile in sys.argv[2:]:
    with ExitStack() as stack:
        calls = []
        backend = library.Backend(stack, sys.argv[1])
        made[profile] = calls = []
        power.cast_vote(backend, profile)
open("calls.json", "w").write(json.dumps(made))
"""


@pytest.mark.parametrize("release", [*WHEELS, None])
def test_the_emulator_accepts_every_profile(tmp_path, release):
    require_emulator()
    folder = older_sdk(release) if release else Sdk.of_wheel().root
    subprocess.run([sys.executable, "-c", VOTE_FOR_EACH, folder / "libQnnHtp.so", *PERF_PROFILES], check=True)
    vote = ["deviceGetInfrastructure", "createPowerConfigId", "setPowerConfig"]
    expected = {profile: [] if profile in ("default", "system_settings") else vote for profile in PERF_PROFILES}
    expected["burst"] = [*vote, "setPowerConfig"]
    assert json.loads((tmp_path / "calls.json").read_text()) == expected


def test_a_vote_changes_no_output_and_a_rejected_one_blames_no_build(bench, digits, monkeypatch):
    devices = table("plain", transport="local", soc=52) + table("fast", transport="local", soc=52, perf_profile="burst")
    plain = bench(devices, "plain")
    binary = plain.build(digits, layers=False)
    expected = plain.run(binary)[0]["logits"].tobytes()
    plain.test_run.close()
    fast = bench(devices, "fast")
    assert fast.run(binary)[0]["logits"].tobytes() == expected

    unknown_option = "import sys; sys.path.insert(0, sys.argv[1]); import native.abi; native.abi.DCVS_V3 = 99\n"
    monkeypatch.setattr(builtin, "BOOTSTRAP", unknown_option + builtin.BOOTSTRAP)
    with pytest.raises(InfrastructureError, match="did not take its perf_profile") as failure:
        fast.run(binary)
    assert failure.type is InfrastructureError
    assert "setPowerConfig failed with status 13002" in Path(str(failure.value).partition("The log is ")[2]).read_text()


def test_a_board_that_refuses_polling_keeps_its_vote(bench, digits, monkeypatch):
    unknown = "import sys; sys.path.insert(0, sys.argv[1]); import native.abi; native.abi.RPC_POLLING_TIME = 99\n"
    monkeypatch.setattr(builtin, "BOOTSTRAP", unknown + builtin.BOOTSTRAP)
    qnn = bench(table("fast", transport="local", soc=52, perf_profile="burst", latency="measured"))
    result = qnn.measure(qnn.build(digits, layers=False), plan={"launches": 6, "samples": 4})
    assert result.median_ms > 0
    assert sum("RPC polling was refused" in warning for warning in result.warnings) == 1


def test_the_cpu_backend_takes_no_vote(bench):
    model = Model(models.ignores_its_input("model.onnx"))
    qnn = bench(table("cpu", transport="local", soc=52, backend="cpu", perf_profile="burst"), sdk=older_sdk("2.47"))
    with pytest.raises(UsageError, match="perf_profile does not apply to this backend"):
        qnn.run(qnn.build(model, layers=False), inputs=models.weights(1, 8))
