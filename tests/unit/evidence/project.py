"""A story as a user's files: devices, models, shipped binaries, tests and command lines."""

import json
import zipfile
from pathlib import Path

import numpy as np

from testbed.containers import archive, ep_context
from testbed.rigs.boards import table

from . import vendor
from .story import EMULATOR, GRAPHS, HARDWARE, Bytes

TESTS, OTHER_TESTS, RESULTS = "test_story.py", "test_without_fixture.py", "results"
ENCODINGS = "aimet.encodings"
SOURCES = {
    "build": "{binary}, qnn.device",
    "run": "qnn.run({binary}, inputs={inputs}{graph})",
    "bit_accurate": "qnn.assert_bit_accurate({binary}, baseline={baseline}, inputs={inputs}, layers={layers}{graph})",
    "compare": "qnn.compare({binary}, baseline={baseline}, inputs={inputs}, layers={layers}{graph})",
    "close": "qnn.assert_close({binary}, reference={reference}, inputs={inputs}, min_sqnr_db=30, layers={layers}"
    "{graph})",
    "alone": "qnn.assert_close({binary}, reference={reference}, inputs={inputs}, min_sqnr_db=30, alone=True{graph})",
    "chained": "qnn.assert_close({binary}, reference={reference}, min_sqnr_db=30, layers={layers}, "
    "inputs=[each['y'] for each in qnn.run({binary}, inputs='many-{size}.npy'{graph})]{graph})",
    "latency": "qnn.assert_latency({binary}, inputs={loop}, median_ms=3, plan=PLAN{graph})",
    "ddr": "qnn.assert_latency({binary}, inputs={loop}, max_ddr_mb=1{graph})",
    "footprint": "qnn.assert_footprint({binary}, max_memory_mb=1)",
    "measure": "qnn.measure({binary}, inputs={loop}, plan=PLAN{graph})",
    "measure_budget": "qnn.measure({binary}, inputs={loop}, median_ms=3, plan=PLAN{graph})",
    "not_slower": "qnn.assert_not_slower({binary}, baseline={baseline}, inputs={loop}, plan=PLAN{graph})",
    "metric": "qnn.assert_metric('error', error({name!r}, {inputs}, qnn.run({binary}, inputs={inputs}{graph})), "
    "at_most=1{owner})",
    "sweep": "qnn.sweep({model}, p=[{p}], plan={{'samples': 8}}{graph})",
    "delegated": "qnn.assert_delegated({model})",
}
SOURCES_WITH_A_LOOP = SOURCES | {
    "run": "qnn.run_loop({binary}, {loop}{graph})",
    "metric": "qnn.assert_metric('wrong steps', qnn.run_loop({binary}, {loop}{graph})[0], at_most=0{owner})",
}
COMMANDS = {
    "run": "run {binary} -o outputs-{number} --inputs {inputs}",
    "bit_accurate": "compare {baseline} {binary} --inputs {inputs}",
    "close": "accuracy {binary} --reference {reference} --inputs {inputs} --min-sqnr-db 30",
    "alone": "accuracy {binary} --reference {reference} --inputs {inputs} --min-sqnr-db 30 --alone",
    "latency": "measure {binary} --median-ms 3 --plan launches=8,samples=8",
    "ddr": "measure {binary} --max-ddr-mb 1",
    "measure": "measure {binary} --plan launches=8,samples=8",
    "not_slower": "measure {binary} --baseline {baseline} --plan launches=8,samples=8",
}
ENDINGS = {
    "returns": "pass",
    "asserts": "assert False, 'the labels are in another order'",
    "raises": "raise KeyError('a mistake in the test')",
    "skips": "pytest.skip('no data set')",
    "xfails": "pytest.xfail('known')",
    "is_interrupted": "press_ctrl_c()",
    "is_marked_skip": "pass",
    "setup_breaks": "pass",
    "teardown_breaks": "pass",
}
_HEAD = """from contextlib import suppress
import numpy as np
import pytest
from pytest_qnnval import Binary, Model
from tests.unit.evidence.loops import loop
from tests.unit.evidence.vendor import Lab, layers_of

PLAN = {"launches": 8, "samples": 8}

def error(model, inputs, outputs):
    return np.abs(layers_of(model, np.load(inputs)[0])["y"] - outputs[0]["y"]).max()

def press_ctrl_c():
    if Lab.run_number is not None:
        raise KeyboardInterrupt

@pytest.fixture
def setup_breaks():
    raise FileNotFoundError("labels.txt")

@pytest.fixture
def teardown_breaks():
    yield
    raise KeyError("late")
"""
_OTHER_SOURCES = {
    "passes": "def test_labels(): pass",
    "fails": "def test_labels(): assert False",
    "does not import": "import no_such_module",
}
_FILE_NAMES = {"bare": "{name}.bin", "zip": "model.zip", "folder": "model"}


