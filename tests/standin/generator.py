"""A stand-in for qnn-context-binary-generator on the real compiler, with the silent failures of the real one.

The MCP backend is the HTP one. STANDIN_OLD lists what it lacks, as the 2.25 tool does: "P", "estimates" and "DLCs".
With "sharing" there, it passes over weight sharing in silence.
STANDIN_SAYS is an error that it logs before it carries on.
"""

import argparse
import json
import os
import sys
from pathlib import Path

from libraries import apart, backend_files, fail, log_error, read_libraries
from native.build import build
from native.execute import outline

LACKS = os.environ.get("STANDIN_OLD", "").split()
GRAPH_KEYS = {"graph_names", "O", "vtcm_mb", "hvx_threads", "finalize_config", "dlbc", "fp16_relaxed_precision"}


def check_config(config):
    for key in config.keys() - {"graphs", "devices", "context", "memory"}:
        log_error(f"Unknown Key: {key}")
    for number, graph in enumerate(config.get("graphs", ())):
        for key in graph.keys() - GRAPH_KEYS:
            log_error(f"Unknown Key: graphs/{number}/{key}")
        if isinstance(graph.get("dlbc"), str):
            cause = f"Input file does not adhere to schema, error in key: #/graphs/{number}/dlbc"
            fail(cause, "Initialization failure", 9)
    log_error("Unable to determine stub")
    if "P" in LACKS and any(graph.pop("finalize_config", None) for graph in config.get("graphs", ())):
        log_error("finalizeConfig unsupported")
    if said := os.environ.get("STANDIN_SAYS"):
        log_error(said)


def fail_to_compose(*causes):
    for cause in (*causes, "Failed in composeGraphs()"):
        log_error(cause)
    fail("ComposeGraphs Failed with error = 1", "Graph Compose failure", 14)


def find_graphs(options, config):
    """The DLCs and their graphs' names. A DLC's graph may be missing from graph_names, and a library's may not."""
    if options.dlc_path:
        dlcs = [(path, None) for path in options.dlc_path.split(",")]
        if "DLCs" in LACKS:
            fail_to_compose(f"Failed to open dlc {dlcs[0][0]}", "Graph composer failed, no graphs were created")
        return dlcs, list(apart(outline, {**backend_files(options.backend), "dlcs": dlcs, "expose": False})["graphs"])
    dlcs = [(library["dlc"], library["graph"]) for library in read_libraries(options.model)]
    listed = [name for graph in config.get("graphs", ()) for name in graph["graph_names"]]
    for _, name in dlcs:
        if listed and name not in listed:
            fail_to_compose(
                f"getQnnGraphConfigFromInfo() unable to find graphName:{name} in provided graphsConfigInfo object.",
                "getQnnGraphConfigFromInfo(GRAPH,gi,n,cf) expected MODEL_NO_ERROR, got MODEL_INVALID_ARGUMENT_ERROR",
            )
    return dlcs, [name for _, name in dlcs]


def generate():
    parser = argparse.ArgumentParser(allow_abbrev=False)
    flags = "backend model dlc_path binary_file output_dir config_file profiling_level set_output_tensors op_packages"
    for flag in flags.split():
        parser.add_argument(f"--{flag}")
    parser.add_argument("--enable_intermediate_outputs", action="store_true")
    options = parser.parse_args()
    wrapper = json.loads(Path(options.config_file).read_text())
    config = json.loads(Path(wrapper["backend_extensions"]["config_file_path"]).read_text())
    with open(os.environ["STANDIN_JOURNAL"], "a") as journal:
        print(json.dumps({**vars(options), "wrapper": wrapper, "config": config, "files": os.listdir()}), file=journal)
    check_config(config)
    dlcs, names = find_graphs(options, config)
    request = {**backend_files(options.backend), "dlcs": dlcs}
    block = next((graph for graph in config.get("graphs", ()) if names[0] in graph["graph_names"]), {})
    device = config.get("devices", [{}])[0]
    parts = [part.partition(":") for part in (options.set_output_tensors or "").split(";")]
    chosen = [name for graph, _, tensors in parts if graph in names for name in tensors.split(",")]
    Path(options.output_dir).mkdir()
    settings = {
        "o": block.get("O"),
        "p": block.get("finalize_config", {}).get("P"),
        "hvx_threads": block.get("hvx_threads"),
    }
    settings |= {"vtcm_mb": block.get("vtcm_mb"), "soc_model": device.get("soc_model") or device.get("soc_id") or 52}
    context = config.get("context", {})
    for each in context if isinstance(context, list) else [context]:
        settings["share_weights"] = each.get("weight_sharing_enabled") and "sharing" not in LACKS
    output = f"{options.output_dir}/{options.binary_file}.bin"
    reply = build(
        {**request, "options": settings, "expose": options.enable_intermediate_outputs or chosen, "output": output}
    )
    estimates = [] if "estimates" in LACKS else [graph["estimate"] for graph in reply["graphs"].values()]
    Path(options.output_dir, "qnn-profiling-data_0.log").write_text(json.dumps(estimates))


def view_estimates():
    _, _, log, _, reader = sys.argv
    print("Finalize Stats:\nQNN (finalize) time : 78584  us")
    for estimate in json.loads(Path(log).read_text()):
        print("Finalize Stats:\n  Accelerator (finalize) time : 193364 us\n  Performance Estimates :\n    Mode : Burst")
        for key, bound in (
            ("cycles", ""),
            ("cycles_lower", " (lower estimate)"),
            ("cycles_upper", " (upper estimate)"),
        ):
            print(f"    Simulated (Accelerator exec cycles{bound}) : {estimate[key]} cycles")
        for core in range(2 if "Mcp" in reader else 1):
            print(f"  Bandwidth Stats :\n    HTP ID : {core}")
            for key, size in list(estimate["traffic"][0].items())[1:]:
                print(f"      {key.replace('_', ' ').title().replace('Htp', 'HTP')} : {size} bytes")
