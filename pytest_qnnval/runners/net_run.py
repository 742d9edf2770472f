"""The SDK's qnn-net-run. It exits with 0 after many mistakes, so nothing it leaves is taken on trust."""

import json
import posixpath
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..artifacts.programs import Program
from ..artifacts.tensors import TensorSpec
from ..compile.htp_config import wrapper_for
from ..config.device import DeviceConfig
from ..config.sdk import release_of
from ..errors import InfrastructureError, UsageError
from ..host import child
from ..native import recording
from ..targets.deployment import Deployment, deployed, target_folder
from ..targets.files import RemoteFile
from ..targets.guard import Guarded
from ..transports.shell import words
from .background_binary import TALLY
from .metadata import FILE_NAME, parse_metadata, result_stem
from .process import Collected, run_and_collect, with_libraries
from .profile_csv import Profile, parse_profile
from .protocol import Job, Launch

TOOL, VIEWER = "qnn-net-run", "qnn-profile-viewer"
_METADATA, _PROFILE_LOG, _PROFILE_CSV = f"out/{FILE_NAME}", "out/qnn-profiling-data_0.log", "profile.csv"
_VIEWER_ARGUMENTS = ["--input_log", _PROFILE_LOG, "--output", _PROFILE_CSV]
_SYNCHRONOUS_BY_DEFAULT = (2, 44)  # the vendor documents --synchronous only for earlier releases
_LONGEST_FILE_NAME = 255  # bytes
_FOLDERS_PER_LINE = 100
_HARMLESS = re.compile(r"(?m)^.*Unable to determine stub\n")  # logged by good runs that have a config
_REPLACED_SETTING = re.compile(r"Invalid \w+ .* passed.*|Error invalid Option.*")
# Only the log of a round that fails is kept, and no round can be taken for the one before it.
_ROUNDS = """mkdir -p out || exit
while true >{metadata}; do
  {tool} >round.log 2>&1 || {{ status=$?; cat round.log; exit $status; }}
  count=
  while read -r key value; do [ "$key" != inferences_completed: ] || count=$value; done <{metadata}
  [ "${{count:-0}}" != 0 ] || {{ cat round.log; echo "qnn-net-run states no inference"; exit 1; }}
  echo "$count" >>{tally} || exit
done"""


def run_time_config(device: DeviceConfig, program: Program) -> dict[str, Any]:
    """The HTP backend's config for running on a device."""
    entry: dict[str, Any] = {
        "soc_model": device.chip.model,
        "dsp_arch": f"v{device.chip.arch}",
        "device_id": device.device_id,
        "pd_session": device.pd_session,
    }
    if device.perf_profile:  # --perf_profile has been seen to do nothing on automotive guests
        entry["cores"] = [{"core_id": 0, "perf_profile": device.perf_profile}]
    return {"devices": [{key: value for key, value in entry.items() if value is not None}]}


def cpu_config(device: DeviceConfig, program: Program) -> dict[str, Any]:
    """The CPU backend's config, which says whether to use QMX. There, a graph's setting wins over the context's."""
    config: dict[str, Any] = {}
    if device.use_qmx is not None:
        config["context"] = [{"use_qmx": device.use_qmx}]
    for name in (program.model or "", program.graph.name):  # a converted model's graph goes by the model's name
        if name in device.graph_use_qmx:
            config["graphs"] = [{"graph_name": [program.graph.name], "use_qmx": device.graph_use_qmx[name]}]
    return config


_CONFIGS = {"libQnnHtp.so": run_time_config, "libQnnCpu.so": cpu_config}


@dataclass(frozen=True)
class _Backend:
    """The backend that the tool loads."""

    library: str
    config: dict[str, Any] | None

    @property
    def extensions(self) -> str:
        """The library that reads the config."""
        return self.library.replace(".so", "NetRunExtensions.so")


@dataclass(frozen=True)
class _Invocation:
    """The tool on a target, ready to be started."""

    deployment: Deployment
    command: list[str]
    texts: dict[str, str]
    """The files that it needs in its folder, by name."""


def _backend(job: Job) -> _Backend:
    library = job.program.library
    assert library
    if library not in _CONFIGS:
        return _Backend(library, config=None)
    return _Backend(library, _CONFIGS[library](job.target.config, job.program))


