"""The SDK's qnn-net-run. It exits with 0 after many mistakes, so nothing it leaves is taken on trust."""

import json
import posixpath
import re
import tempfile
from pathlib import Path
from typing import Any

from ..artifacts.programs import Program
from ..compile.htp_config import wrapper_for
from ..config.device import DeviceConfig
from ..errors import InfrastructureError, UsageError
from ..host import child
from ..targets.deployment import Deployment, deployed, target_folder
from ..targets.files import RemoteFile, list_files
from ..transports.shell import quote, words
from .metadata import FILE_NAME, parse_metadata
from .process import run_process
from .profile_csv import Profile, parse_profile
from .protocol import Job, Launch

TOOL, VIEWER = "qnn-net-run", "qnn-profile-viewer"
_PROFILE_LOG = "out/qnn-profiling-data_0.log"


def run_time_config(device: DeviceConfig, program: Program) -> dict[str, Any]:
    """The perf profile goes here because --perf_profile has been seen to do nothing on automotive guests."""
    entry = {
        "soc_model": device.chip.model,
        "dsp_arch": f"v{device.chip.arch}",
        "device_id": device.device_id,
        "pd_session": device.pd_session,
        "cores": device.perf_profile and [{"core_id": 0, "perf_profile": device.perf_profile}],
    }
    return {"devices": [{key: value for key, value in entry.items() if value is not None}]}


def cpu_config(device: DeviceConfig, program: Program) -> dict[str, Any]:
    """The backend lets a graph's setting win over the context's. A converted model's graph goes by the model's name."""
    config: dict[str, Any] = {} if device.use_qmx is None else {"context": [{"use_qmx": device.use_qmx}]}
    for name in filter(device.graph_use_qmx.__contains__, (program.model or "", program.graph.name)):
        config["graphs"] = [{"graph_name": [program.graph.name], "use_qmx": device.graph_use_qmx[name]}]
    return config


_CONFIGS = {"libQnnHtp.so": run_time_config, "libQnnCpu.so": cpu_config}


def _model_file(job: Job) -> Path:
    """A model library is native code, so a board needs the one beside the host's, as the SDK's tools lay them out."""
    path, sdk, facts = job.program.path, job.runtime.sdk, job.target.facts
    if path.suffix != ".so" or facts.emulated:
        return path
    folder = target_folder(sdk, job.target.config, facts) if sdk else job.target.config.target or "aarch64-android"
    if not (built := path.parent.parent / folder / path.name).is_file():
        raise UsageError(f"Device {job.target.config.name!r} needs the model library built for it, at {built}.")
    return built


def _check_names(job: Job) -> None:
    """The tool makes paths of these names."""
    graph = job.program.graph
    names = [spec.name for spec in graph.outputs] if job.keep_outputs else []
    for name in [*names, *([graph.name] if len(job.program.info.graphs) > 1 else [])]:
        if ".." in name.split("/")[: -1 if name in names else None] or "\n" in name:
            raise UsageError(
                f"qnn-net-run would write {name!r} of {job.program.label} outside its folder. "
                'Rename it, or use runner = "builtin".'
            )


def _input_list(job: Job, links: dict[Path, str]) -> str:
    """The list has no quoting, so awkward names are left out and the tensors bind by position."""
    specs = job.program.graph.inputs
    is_plain = all(re.fullmatch(r"\w[\w:./-]*", spec.name, re.ASCII) for spec in specs)
    return "".join(
        " ".join(f"{f'{spec.name}:=' if is_plain else ''}{links[input_set.files[spec.name]]}" for spec in specs) + "\n"
        for input_set in job.inputs
    )


def _outputs(job: Job) -> list[dict[str, RemoteFile]]:
    graph = job.program.graph
    found: dict[tuple[int, str], RemoteFile] = {}
    for file in list_files(job.target.shell, job.target.facts, f"{job.folder}/out"):
        relative = file.path.removeprefix(posixpath.normpath(f"./{graph.name}") + "/")
        if match := re.fullmatch(r"(?:Graph_\d+/)?Result_(\d+)/(.+)", relative) or re.fullmatch(
            r"Result_(\d+)/(.+)", file.path
        ):
            found[int(match[1]), match[2]] = file
    stems = {spec.name: posixpath.normpath(f"./{spec.name}.raw")[:-4] for spec in graph.outputs}
    paths = {s.name: stems[s.name] + (".raw" if s.dtype == "float32" else "_native.raw") for s in graph.outputs}
    if len(set(paths.values())) < len(paths):
        raise UsageError(f'qnn-net-run writes two outputs of {job.program.label} to one file. Use runner = "builtin".')
    return [
        {
            name: found[number, path]
            for name, usual in paths.items()
            for path in (f"{stems[name]}_native.raw", usual)
            if (number, path) in found
        }
        for number in range(len(job.inputs))
    ]


