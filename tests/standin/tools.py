"""Stand-ins for qnn-net-run and qnn-profile-viewer, which only the full SDK has. They run the real backend.

STANDIN_FAULT makes a run go wrong, for every binary or only for the one whose SHA-256 is STANDIN_VICTIM.
STANDIN_ASYNCHRONOUS makes that mode the default, as it is on some boards.
"""

import argparse
import hashlib
import json
import math
import os
import sys
import tempfile
import time
from pathlib import Path

from libraries import apart, backend_files, fail, log_error, read_libraries
from native.build import build
from native.describe import inspect
from native.execute import execute
from native.library import NativeError

VERSION = "v2.25.0.240728104910_97711"
TYPES = {"ufixed": "UFIXED_POINT", "sfixed": "SFIXED_POINT"}
PERF_PROFILES = ("burst", "balanced", "default", "high_performance", "sustained_high_performance", "power_saver")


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


def data_type(tensor):
    kind, bits = split_type(tensor)
    return f"QNN_DATATYPE_{TYPES.get(kind, kind.upper())}_{bits}"


def dimensions(tensor):
    return f"[{','.join(map(str, tensor['shape']))}]"


def metadata(options, graphs, count):
    is_asynchronous = os.environ.get("STANDIN_ASYNCHRONOUS") and not options.synchronous
    lines = ["---", "timestamp: 1", f"command: qnn-net-run {' '.join(sys.argv[1:])}"]
    lines.append(f"execution_mode: {'asynchronous' if is_asynchronous else 'synchronous'}")
    lines += [f"inferences_completed: {count}", "graphs:"]
    for graph in graphs:
        lines.append(f"  - graph_name: {graph['name']}")
        for side in ("input", "output"):
            lines.append(f"    {side}_tensors:")
            for tensor in graph[f"{side}s"]:
                lines += [f"    - tensor_name: {tensor['label']}", f"      id: {tensor['id']}"]
                lines += [f"      datatype: {data_type(tensor)}", f"      dimensions: {dimensions(tensor)}"]
    return "\n".join(lines) + "\n"


def read_options():
    parser = argparse.ArgumentParser(allow_abbrev=False)
    texts = "backend retrieve_context model input_list output_dir config_file profiling_level op_packages"
    for flag in texts.split():
        parser.add_argument(f"--{flag}")
    for flag, kind in (("num_inferences", int), ("keep_num_outputs", int), ("duration", float)):
        parser.add_argument(f"--{flag}", type=kind)
    for flag in ("use_native_input_files", "use_native_output_files", "synchronous", "debug"):
        parser.add_argument(f"--{flag}", action="store_true")
    options, unused = parser.parse_known_args()
    if unused or (options.debug and options.retrieve_context):
        lines = ["Invalid Argument Consumption", "Unused Arguments:", *unused, "Initialization failure"]
        fail("Invalid use of command line arguments", "\n".join(lines), 9)
    return options


def read_config(options):
    """A config without its wrapper is ignored."""
    path = Path(options.config_file or "")
    wrapper = json.loads(path.read_text()).get("backend_extensions") if path.is_file() else None
    config = json.loads(Path(wrapper["config_file_path"]).read_text()) if wrapper else {}
    if journal := os.environ.get("STANDIN_JOURNAL"):
        Path(journal).write_text(
            json.dumps({**vars(options), "wrapper": wrapper, "config": config, "env": dict(os.environ)})
        )
    for core in (core for device in config.get("devices", ()) for core in device.get("cores", ())):
        if core["perf_profile"] not in PERF_PROFILES:
            log_error(f"Invalid perf_profile {core['perf_profile']} passed, Setting perf_profile to high_performance")
    if wrapper:
        log_error("Unable to determine stub")


def load(options, libraries, scratch):
    """The context binary and its graphs. A tensor's `label` is what the tool calls it."""
    models = read_libraries(options.model) if options.model else []
    binary = f"{scratch}/context.bin" if models else os.path.abspath(options.retrieve_context)
    if models:
        request = {"dlcs": [(model["dlc"], model["graph"]) for model in models], "options": {"soc_model": 52}}
        apart(build, {**libraries, **request, "expose": options.debug, "output": binary})
    try:
        graphs = inspect({**libraries, "binary": binary})["graphs"]
    except (OSError, NativeError):
        fail("Could not create context from binary", "Create From Binary failure", 16)
    labels = {model["graph"]: model.get("tensors", {}) for model in models}
    for graph in graphs:
        renamed = labels.get(graph["name"], {})
        places = {name: place for place, name in enumerate(renamed)}
        graph["outputs"].sort(key=lambda tensor, places=places: places.get(tensor["name"], -1))
        for tensor in (*graph["inputs"], *graph["outputs"]):
            tensor["label"] = renamed.get(tensor["name"], tensor["name"])
    return binary, graphs