def _sdk_names(job: Job, backend: _Backend) -> list[str]:
    """The SDK's libraries and tools that a job needs on the target, beginning with the backend."""
    sdk, facts = job.runtime.sdk, job.target.facts
    has_viewer = sdk.find(VIEWER, target_folder(sdk, job.target.config, facts)) if sdk else VIEWER in facts.tools
    names = [backend.library, TOOL]
    if backend.config:
        names.append(backend.extensions)
    if job.profile and has_viewer:
        names.append(VIEWER)
    if job.program.path.suffix == ".dlc":
        names.append("libQnnModelDlc.so")
    return names


def _model_file(job: Job) -> Path:
    """The host's file that the tool is to load.

    A model library is native code, so a board needs the one beside the host's, as the SDK's tools lay them out.
    """
    path, sdk, facts = job.program.path, job.runtime.sdk, job.target.facts
    if path.suffix == recording.SUFFIX:
        raise UsageError(
            f"{TOOL} cannot run {job.program.label}: it needs a DLC, and the SDK cannot read back the converter's DLC "
            "of an LSTM, a GRU or weights in blocks. Use the HTP backend, or the SDK's own converter and its DLC."
        )
    if path.suffix != ".so" or facts.emulated:
        return path
    device = job.target.config
    folder = target_folder(sdk, device, facts) if sdk else (device.target or "aarch64-android")
    built = path.parent.parent / folder / path.name
    if not built.is_file():
        raise UsageError(f"Device {device.name!r} needs the model library built for it, at {built}.")
    return built


def _result_file(spec: TensorSpec) -> str:
    """The name of the file into which the tool writes an output."""
    return result_stem(spec.name) + (".raw" if spec.dtype == "float32" else "_native.raw")


def _graph_folder(job: Job) -> str:
    """Where the tool writes a graph's results. Each graph has its own folder only if there are several."""
    if len(job.program.info.graphs) > 1:
        return posixpath.normpath(f"out/{job.program.graph.name}")
    return "out"


def _check_names(job: Job) -> None:
    """Refuse the names of outputs and graphs of which the tool would make an unsafe or unusable path."""

    def refusal(what: str, where: str) -> UsageError:
        return UsageError(
            f'qnn-net-run would write {what} of {job.program.label} {where}. Rename it, or use runner = "builtin".'
        )

    graph = job.program.graph
    specs = graph.outputs if job.keep_outputs else ()
    output_names = [spec.name for spec in specs]
    names = list(output_names)
    if len(job.program.info.graphs) > 1:
        names.append(graph.name)
    for name in names:
        folders = name.split("/")
        if name in output_names:
            folders.pop()  # the last part gets a suffix, and names a file
        if ".." in folders or "\n" in name:
            raise refusal(repr(name), "outside its folder")
    owners: dict[str, str] = {}
    for spec in specs:
        file = _result_file(spec)
        owner = owners.setdefault(file, spec.name)
        if owner != spec.name:
            raise refusal(f"{owner!r} and {spec.name!r}", "to one file")
        longest_file = file if spec.dtype == "float32" else f"{file}.json"
        if len(longest_file.encode()) > _LONGEST_FILE_NAME:
            raise refusal(repr(spec.name), "to a file whose name is too long")


def _making_folders(job: Job, deployment: Deployment) -> Deployment:
    """The deployment, with lines before its exports that make the folders for want of which the tool fails.

    One is its output folder, if it keeps no result. The others are for the NAME.raw.json with which it describes a
    native output, where the slashes of NAME stay slashes. Before the exports, mkdir has the target's own libraries.
    """
    folders = {"out"}
    if job.keep_outputs:
        for spec in job.program.graph.outputs:
            if spec.dtype != "float32":
                folders.add(posixpath.dirname(f"{_graph_folder(job)}/{spec.name}"))
    ordered = sorted(folders)
    script = ""
    for start in range(0, len(ordered), _FOLDERS_PER_LINE):
        script += f"mkdir -p {words(ordered[start : start + _FOLDERS_PER_LINE])} || exit\n"
    return replace(deployment, exports=script + deployment.exports)


def _input_list(job: Job, links: dict[Path, str]) -> str:
    """The text of the tool's input list: a line for each inference, with the paths in `links` for the host's files.

    The list has no quoting, so if a name is awkward, all names are left out and the tensors bind by position.
    """
    specs = job.program.graph.inputs
    has_plain_names = all(re.fullmatch(r"\w[\w:./-]*", spec.name, re.ASCII) for spec in specs)
    lines = []
    for input_set in job.inputs:
        entries = []
        for spec in specs:
            path = links[input_set.files[spec.name]]
            entries.append(f"{spec.name}:={path}" if has_plain_names else path)
        lines.append(" ".join(entries) + "\n")
    return "".join(lines)