def write_surroundings(story, shared):
    """`shared` holds the SDKs and the cache, which outlast a story."""
    top = f"cache_dir = {json.dumps(str(shared / 'cache'))}\nwaivers = 'waivers.toml'\nsdk = 'old'\n[sdks]\n"
    top += "".join(f"{sdk} = {json.dumps(str(shared / sdk))}\n" for sdk in vendor.SDK_VERSIONS)
    devices = [table(name, transport="local", soc="SM8650") for name in (HARDWARE, EMULATOR)]
    Path("lab.toml").write_text("\n".join([top, *devices]))
    waiver = "[[waiver]]\nmodel = '*'\nsdk = '2.0..2.9'\nmin_sqnr_db = 30\nreason = 'The SDK rounds differently'\n"
    if story.allows_result_change:
        waiver += "allow_result_change = true\n"
    Path("waivers.toml").write_text(waiver if story.has_waiver else "")
    markers = "".join(f"  only_{case.name}\n" for case in story.cases)
    Path("pytest.ini").write_text(f"[pytest]\nmarkers =\n{markers}")
    for size in {binary.frames or 8 for binary in story.binaries}:
        many = np.random.default_rng(0).standard_normal((17, size)).astype(np.float32)
        np.save(f"many-{size}.npy", many)
        np.save(f"good-{size}.npy", many[:2])
        np.save(f"nan-{size}.npy", np.full((1, size), np.nan, np.float32))


def _model_files(model):
    """The fake compiler makes both graphs of a `duo` from either file."""
    return [f"{name}.onnx" for name in (GRAPHS if model == "duo" else [model])]


def write_models(story, retrainings):
    for model in {binary.model for binary in story.binaries}:
        if model == "aimet":
            Path("aimet.onnx").write_bytes(vendor.model_bytes(model, 0))
            Path(ENCODINGS).write_text(str(retrainings))
        else:
            for file in _model_files(model):
                Path(file).write_bytes(vendor.model_bytes(model, retrainings))


def context_of(bytes_, **changes):
    binary = bytes_.binary
    facts = {"model": binary.model, "frames": binary.frames, "p": binary.p, "sdk": bytes_.sdk}
    facts["is_shared"] = binary.form == "shared"
    return vendor.Context(retrainings=bytes_.retrainings, **(facts | changes)).encode()


def path_of(binary):
    """Containers share their names, as those of one tool do."""
    return Path(binary.name, _FILE_NAMES.get(binary.form, "model.onnx").format(name=binary.name))


def baseline_path(binary):
    return Path(f"{binary.name}-baseline.bin")


def build_commands(binary):
    """The commands that make the files of a binary which no test builds."""
    common = ["build", _model_files(binary.model)[0], "--soc", "SM8650", "--layers", "--config", "lab.toml"]
    if binary.frames:
        common += ["--dims", f"frames={binary.frames}"]
    if binary.model == "aimet":
        common += ["--encodings", ENCODINGS]
    commands = [[*common, "-o", baseline_path(binary)]]
    if binary.form == "bare":
        commands.append([*common, "-o", path_of(binary), "--p", binary.p])
    return commands