def net_run():
    print(f"qnn-net-run pid:{os.getpid()}", flush=True)
    if "--version" in sys.argv:
        print(f"QNN SDK {os.environ.get('STANDIN_VERSION', VERSION)}", file=sys.stderr)
        return
    options = read_options()
    read_config(options)
    libraries = backend_files(options.backend)
    with tempfile.TemporaryDirectory(dir=os.getcwd()) as scratch:
        binary, graphs = load(options, libraries, os.path.abspath(scratch))
        victim = hashlib.sha256(Path(binary).read_bytes()).hexdigest()
        fault = os.environ.get("STANDIN_FAULT") if os.environ.get("STANDIN_VICTIM", victim) == victim else None
        if fault == "hang":
            time.sleep(600)
        if fault and fault.startswith("say:"):
            fail(fault[4:], "Graph Execution failure", 17)
        count = 0
        for graph, path in zip(graphs, options.input_list.split(","), strict=True):
            if path != "__":
                folder = f"{options.output_dir}/{graph['name']}" if len(graphs) > 1 else options.output_dir
                samples = read_list(path, graph)
                reply = run_graph(options, {**libraries, "binary": binary}, graph, samples, scratch)
                done = reply["completed"] - (fault == "stops early")
                kept = done if options.keep_num_outputs is None else min(done, options.keep_num_outputs)
                for number in range(kept - (fault == "missing")):
                    write_result(graph, Path(scratch, f"out/{number % len(samples)}"), folder, number, fault)
                count += done
    described = Path(options.output_dir, "execution_metadata.yaml")
    if not described.parent.is_dir():  # only results and profiles make the folder
        fail(f"Failed to open output file for writing: {described}", "Write execution metadata failure", 3)
    text = metadata(options, graphs, count)
    described.write_text(text.replace("execution_mode", "mode") if fault == "states no mode" else text)


def run_graph(options, libraries, graph, samples, scratch):
    request = {
        "graph": graph["name"],
        "inputs": samples,
        "outputs": [tensor["name"] for tensor in graph["outputs"]],
        "count": options.num_inferences or len(samples),
        "seconds": options.duration or 0,
        "profile": options.profiling_level and options.profiling_level.replace("client", ""),
        "emulated": True,
    }
    home = os.getcwd()
    os.chdir(scratch)
    try:
        reply = execute({**libraries, **request})
    except NativeError as error:
        if "Unable to load" in str(error):
            fail(error, "Initialization failure", 9)
        fail(error, "Create From Binary failure", 16)
    finally:
        os.chdir(home)
    if options.profiling_level:
        folder = Path(options.output_dir)
        folder.mkdir(exist_ok=True)
        (folder / "qnn-profiling-data_0.log").write_text(json.dumps({**reply, "graph": graph["name"]}))
        (folder / "qnn-profiling-data.log").symlink_to("qnn-profiling-data_0.log")
    return reply


def write_result(graph, source, folder, number, fault):
    """A native file has a description beside the results, whose name keeps its slashes and so may lack a folder.

    The transcripts show that only logged, for outputs before the last. For the last one, this assumes the worse.
    """
    result = Path(folder, f"Result_{number}")
    result.mkdir(parents=True, exist_ok=True)
    for index, tensor in enumerate(graph["outputs"]):
        name = tensor["label"] + (".raw" if tensor["dtype"] == "float32" else "_native.raw")
        data = (source / str(index)).read_bytes()
        (result / name.replace("/", "-")).write_bytes(data[: -1 if fault == "short" else None])
        if tensor["dtype"] == "float32":
            continue
        try:
            Path(f"{folder}/{name}.json").write_text(description(tensor))
        except FileNotFoundError:
            log_error(f"Failed to open output file for writing: {folder}/{name}.json")
            if tensor is graph["outputs"][-1]:
                fail("Execution of Graph: 0 failed!", "Graph Execution failure", 17)


def description(tensor):
    lines = [f'"Datatype": "{data_type(tensor)}",', f'"Rank": {len(tensor["shape"])},']
    lines.append(f'"Dimensions": {dimensions(tensor)},')
    if encoding := tensor.get("quantization"):
        lines += ['"QuantaziationParams": {', '  "Type": "SCALE_OFFSET",', f'  "Scale": {encoding["scales"][0]:f},']
        lines += [f'  "Offset": {encoding["offsets"][0]}', "}"]
    return "\n  ".join(["{", *lines]) + "\n}\n"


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
