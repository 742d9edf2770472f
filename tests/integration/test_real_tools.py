"""The vendor's own tools on the x86 emulator. These run only if QNN_SDK_ROOT names an SDK that has them."""

import os
import re
import subprocess
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from pytest_qnnval import Binary
from pytest_qnnval.config.sdk import Sdk, release_of
from pytest_qnnval.config.settings import Settings
from pytest_qnnval.errors import UsageError
from testbed.bench import executor_of
from testbed.rigs.boards import table
from tests.environment import real_sdk, sample
from tests.harness import QUICK
from tests.standin.sdk import HOST


def environment_of(sdk):
    return {"PATH": f"{sdk}/bin/{HOST}", "LD_LIBRARY_PATH": f"{sdk}/lib/{HOST}"}


def tools_are_older(sdk, folder):
    """Whether the SDK's tools come from an earlier release than its backend, whose binaries they cannot read."""
    env = {**os.environ, **environment_of(sdk)}
    stated = subprocess.run(["qnn-net-run", "--version"], env=env, capture_output=True, text=True, check=True)
    tools = release_of(re.search(r"QNN SDK (v\S+)", stated.stdout + stated.stderr)[1])
    return tools[:2] < release_of(Sdk.at(sdk).build_id(Settings(None, folder).cache))[:2]


def old_binaries():
    """Copies of a 2.25 binary, with slashes in the output's name. Their build ids differ, or they would be refused."""
    data = sample("context_binary/litert_simple_model.bin").read_bytes()
    data = data.replace(b"PartitionedCall_0", b"/head/Add.total:0")
    Path("earlier.bin").write_bytes(data)
    Path("later.bin").write_bytes(data.replace(b"104910_", b"104911_"))
    return Binary("earlier.bin", inputs="random"), Binary("later.bin", inputs="random")


@pytest.mark.parametrize("runtime", ["sdk", "board"])
def test_net_run_runs_compares_times_and_soaks(bench, digits, tmp_path, runtime):
    sdk = real_sdk("qnn-net-run")
    keys = {"runtime": sdk} if runtime == "sdk" else {"runtime": "board", "env": environment_of(sdk)}
    devices = table("builtin", transport="local", soc="SA8650", runtime=sdk)
    devices += table("real", transport="local", soc="SA8650", runner="net-run", latency="measured", **keys)
    with closing((reference := bench(devices, "builtin", sdk=sdk)).test_run):
        if is_old := tools_are_older(sdk, tmp_path):
            baseline, candidate = old_binaries()
        else:
            baseline, candidate = reference.build(digits), reference.build(digits, p=6)
        expected = reference.run(candidate)
    qnn = bench(device="real", sdk=sdk)
    np.testing.assert_equal(qnn.run(candidate), expected)
    comparison = qnn.compare(candidate, baseline=baseline, layers=not is_old)
    assert (comparison.setup.runner, comparison.divergences) == ("net-run", [])
    call = qnn.measure(candidate, soak_s=0.5, plan=QUICK)
    accelerator = qnn.measure(candidate, timer="accelerator", plan=QUICK)
    assert (call.soak_s, call.median_ms > 0, accelerator.median_ms > 0) == (0.5, True, True)
    assert [line for line in executor_of(qnn, candidate).warnings if "logged an error" in line] == []


def test_the_generator_builds_or_the_cause_is_named(bench, digits, tmp_path):
    sdk = real_sdk("qnn-context-binary-generator")
    qnn = bench(sdk=sdk)
    if tools_are_older(sdk, tmp_path):
        with pytest.raises(UsageError, match=r'cannot open the DLC .* compiler = "builtin"'):
            qnn.build(digits, p=6)
        qnn.test_run.close()
        qnn = bench('compiler = "builtin"', sdk=sdk)
    result = qnn.assert_bit_accurate(qnn.build(digits, p=6))
    assert result.layers_compared >= 10