def _node(**attributes):
    return {"source": "QNNExecutionProvider", **attributes}


def write_container(path, form, context, others=()):
    """`others` are the types of ops outside the contexts."""
    pointer = _node(embed_mode=0, ep_cache_context="model.bin")
    if form == "shared":
        pointer["name"] = json.loads(context)["model"]
    beside = {"model.onnx": ep_context(pointer, others=others), "model.bin": context}
    path.parent.mkdir(parents=True, exist_ok=True)
    if form == "zip":
        archive(path, {zipfile.ZipInfo(name): content for name, content in beside.items()})
    elif form in ("folder", "external", "shared"):
        folder = path if form == "folder" else path.parent
        folder.mkdir(exist_ok=True)
        for name, content in beside.items():
            (folder / name).write_bytes(content)
    else:
        nodes = [_node(embed_mode=1, ep_cache_context=context)]
        if b'"duo"' in context:
            nodes = [nodes[0] | {"name": GRAPHS[0]}, _node(name=GRAPHS[1], main_context=0)]
        if form == "pair":
            spare = vendor.Context("spare", 0, None, 0, "old").encode()
            nodes.append(_node(name="second", embed_mode=1, ep_cache_context=spare))
        path.write_bytes(ep_context(*nodes, others=others))


def _model_source(binary, loop=None):
    dims = {"frames": binary.frames} if binary.frames else None
    encodings = ENCODINGS if binary.model == "aimet" else None
    inputs = loop or f"'good-{binary.frames or 8}.npy'"
    if binary.model == "duo":
        return f"Model({_model_files('duo')}, name='duo', inputs={inputs})"
    return f"Model('{binary.model}.onnx', inputs={inputs}, dims={dims}, {encodings=})"


def _binary_source(binary, p):
    if binary.is_built:
        return f"qnn.build({_model_source(binary)}, p={p})"
    graph = binary.model if binary.form == "pair" else None
    return f"Binary({path_of(binary).as_posix()!r}, graph={graph!r})"


def _inputs(step):
    return f"{'nan' if step.has_nan_inputs else 'good'}-{step.binary.frames or 8}.npy"


def _compares_layers(step):
    return step.binary.has_twin and step.baseline is None


def _step_source(step, p_of):
    binary = step.binary
    source = _binary_source(binary, p_of(binary))
    baseline = None if binary.is_built else repr(str(baseline_path(binary)))
    if step.baseline:
        baseline = _binary_source(step.baseline, p_of(step.baseline))
    loop = f"loop({step.loop!r}, {binary.model!r}, {_inputs(step)!r})" if step.loop else None
    line = (SOURCES_WITH_A_LOOP if loop else SOURCES)[step.action].format(
        binary=source,
        baseline=baseline,
        name=binary.model,
        model=_model_source(binary, loop),
        reference=_model_source(binary) if binary.model in ("aimet", "duo") else f"'{binary.model}.onnx'",
        inputs=loop or repr(_inputs(step)),
        loop=loop,
        graph=f", graph={step.graph!r}" if step.graph else "",
        size=binary.frames or 8,
        layers=_compares_layers(step),
        p=p_of(binary),
        owner=f", binaries=[{source}]" if step.names_owner else "",
    )
    managers = []
    if step.is_caught:
        managers.append("suppress(Exception)")
    if step.loses_the_lab:
        managers.append("Lab.unplugged()")
    return f"with {', '.join(managers)}: {line}" if managers else line


