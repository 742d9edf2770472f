"""A ticket holds only what its README lists."""

import json
import socket
import sys
import tempfile
from pathlib import Path

import onnx
import pytest
from hypothesis import HealthCheck, Phase, example, given, settings
from hypothesis import strategies as st

from pytest_qnnval.checks.reduction import search
from pytest_qnnval.errors import BuildError
from testbed import models
from tests.environment import require_emulator
from tests.markers import MARKER, plant, sites_in
from tests.standin.sdk import local_phone
from tests.tickets import contents, fail_to_compare, replay, save_inputs, section, three_layers

SCENES = ("cut", "no source", "no cut builds", "closeness", "closeness without a source", "board")
# The converter refuses a model with junk in the other fields. The search of the cut alone has them all.
ACCEPTED = ("doc_string", "metadata_props", "producer_name", "producer_version", "denotation", "unknown")


def write_marked_models():
    for seed in (0, 1):
        weights = {"save_as_external_data": True, "location": f"{MARKER}{seed}.data", "size_threshold": 0}
        model = onnx.load(three_layers(f"{seed}.onnx", seed, **weights), load_external_data=False)
        for site in sites_in(model):
            if site.name.endswith(ACCEPTED) or site.name in ("GraphProto.name", "ModelProto.domain"):
                plant(site)
        Path(f"{seed}.onnx").write_bytes(model.SerializeToString())


def write_ticket(qnnval, scene, patch):
    def refuse(contest, *arguments):
        raise BuildError(f"It failed. The log is {Path('compiler.log').absolute()}")

    write_marked_models()
    Path("htp_context.json").write_text(f'// {MARKER}\n{{"graphs": [{{"graph_names": ["{MARKER}"]}}]}}')
    if scene == "board":
        Path("devices.toml").write_text(local_phone(Path.cwd(), env={"TOKEN": MARKER}))
    if scene.startswith("closeness"):
        qnnval("build", "1.onnx", "-o", "1.bin", "--layers")
        options = ("--reference", "0.onnx", "--inputs", save_inputs(f"{MARKER}.npy"), "--min-sqnr-db", 40)
        assert qnnval("accuracy", "1.bin", *options).status == 1
    else:
        fail_to_compare(qnnval, inputs=f"{MARKER}.npy")
    if scene.endswith("source"):
        Path("1.onnx").unlink()
    if scene == "no cut builds":
        patch.setattr(search, "_try_cut", refuse)
    done = qnnval("reduce", "qnnval-results", "-o", "ticket")
    assert done.status == (4 if scene == "no cut builds" else 0), done
    assert ("compiler.log" in done.out) == (scene == "no cut builds")


@pytest.mark.parametrize("scene", SCENES)
@settings(max_examples=1, phases=[Phase.explicit, Phase.generate], suppress_health_check=list(HealthCheck))
@given(ending=st.text("ab '$é", max_size=4))
@example(ending=" it's $é")
@pytest.mark.thorough(but_every=3)
def test_no_marker_reaches_a_ticket_unless_it_is_listed(qnnval, tmp_path, shared_cache, scene, ending):
    require_emulator()
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tempfile.mkdtemp(prefix=MARKER, suffix=ending, dir=tmp_path))
        write_ticket(qnnval, scene, patch)
        files, disclosed = contents("ticket"), section("ticket", "What this folder discloses")
        assert sorted(line.partition(": ")[0] for line in section("ticket", "Files")) == sorted(files)
    listed = [line.partition(" = ")[2] for line in disclosed if " = " in line]
    assert bool(listed) == (scene in ("board", "closeness without a source"))
    private = [MARKER, str(tmp_path), str(shared_cache), sys.prefix, f"{socket.gethostname()}:"]
    for name, content in files.items():
        for value in listed if name in ("README.md", "replay.sh") else ():
            content = content.replace(value.encode(), b"").replace(value.replace("'", "'\"'\"'").encode(), b"")
        assert not [text for text in private if text.encode() in content], name


@pytest.mark.thorough
def test_a_cut_through_a_function_keeps_and_lists_it(qnnval):
    require_emulator()
    opsets = [onnx.helper.make_opsetid("", 20), onnx.helper.make_opsetid("blocks", 1)]
    for seed in (0, 1):
        model = onnx.load(three_layers(f"{seed}.onnx", seed))
        model.graph.node[0].op_type, model.graph.node[0].domain = "Scale", "blocks"
        for name in ("Scale", MARKER):
            body = [models.node("Mul", ["a", "b"], ["c"], doc_string=MARKER)]
            model.functions.append(onnx.helper.make_function("blocks", name, ["a", "b"], ["c"], body, opsets[:1]))
        model.opset_import.append(opsets[1])
        onnx.save(model, f"{seed}.onnx")
    fail_to_compare(qnnval)
    done = qnnval("reduce", "qnnval-results", "-o", "ticket")
    assert done.out.startswith("reduced to 1 op: Scale (scale)"), done
    assert "blocks.Scale" in done.out
    assert not [name for name, content in contents("ticket").items() if MARKER.encode() in content]
    assert replay("ticket") == 1


def test_text_in_the_users_htp_config_is_listed(qnnval):
    require_emulator()
    config = {"graphs": [{"graph_names": ["net", MARKER], "O": 3}], "memory": {"mem_type": "/home/someone"}}
    Path("htp_context.json").write_text(f"// {MARKER}\n{json.dumps(config)}")
    for seed in (0, 1):
        three_layers(f"{seed}.onnx", seed)
    fail_to_compare(qnnval, "--htp-config", "htp_context.json")
    done = qnnval("reduce", "qnnval-results", "-o", "ticket")
    assert done.status == 0, done
    assert b"/home/someone" in contents("ticket")["candidate.htp_context.json"]
    assert "/home/someone" in "".join(section("ticket", "What this folder discloses"))
    assert not [name for name, content in contents("ticket").items() if MARKER.encode() in content]
