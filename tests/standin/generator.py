"""A stand-in for qnn-context-binary-generator on the real compiler, with the silent failures of the real one.

A model library here is a DLC under another name, and the MCP backend is the HTP one.
"""

import argparse
import json
import os
import shutil
import sys
from pathlib import Path

from native.build import build
from native.execute import outline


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
    for key in config.keys() - {"graphs", "devices", "context", "memory"}:
        print(f"  12.0ms [ WARNING ] Unknown Key = {key} passed in config")
    dlcs = [
        (shutil.copy(path, f"{n}.dlc"), None) for n, path in enumerate((options.dlc_path or options.model).split(","))
    ]
    request = {
        "backend": options.backend,
        "system": os.path.dirname(options.backend) + "/libQnnSystem.so",
        "dlcs": dlcs,
    }
    read, write = os.pipe()
    if not os.fork():  # one process cannot create the backend for two SoCs
        os.write(write, json.dumps(list(outline({**request, "expose": False})["graphs"])).encode())
        os._exit(0)
    os.close(write)
    names = json.loads(os.read(read, 1 << 16))
    block = next((graph for graph in config["graphs"] if names[0] in graph["graph_names"]), {})
    device = config.get("devices", [{}])[0]
    chosen = [
        name for part in (options.set_output_tensors or "").split(";") for name in part.partition(":")[2].split(",")
    ]
    Path(options.output_dir).mkdir()
    settings = {
        "o": block.get("O"),
        "p": block.get("finalize_config", {}).get("P"),
        "hvx_threads": block.get("hvx_threads"),
    }
    settings |= {"vtcm_mb": block.get("vtcm_mb"), "soc_model": device.get("soc_model") or device.get("soc_id") or 52}
    output = f"{options.output_dir}/{options.binary_file}.bin"
    reply = build(
        {**request, "options": settings, "expose": options.enable_intermediate_outputs or chosen, "output": output}
    )
    Path(options.output_dir, "qnn-profiling-data.log").write_text(
        json.dumps([g["estimate"] for g in reply["graphs"].values()])
    )


def view_estimates():
    _, _, log, _, reader = sys.argv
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