class NetRunRunner:
    name = "net-run"

    def launch(self, job: Job) -> Launch:
        _check_names(job)
        target, program, sdk = job.target, job.program, job.runtime.sdk
        facts = target.facts
        backend, extensions, config = self._backend(job)
        has_viewer = sdk.find(VIEWER, target_folder(sdk, target.config, facts)) if sdk else VIEWER in facts.tools
        names = [backend, TOOL, *([extensions] if config else []), *([VIEWER] if job.profile and has_viewer else [])]
        if program.path.suffix == ".dlc":
            names.append("libQnnModelDlc.so")
        packages = [package for package in program.op_packages if (package.target is None) == facts.emulated]
        inputs = dict.fromkeys((path for input_set in job.inputs for path in input_set.files.values()), "input.raw")
        stored_as = "context.bin" if program.is_context else f"model{program.path.suffix}"
        libraries = {package.library.name: package.library for package in packages}
        with deployed(target, job.runtime, names, {**inputs, _model_file(job): stored_as}, libraries) as there:
            links = self._plain_paths(job, {path: there.files[path] for path in inputs})
            texts = {"inputs.txt": _input_list(job, links)}
            lists = ["inputs.txt" if graph.name == program.graph.name else "__" for graph in program.info.graphs]
            command = [there.named[TOOL], "--backend", there.named[backend], *self._source(job, there)]
            command += ["--input_list", ",".join(lists), "--output_dir", "out"]
            command += ["--use_native_input_files", "--use_native_output_files"]
            if config:
                texts |= {
                    "backend.json": json.dumps(config),
                    "wrapper.json": wrapper_for(there.named[extensions], "backend.json"),
                }
                command += ["--config_file", "wrapper.json"]
            if packages:
                command += ["--op_packages", ",".join(package.argument(package.library.name) for package in packages)]
            if not job.keep_outputs:
                amount = ["--duration", f"{job.seconds:g}"] if job.seconds else ["--num_inferences", str(job.count)]
                command += [*amount, "--keep_num_outputs", "0"]
            if job.profile:
                command += ["--profiling_level", job.profile]
            log = run_process(job, there, command, texts)
            profile = self._profile(job, there) if job.profile else Profile()
        described = target.shell.run(f"grep inferences_completed: {quote(job.folder)}/out/{FILE_NAME}").text
        return Launch(
            completed=parse_metadata(described).completed or 0,
            outputs=_outputs(job) if job.keep_outputs else [],
            execute_us=profile.execute_us,
            accelerator_us=profile.accelerator_us,
            load_us=profile.load_us,
            op_cycles=profile.op_cycles,
            runtime_build=profile.backend_build,
            log=log,
        )

    @staticmethod
    def _backend(job: Job) -> tuple[str, str, dict[str, Any] | None]:
        """The backend library, the library that reads its config, and that config."""
        library = job.program.library
        assert library
        config = _CONFIGS[library](job.target.config, job.program) if library in _CONFIGS else None
        return library, library.replace(".so", "NetRunExtensions.so"), config

    @staticmethod
    def _source(job: Job, there: Deployment) -> list[str]:
        program, path = job.program, there.files[_model_file(job)]
        if program.is_context:
            return ["--retrieve_context", path]
        model = [path] if program.path.suffix == ".so" else [there.named["libQnnModelDlc.so"], "--dlc_path", path]
        return ["--model", *model, *(["--debug"] if program.exposes_all else [])]

    @staticmethod
    def _plain_paths(job: Job, paths: dict[Path, str]) -> dict[Path, str]:
        """Paths without spaces. Relative ones into the store have none, and a local file may need a link."""
        if job.target.config.transport != "local":
            return {file: posixpath.relpath(path, job.folder) for file, path in paths.items()}
        links = {file: f"input-{number}.raw" for number, file in enumerate(paths)}
        Path(job.folder).mkdir(parents=True)
        for file, link in links.items():
            Path(job.folder, link).symlink_to(file)
        return links

    @staticmethod
    def _profile(job: Job, there: Deployment) -> Profile:
        """By the target's viewer, or by the host's where the SDK has none for the target."""
        shell, sdk = job.target.shell, job.runtime.sdk
        enter = f"cd {quote(job.folder)} || exit\n"
        arguments = ["--input_log", _PROFILE_LOG, "--output", "profile.csv"]
        if VIEWER in there.named:
            script = f"{enter}{there.exports}\n{words([there.named[VIEWER], *arguments])} >&2 && cat profile.csv"
            return parse_profile(shell.check(script, "read the profile", shell.timeout))
        if not (sdk and (viewer := sdk.find_for_host(VIEWER))):
            raise UsageError(
                f"Timing needs {VIEWER}, and there is none for device {job.target.config.name!r} or this host."
            )
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            (folder / "out").mkdir()
            (folder / _PROFILE_LOG).write_bytes(shell.run(f"{enter}cat {_PROFILE_LOG}", shell.timeout).stdout)
            try:
                status, log = child.run_program([str(viewer), *arguments], shell.timeout, folder)
                if status or not (folder / "profile.csv").exists():
                    raise child.ChildError(child.describe_exit(status), log)
            except child.ChildError as error:
                raise InfrastructureError(f"{viewer} could not read the profile: {error.with_log()}.") from None
            return parse_profile((folder / "profile.csv").read_text(encoding="utf-8", errors="replace"))
