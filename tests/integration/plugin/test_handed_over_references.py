"""A folder of builds gives the result of a run that builds for itself, or an error that names the true cause."""

import os
import shutil
import sys
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from pytest_qnnval import Model
from pytest_qnnval.artifacts.inputs import digest_of
from pytest_qnnval.checks.accuracy import supplied_reference
from pytest_qnnval.errors import UsageError
from pytest_qnnval.host.cache import Cache
from pytest_qnnval.host.handover import Incoming, Outgoing
from pytest_qnnval.session.building import SAMPLE_INPUTS, BuildingBench, BuildRun
from testbed import models
from testbed.bench import open_bench
from tests.environment import require_emulator

CHANGES = ["nothing", "dates", "the reference", "its weights", "a stored tensor"]


def frames(seed, count=2):
    return np.random.default_rng(seed).standard_normal((count, 1, 8, 8, 8)).astype("f")


def check(qnn, inputs):
    """`inputs` is a seed, or "chained" for more outputs of `qnn.run` than a build host really runs."""
    binary = qnn.build(Model("cnn.onnx"), layers=False)
    if inputs == "chained":
        given = [outputs["y"] for outputs in qnn.run(binary, inputs=frames(9, SAMPLE_INPUTS + 1))]
    else:
        given = frames(inputs)
    return qnn.assert_close(binary, reference="reference.onnx", inputs=given, min_sqnr_db=20, layers=False)


def figures(result):
    return result.verdict, result.layers, result.warnings, result.setup.inputs_digest


def build(project, inputs):
    with open_bench(project, supply=Outgoing(project / "builds")) as qnn:
        run = BuildRun(qnn.test_run.session, qnn.test_run.group, "a test", [project])
        try:
            for each in inputs:
                check(BuildingBench(run), each)
        finally:
            run.close()


@contextmanager
def lab_host(project, has_onnx_runtime):
    supply = Incoming(project / "builds", Cache(project / "cache"))
    with pytest.MonkeyPatch.context() as patch, open_bench(project, supply=supply) as qnn:
        if not has_onnx_runtime:
            patch.setitem(sys.modules, "onnxruntime", None)
        yield qnn


def change(project, what):
    if what == "dates":
        for file in project.rglob("*"):
            os.utime(file, (1, 1))
    elif what == "the reference":
        file = project / "reference.onnx"
        file.write_bytes(file.read_bytes() + b"\x32\x00")
    elif what == "its weights":
        file = project / "reference.data"
        file.write_bytes(bytes(4) + file.read_bytes()[4:])
    elif what == "a stored tensor":
        for file in (project / "builds/files").iterdir():
            if b"arr_0.npy" in file.read_bytes():
                file.write_bytes(file.read_bytes()[:-1])


@pytest.fixture
def sources(tmp_path):
    require_emulator()
    folder = tmp_path / "sources"
    folder.mkdir()
    models.float_cnn(folder / "cnn.onnx")
    models.float_cnn(folder / "reference.onnx", save_as_external_data=True, location="reference.data", size_threshold=0)
    return folder


@pytest.fixture
def truth(sources):
    """What a run that builds for itself finds."""

    def of(inputs):
        if inputs not in known:
            with open_bench(sources) as qnn:
                known[inputs] = figures(check(qnn, inputs))
        return known[inputs]

    known = {}
    return of


@dataclass
class Story:
    builds: list
    """For each run into the one folder, the inputs of its checks."""
    inputs: object
    changed: str
    has_onnx_runtime: bool


INPUTS = st.sampled_from([0, 1, "chained"])
BUILDS = st.lists(st.lists(INPUTS, min_size=1, max_size=2, unique=True), min_size=1, max_size=2)


@settings(max_examples=8, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(story=st.builds(Story, BUILDS, INPUTS, st.sampled_from(CHANGES), st.booleans()))
@example(story=Story([["chained"]], "chained", "nothing", has_onnx_runtime=True))
@example(story=Story([["chained"]], "chained", "nothing", has_onnx_runtime=False))
@example(story=Story([[0, 1], [1]], 0, "dates", has_onnx_runtime=False))
@example(story=Story([[0]], 0, "its weights", has_onnx_runtime=True))
@example(story=Story([[0]], 0, "a stored tensor", has_onnx_runtime=True))
def test_a_lab_host_finds_the_truth_or_the_true_cause(sources, truth, tmp_path, story):
    folder = Path(tempfile.mkdtemp(dir=tmp_path))
    project = shutil.copytree(sources, folder / "build host")
    for inputs in story.builds:
        build(project, inputs)
    project = project.rename(folder / "lab host")
    change(project, story.changed)

    is_stored = story.inputs != "chained" and any(story.inputs in inputs for inputs in story.builds)
    cause = None
    if story.changed == "the reference" or (is_stored and story.changed == "its weights"):
        cause = "is stale"
    elif is_stored and story.changed == "a stored tensor":
        cause = "is damaged"
    elif not is_stored and not story.has_onnx_runtime:
        cause = r"other inputs .* qnn\.run"
    elif story.changed == "its weights":
        shutil.copy(sources / "reference.data", project)  # the truth is known only for those

    expected = None if cause else truth(story.inputs)
    with lab_host(project, story.has_onnx_runtime) as qnn:
        if cause:
            with pytest.raises(UsageError, match=cause):
                check(qnn, story.inputs)
        else:
            assert figures(check(qnn, story.inputs)) == expected


def test_a_folder_that_keeps_the_inputs_among_the_sources_still_serves(sources, truth, monkeypatch):
    def as_first_released(context, part, build, input_sets):
        key = ("reference", [build.shipped.sha256], build.shipped.graph.name)
        return context.site.need_from([part.path], "reference", key, digest_of(input_sets))

    with monkeypatch.context() as patch:
        patch.setattr(supplied_reference, "_need", as_first_released)
        build(sources, [0])
    with lab_host(sources, has_onnx_runtime=False) as qnn:
        found = figures(check(qnn, 0))
        with pytest.raises(UsageError, match="other inputs"):
            check(qnn, 1)
    assert found == truth(0)
