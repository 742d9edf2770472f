"""Stand-ins for qnn-net-run and qnn-profile-viewer, which only the full SDK has. They run the real backend.

STANDIN_FAULT makes a run go wrong, for every binary or only for the one whose SHA-256 is STANDIN_VICTIM.
"""

import argparse
import hashlib
import json
import math
import os
import shutil
import sys
import time
from pathlib import Path

from native.describe import inspect
from native.execute import execute
from native.library import NativeError

VERSION = "v2.25.0.240728104910_97711"
TYPES = {"ufixed": "UFIXED_POINT", "sfixed": "SFIXED_POINT"}


def fail(cause, stage, status):
    print(f"    47.6ms [ ERROR ] {cause}")
    print(stage, file=sys.stderr)
    sys.exit(status)


def split_type(tensor):
    kind = tensor["dtype"].rstrip("0123456789")
    return kind, int(tensor["dtype"][len(kind) :])


def read_list(path, graph):
    lines = [line.split() for line in Path(path).read_text().splitlines() if line.strip()]
    if not lines:
        fail(f"Provided input file empty: {path}", "Could not readInputLists", 1)
    samples = []
    for line in lines:
        if len(line) != len(graph["inputs"]):
            fail("Incorrect amount of Input files for graphIdx: 0.", "Graph Execution failure", 17)
        # Like the real tool, it binds by position whatever the names are.
        samples.append(
            {t["name"]: os.path.abspath(w.rpartition(":=")[2]) for t, w in zip(graph["inputs"], line, strict=True)}
        )
        for tensor in graph["inputs"]:
            file, size = samples[-1][tensor["name"]], math.prod(tensor["shape"]) * split_type(tensor)[1] // 8
            if not os.path.exists(file) or os.path.getsize(file) != size:
                fail("Error in populating input tensors for graphIdx: 0", "Graph Execution failure", 17)
    return samples


def metadata(graph, count):
    lines = ["---", "timestamp: 1", f"command: qnn-net-run {' '.join(sys.argv[1:])}", "execution_mode: synchronous"]
    lines += [f"inferences_completed: {count}", "graphs:", f"  - graph_name: {graph['name']}"]
    for side in ("input", "output"):
        lines.append(f"    {side}_tensors:")
        for tensor in graph[f"{side}s"]:
            kind, bits = split_type(tensor)
            lines += [f"    - tensor_name: {tensor['name']}", f"      id: {tensor['id']}"]
            lines.append(f"      datatype: QNN_DATATYPE_{TYPES.get(kind, kind.upper())}_{bits}")
            lines.append(f"      dimensions: [{','.join(map(str, tensor['shape']))}]")
    return "\n".join(lines) + "\n"


def beside(backend, name):
    return os.path.join(os.path.dirname(backend), name)


def net_run():
    print(f"qnn-net-run pid:{os.getpid()}", flush=True)
    if "--version" in sys.argv:
        print(f"QNN SDK {os.environ.get('STANDIN_VERSION', VERSION)}", file=sys.stderr)
        return
    parser = argparse.ArgumentParser(allow_abbrev=False)
    for flag in (
        "backend",
        "retrieve_context",
        "input_list",
        "output_dir",
        "config_file",
        "profiling_level",
        "op_packages",
    ):
        parser.add_argument(f"--{flag}")
    for flag, kind in (("num_inferences", int), ("keep_num_outputs", int), ("duration", float)):
        parser.add_argument(f"--{flag}", type=kind)
    for flag in ("use_native_input_files", "use_native_output_files"):
        parser.add_argument(f"--{flag}", action="store_true")
    options = parser.parse_args()
    if journal := os.environ.get("STANDIN_JOURNAL"):
        config = json.loads(Path(options.config_file).read_text())["backend_extensions"]
        entry = {**vars(options), "wrapper": config, "config": json.loads(Path(config["config_file_path"]).read_text())}
        Path(journal).write_text(json.dumps({**entry, "env": dict(os.environ)}))
    libraries = {"backend": options.backend, "system": beside(options.backend, "libQnnSystem.so")}
    try:
        binary = os.path.abspath(options.retrieve_context)
        graphs = inspect({**libraries, "binary": binary})["graphs"]
    except (OSError, NativeError):
        fail("Could not create context from binary", "Create From Binary failure", 16)
    victim = hashlib.sha256(Path(binary).read_bytes()).hexdigest()
    fault = os.environ.get("STANDIN_FAULT") if os.environ.get("STANDIN_VICTIM", victim) == victim else None
    if fault == "hang":
        time.sleep(600)
    if fault and fault.startswith("say:"):
        fail(fault[4:], "Graph Execution failure", 17)
    for graph, path in zip(graphs, options.input_list.split(","), strict=True):
        if path != "__":
            run_graph(options, {**libraries, "binary": binary}, graph, read_list(path, graph), len(graphs), fault)