def _input_and_output_flags(job: Job) -> list[str]:
    # The tool takes a list for each graph of the file, and skips a graph whose list is "__".
    program = job.program
    lists = ["inputs.txt" if graph.name == program.graph.name else "__" for graph in program.info.graphs]
    flags = ["--input_list", ",".join(lists), "--output_dir", "out"]
    return [*flags, "--use_native_input_files", "--use_native_output_files"]


def _timing_flags(job: Job) -> list[str]:
    """The flags that say for how long to run, and what to profile."""
    flags = []
    if not job.keep_outputs:
        if job.seconds:
            flags += ["--duration", f"{job.seconds:g}"]
        else:
            flags += ["--num_inferences", str(job.count)]
        flags += ["--keep_num_outputs", "0"]
    if job.profile:
        flags += ["--profiling_level", job.profile]
    return flags


def _outputs(job: Job, listing: list[RemoteFile]) -> list[dict[str, RemoteFile]]:
    """Sort the listed files by input and tensor name. An output without a file is left out."""
    files_by_input: dict[int, dict[str, RemoteFile]] = {}
    for file in listing:
        relative = f"out/{file.path}".removeprefix(f"{_graph_folder(job)}/").removeprefix("out/")
        match = re.fullmatch(r"(?:Graph_\d+/)?Result_(?P<input>\d+)/(?P<file>.+)", relative)
        if match:
            files_by_input.setdefault(int(match["input"]), {})[match["file"]] = file
    specs = job.program.graph.outputs
    # A float32 file may have the suffix too, unless that is another tensor's file.
    tensor_of_file = {f"{result_stem(spec.name)}_native.raw": spec.name for spec in specs}
    tensor_of_file |= {_result_file(spec): spec.name for spec in specs}
    outputs = []
    for number in range(len(job.inputs)):
        files = files_by_input.get(number, {})
        outputs.append({tensor: files[name] for name, tensor in tensor_of_file.items() if name in files})
    return outputs


def _completed(job: Job, collected: Collected) -> int:
    """How many inferences ran. Raise if the tool replaced a setting, or did not time them one after the other."""
    where = f"qnn-net-run on {job.target.config.name!r}"
    replaced = _REPLACED_SETTING.search(collected.log)
    if replaced:
        raise UsageError(f"{where} does not take a setting of the device: {replaced[0].strip()}. Change or remove it.")
    described = parse_metadata(collected.contents.get(_METADATA, b"").decode(errors="replace"))
    if job.profile and described.completed and described.mode != "synchronous":
        problem = f"ran in {described.mode} mode" if described.mode else "does not state its execution mode"
        raise InfrastructureError(
            f"{where} {problem}, so its timings may include time spent in a queue. "
            'Use another release as the runtime, or runner = "builtin".'
        )
    return described.completed or 0


