"""The SDK's qnn-net-run. It exits with 0 after many mistakes, so nothing it leaves is taken on trust."""

import json
import posixpath
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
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
    """The perf profile goes here because --perf_profile has been seen to do nothing on automotive guests."""
    entry = {
        "soc_model": device.chip.model,
        "dsp_arch": f"v{device.chip.arch}",
        "device_id": device.device_id,
        "pd_session": device.pd_session,
        "cores": [{"core_id": 0, "perf_profile": device.perf_profile}] if device.perf_profile else None,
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
    if path.suffix == recording.SUFFIX:
        raise UsageError(
            f"{TOOL} cannot run {job.program.label}: it needs a DLC, and the SDK cannot read back the converter's DLC "
            "of an LSTM, a GRU or weights in blocks. Use the HTP backend, or the SDK's own converter and its DLC."
        )
    if path.suffix != ".so" or facts.emulated:
        return path
    folder = target_folder(sdk, job.target.config, facts) if sdk else job.target.config.target or "aarch64-android"
    if not (built := path.parent.parent / folder / path.name).is_file():
        raise UsageError(f"Device {job.target.config.name!r} needs the model library built for it, at {built}.")
    return built


def _result_file(spec: TensorSpec) -> str:
    return result_stem(spec.name) + (".raw" if spec.dtype == "float32" else "_native.raw")


def _graph_folder(job: Job) -> str:
    return posixpath.normpath(f"out/{job.program.graph.name}") if len(job.program.info.graphs) > 1 else "out"


def _check_names(job: Job) -> None:
    """The tool makes paths of these names."""

    def refusal(what: str, where: str) -> UsageError:
        return UsageError(
            f'qnn-net-run would write {what} of {job.program.label} {where}. Rename it, or use runner = "builtin".'
        )

    graph = job.program.graph
    specs = graph.outputs if job.keep_outputs else ()
    names = [spec.name for spec in specs]
    for name in [*names, *([graph.name] if len(job.program.info.graphs) > 1 else [])]:
        if ".." in name.split("/")[: -1 if name in names else None] or "\n" in name:
            raise refusal(repr(name), "outside its folder")
    owners: dict[str, str] = {}
    for spec in specs:
        if (owner := owners.setdefault(file := _result_file(spec), spec.name)) != spec.name:
            raise refusal(f"{owner!r} and {spec.name!r}", "to one file")
        if len(f"{file}{'' if spec.dtype == 'float32' else '.json'}".encode()) > _LONGEST_FILE_NAME:
            raise refusal(repr(spec.name), "to a file whose name is too long")


def _making_folders(job: Job, there: Deployment) -> Deployment:
    """The tool fails for want of two kinds of folder, so they are made first, with the target's own libraries.

    One is its output folder, if it keeps no result. The others are for the NAME.raw.json with which it describes a
    native output, where the slashes of NAME stay slashes.
    """
    specs = job.program.graph.outputs if job.keep_outputs else ()
    folders = {"out", *(posixpath.dirname(f"{_graph_folder(job)}/{s.name}") for s in specs if s.dtype != "float32")}
    ordered = sorted(folders)
    lines = [f"mkdir -p {words(ordered[start : start + 100])} || exit\n" for start in range(0, len(ordered), 100)]
    return replace(there, exports="".join(lines) + there.exports)


def _input_list(job: Job, links: dict[Path, str]) -> str:
    """The list has no quoting, so awkward names are left out and the tensors bind by position."""
    specs = job.program.graph.inputs
    is_plain = all(re.fullmatch(r"\w[\w:./-]*", spec.name, re.ASCII) for spec in specs)
    return "".join(
        " ".join(f"{f'{spec.name}:=' if is_plain else ''}{links[input_set.files[spec.name]]}" for spec in specs) + "\n"
        for input_set in job.inputs
    )


def _outputs(job: Job, listing: list[RemoteFile]) -> list[dict[str, RemoteFile]]:
    found: dict[tuple[int, str], RemoteFile] = {}
    for file in listing:
        relative = f"out/{file.path}".removeprefix(f"{_graph_folder(job)}/").removeprefix("out/")
        if match := re.fullmatch(r"(?:Graph_\d+/)?Result_(\d+)/(.+)", relative):
            found[int(match[1]), match[2]] = file
    specs = job.program.graph.outputs
    # A float32 file may have the suffix too, unless that is another tensor's file.
    names = {f"{result_stem(spec.name)}_native.raw": spec.name for spec in specs}
    names |= {_result_file(spec): spec.name for spec in specs}
    return [
        {name: found[number, file] for file, name in names.items() if (number, file) in found}
        for number in range(len(job.inputs))
    ]


def _completed(job: Job, left: Collected) -> int:
    """How many inferences ran, if they ran as asked."""
    where = f"qnn-net-run on {job.target.config.name!r}"
    if replaced := _REPLACED_SETTING.search(left.log):
        raise UsageError(f"{where} does not take a setting of the device: {replaced[0].strip()}. Change or remove it.")
    described = parse_metadata(left.contents.get(_METADATA, b"").decode(errors="replace"))
    if job.profile and described.completed and described.mode != "synchronous":
        problem = f"ran in {described.mode} mode" if described.mode else "does not state its execution mode"
        raise InfrastructureError(
            f"{where} {problem}, so its timings may include time spent in a queue. "
            'Use another release as the runtime, or runner = "builtin".'
        )
    return described.completed or 0


class NetRunRunner:
    name = "net-run"

    @contextmanager
    def _deployed(self, job: Job) -> Iterator[tuple[Deployment, list[str], dict[str, str]]]:
        """The job's files on the target, the command that runs it, and the texts that it needs in its folder."""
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
            if (release_of(job.runtime.build_id) or ()) < _SYNCHRONOUS_BY_DEFAULT:
                command.append("--synchronous")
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
            yield there, command, texts

    @contextmanager
    def repeating(self, job: Job) -> Iterator[Guarded]:
        """The tool tells its number of inferences only as it ends, so it runs in rounds of the job's `seconds`."""
        with self._deployed(job) as (there, command, texts):
            script = _ROUNDS.format(tool=with_libraries(there, command), metadata=_METADATA, tally=TALLY)
            yield job.target.start(job.folder, script, texts)

    def launch(self, job: Job) -> Launch:
        with self._deployed(job) as (there, command, texts):
            left = self._run(job, there, command, texts)
        completed = _completed(job, left)
        profile = self._profile(job, left) if job.profile else Profile()
        return Launch(
            completed=completed,
            outputs=_outputs(job, left.listing) if job.keep_outputs else [],
            execute_us=profile.execute_us,
            accelerator_us=profile.accelerator_us,
            load_us=profile.load_us,
            op_cycles=profile.op_cycles,
            runtime_build=profile.backend_build,
            log=_HARMLESS.sub("", left.log),
        )

    @staticmethod
    def _run(job: Job, there: Deployment, command: list[str], texts: dict[str, str]) -> Collected:
        """One command on the target runs the tool and its viewer, and brings back all that is needed of them."""
        read, then = [_METADATA], {}
        if job.profile and VIEWER in there.named:
            then["read the profile"] = with_libraries(there, [there.named[VIEWER], *_VIEWER_ARGUMENTS])
        if job.profile:
            read.append(_PROFILE_CSV if then else _PROFILE_LOG)
        listed = "out" if job.keep_outputs else None
        return run_and_collect(job, _making_folders(job, there), command, texts, then=then, read=read, listed=listed)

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
    def _profile(job: Job, left: Collected) -> Profile:
        """By the target's viewer, or by the host's where the SDK has none for the target."""
        shell, sdk = job.target.shell, job.runtime.sdk
        if _PROFILE_CSV in left.contents:
            return parse_profile(left.contents[_PROFILE_CSV].decode(errors="replace"))
        if _PROFILE_LOG not in left.contents:
            raise InfrastructureError(f"qnn-net-run on {job.target.config.name!r} exited with 0 but left no profile.")
        if not (sdk and (viewer := sdk.find_for_host(VIEWER))):
            raise UsageError(
                f"Timing needs {VIEWER}, and there is none for device {job.target.config.name!r} or this host."
            )
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            (folder / "out").mkdir()
            (folder / _PROFILE_LOG).write_bytes(left.contents[_PROFILE_LOG])
            try:
                status, log = child.run_program([str(viewer), *_VIEWER_ARGUMENTS], shell.timeout, folder)
                if status or not (folder / _PROFILE_CSV).exists():
                    raise child.ChildError(child.describe_exit(status), log)
            except child.ChildError as error:
                raise InfrastructureError(f"{viewer} could not read the profile: {error.with_log()}.") from None
            return parse_profile((folder / _PROFILE_CSV).read_text(encoding="utf-8", errors="replace"))