def run_graph(options, libraries, graph, samples, graph_count, fault):
    folder, home = Path(options.output_dir).absolute(), os.getcwd()
    (folder / "work").mkdir(parents=True)
    os.chdir(folder / "work")
    request = {
        "graph": graph["name"],
        "inputs": samples,
        "outputs": [tensor["name"] for tensor in graph["outputs"]],
        "count": options.num_inferences or len(samples),
        "seconds": options.duration or 0,
        "profile": options.profiling_level and options.profiling_level.replace("client", ""),
        "emulated": True,
    }
    try:
        reply = execute({**libraries, **request})
    except NativeError as error:
        if "Unable to load" in str(error):
            fail(error, "Initialization failure", 9)
        fail(error, "Create From Binary failure", 16)
    count = len(reply["call_us"]) - (fault == "stops early")
    kept = min(count, len(samples), count if options.keep_num_outputs is None else options.keep_num_outputs)
    for number in range(kept - (fault == "missing")):
        for index, tensor in enumerate(graph["outputs"]):
            suffix = "" if tensor["dtype"] == "float32" else "_native"
            file = Path(
                f"{folder}/{graph['name'] if graph_count > 1 else ''}/Result_{number}/{tensor['name']}{suffix}.raw"
            )
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(Path(f"out/{number}/{index}").read_bytes()[: -1 if fault == "short" else None])
    os.chdir(home)
    shutil.rmtree(folder / "work")
    (folder / "execution_metadata.yaml").write_text(metadata(graph, count))
    if options.profiling_level:
        (folder / "qnn-profiling-data_0.log").write_text(json.dumps({**reply, "graph": graph["name"]}))
        (folder / "qnn-profiling-data.log").symlink_to("qnn-profiling-data_0.log")


def profile_viewer():
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--input_log")
    parser.add_argument("--output")
    options = parser.parse_args()
    log = json.loads(Path(options.input_log).read_text())
    rows = [f"input log file location, {options.input_log}", f"qnn-profile-viewer version, {VERSION}"]
    rows += [f"qnn-net-run version, {VERSION}", f"Backend version, {log['sdk_build']}"]
    rows.append("Msg Timestamp, Message, Time, Unit of Measurement, Timing Source, Event Level, Event Identifier")
    rows += [f"1,INIT,{log['load_us']:.0f},US,NETRUN,ROOT,null", "0,COMPOSE GRAPHS,0,US,NETRUN,ROOT,null"]
    for call, accelerator in zip(log["call_us"], log["accelerator_us"], strict=True):
        rows.append(f"2,EXECUTE,{call:.0f},US,NETRUN,ROOT,Graph 0: {log['graph']}")
        rows += [f"2,EXECUTE,{cycles},CYCLES,BACKEND,SUB-EVENT,{op}" for op, cycles in log["op_cycles"].items()]
        rows.append(f"2,EXECUTE,{accelerator},US,BACKEND,ROOT,Accelerator (execute) time")
    rows.append(f"3,EXECUTE IPS,{1e6 * len(log['call_us']) / sum(log['call_us']):.6f},INF/SEC,NETRUN,ROOT,null")
    Path(options.output).write_text("\n".join(rows) + "\n")