def _view_on_host(viewer: Path, profile_log: bytes, timeout: float) -> Profile:
    """Read the tool's binary profile with the host's qnn-profile-viewer."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "out").mkdir()
        (folder / _PROFILE_LOG).write_bytes(profile_log)
        try:
            status, log = child.run_program([str(viewer), *_VIEWER_ARGUMENTS], timeout, folder)
            if status or not (folder / _PROFILE_CSV).exists():
                raise child.ChildError(child.describe_exit(status), log)
        except child.ChildError as error:
            raise InfrastructureError(f"{viewer} could not read the profile: {error.with_log()}.") from None
        return parse_profile((folder / _PROFILE_CSV).read_text(encoding="utf-8", errors="replace"))


class NetRunRunner:
    """The `Runner` that uses the SDK's qnn-net-run, and so needs no Python on the target."""

    name = "net-run"

    @contextmanager
    def _deployed(self, job: Job) -> Iterator[_Invocation]:
        """Put the tool, the runtime and the job's files on the target, and keep them there for the block."""
        _check_names(job)
        target, program = job.target, job.program
        backend = _backend(job)
        names = _sdk_names(job, backend)
        # The emulator takes the op packages that name no target, and a board those that do.
        packages = [package for package in program.op_packages if (package.target is None) == target.facts.emulated]
        libraries = {package.library.name: package.library for package in packages}
        inputs: dict[Path, str] = {}
        for input_set in job.inputs:
            inputs.update(dict.fromkeys(input_set.files.values(), "input.raw"))
        stored_as = "context.bin" if program.is_context else f"model{program.path.suffix}"
        with deployed(target, job.runtime, names, {**inputs, _model_file(job): stored_as}, libraries) as deployment:
            links = self._plain_paths(job, {path: deployment.files[path] for path in inputs})
            texts = {"inputs.txt": _input_list(job, links)}
            command = [
                deployment.named[TOOL],
                "--backend",
                deployment.named[backend.library],
                *self._source(job, deployment),
            ]
            command += _input_and_output_flags(job)
            release = release_of(job.runtime.build_id)
            if not release or release < _SYNCHRONOUS_BY_DEFAULT:
                command.append("--synchronous")
            if backend.config:
                texts["backend.json"] = json.dumps(backend.config)
                texts["wrapper.json"] = wrapper_for(deployment.named[backend.extensions], "backend.json")
                command += ["--config_file", "wrapper.json"]
            if packages:
                command += ["--op_packages", ",".join(package.argument(package.library.name) for package in packages)]
            command += _timing_flags(job)
            yield _Invocation(deployment, command, texts)

    @contextmanager
    def repeating(self, job: Job) -> Iterator[Guarded]:
        """A process that makes inferences until it is stopped, and keeps their number in its tally.

        The tool tells its number of inferences only as it ends, so it runs in rounds of the job's `seconds`.
        """
        with self._deployed(job) as tool:
            script = _ROUNDS.format(tool=with_libraries(tool.deployment, tool.command), metadata=_METADATA, tally=TALLY)
            yield job.target.start(job.folder, script, tool.texts)

    def launch(self, job: Job) -> Launch:
        with self._deployed(job) as tool:
            collected = self._run(job, tool)
        completed = _completed(job, collected)
        profile = self._profile(job, collected) if job.profile else Profile()
        return Launch(
            completed=completed,
            outputs=_outputs(job, collected.listing) if job.keep_outputs else [],
            execute_us=profile.execute_us,
            accelerator_us=profile.accelerator_us,
            load_us=profile.load_us,
            op_cycles=profile.op_cycles,
            runtime_build=profile.backend_build,
            log=_HARMLESS.sub("", collected.log),
        )

    @staticmethod
    def _run(job: Job, tool: _Invocation) -> Collected:
        """Run the tool and its viewer in one command on the target, and bring back all that is needed of them."""
        deployment = tool.deployment
        read = [_METADATA]
        then = {}
        if job.profile and VIEWER in deployment.named:
            then["read the profile"] = with_libraries(deployment, [deployment.named[VIEWER], *_VIEWER_ARGUMENTS])
            read.append(_PROFILE_CSV)
        elif job.profile:
            read.append(_PROFILE_LOG)
        listed = "out" if job.keep_outputs else None
        deployment = _making_folders(job, deployment)
        return run_and_collect(job, deployment, tool.command, tool.texts, then=then, read=read, listed=listed)

    @staticmethod
    def _source(job: Job, deployment: Deployment) -> list[str]:
        """The flags that name what to load: a context binary, a model library or a DLC."""
        program = job.program
        path = deployment.files[_model_file(job)]
        if program.is_context:
            return ["--retrieve_context", path]
        if program.path.suffix == ".so":
            flags = ["--model", path]
        else:
            flags = ["--model", deployment.named["libQnnModelDlc.so"], "--dlc_path", path]
        if program.exposes_all:
            flags.append("--debug")
        return flags

    @staticmethod
    def _plain_paths(job: Job, paths: dict[Path, str]) -> dict[Path, str]:
        """For each input file, a path from the job's folder that has no spaces, as the input list needs.

        A relative path into the store has none. A local file is used where it lies, so it gets a link.
        """
        if job.target.config.transport != "local":
            return {file: posixpath.relpath(path, job.folder) for file, path in paths.items()}
        links = {file: f"input-{number}.raw" for number, file in enumerate(paths)}
        Path(job.folder).mkdir(parents=True)
        for file, link in links.items():
            Path(job.folder, link).symlink_to(file)
        return links

    @staticmethod
    def _profile(job: Job, collected: Collected) -> Profile:
        """The launch's profile, as read by the target's viewer, or by the host's if the SDK has none for the target."""
        device, sdk = job.target.config, job.runtime.sdk
        if _PROFILE_CSV in collected.contents:
            return parse_profile(collected.contents[_PROFILE_CSV].decode(errors="replace"))
        if _PROFILE_LOG not in collected.contents:
            raise InfrastructureError(f"qnn-net-run on {device.name!r} exited with 0 but left no profile.")
        viewer = sdk.find_for_host(VIEWER) if sdk else None
        if not viewer:
            raise UsageError(f"Timing needs {VIEWER}, and there is none for device {device.name!r} or this host.")
        return _view_on_host(viewer, collected.contents[_PROFILE_LOG], job.target.shell.timeout)