def _case_source(case, first, run):
    def p_of(binary):
        return "qnn_p" if case.takes_qnn_p and binary == first else binary.p

    marks, fixtures = [f"only_{case.name}"], ["qnn"]
    if case.takes_qnn_p:
        marks.append(f"qnn_p_points({1 if run.gives_p else first.p})")  # the option has to replace the 1
        fixtures.append("qnn_p")
    if case.is_xfail:
        marks.append("xfail")
    if case.ending == "is_marked_skip":
        marks.append("skip")
    if case.ending in ("setup_breaks", "teardown_breaks"):
        fixtures.append(case.ending)
    lines = [f"@pytest.mark.{mark}" for mark in marks]
    lines.append(f"def {case.name}({', '.join(fixtures)}):")
    lines += [f"    {_step_source(step, p_of)}" for step in case.steps]
    return "\n".join([*lines, f"    {ENDINGS[case.ending]}\n"])


def write_tests(story, run):
    write_models(story, run.retrainings)
    Path(TESTS).write_text("\n".join([_HEAD, *(_case_source(case, story.binaries[0], run) for case in story.cases)]))
    Path(OTHER_TESTS).write_text(_OTHER_SOURCES.get(run.other_test, ""))


def build_options(story, run):
    """The options that a build host needs too."""
    options = [f"--qnn-device={device}" for device in run.devices] + [f"--qnn-sdk={run.sdk}"]
    if run.gives_p:
        options.append(f"--qnn-p={story.binaries[0].p}")
    if run.is_upgrade:
        options.append("--qnn-upgrade-from=old")
    if run.selector == "--deselect":
        options += [f"--deselect={TESTS}::{name}" for name in run.left_out]
    elif run.left_out:
        options += [run.selector, " and ".join(f"not only_{name}" for name in run.left_out)]
    return options


def lab_options(story, run, previous_folder):
    wanted = {
        "--qnn-require-hardware": run.is_gate,
        "--qnn-keep-golden": story.keeps_golden,
        f"--qnn-against={previous_folder}": run.is_against_previous,
        "-x": run.stops_early,
        "--continue-on-collection-errors": run.goes_on_after_collection,
    }
    return [option for option, is_wanted in wanted.items() if is_wanted]


def command_line(run, number):
    step, binary = run.step, run.step.binary
    baseline = path_of(step.baseline) if step.baseline else baseline_path(binary)
    reference = f"{step.graph}.onnx" if step.graph else _model_files(binary.model)[0]
    fields = {"binary": path_of(binary), "baseline": baseline, "reference": reference}
    words = COMMANDS[step.action].format(**fields, inputs=_inputs(step), number=number).split()
    if step.action in ("bit_accurate", "close") and not _compares_layers(step):
        words.append("--outputs-only")
    if step.action in ("close", "alone") and binary.model == "aimet":
        words.append(f"--encodings={ENCODINGS}")
    if binary.form == "pair":
        words.append(f"--graph={binary.model}")
    if step.graph:
        words.append(f"--graph={step.graph}")
    if run.is_gate:
        words.append("--require-hardware")
    return [*words, *(f"--device={device}" for device in run.devices), "--config=lab.toml", f"--results={RESULTS}"]


def files_of(binary):
    """All that a user would ship of a binary that no test builds."""
    return sorted(file for file in Path(binary.name).rglob("*") if file.is_file() and ".layers." not in file.name)


def _replace(file, content):
    file.unlink()  # it may be a link to the cache
    file.write_bytes(content)


def apply_change(change, run):
    binary = change.binary
    context = context_of(Bytes.of(binary, run))
    if change.part == "container":
        write_container(path_of(binary), binary.form, context, others=["Softmax"])
    elif not binary.has_twin:
        write_container(path_of(binary), binary.form, context + b" ")
    else:
        folder = Path(RESULTS if binary.is_built else binary.name)
        for file in [file for file in folder.rglob("*.bin") if file.is_file() and file.read_bytes() == context]:
            if change.part == "context":
                _replace(file, context + b" ")
            else:
                manifest = json.loads(Path(f"{file}.json").read_text())
                manifest["options"]["p"] = 21
                _replace(Path(f"{file}.json"), json.dumps(manifest).encode())
