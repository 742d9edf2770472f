"""TFLite models through the QNN external delegate, with the stock benchmark_model tool."""

import re

from ..artifacts.inputs import InputSet
from ..errors import CheckFailed, InfrastructureError, UsageError
from ..targets.deployment import Deployment, deployed, extra_bundle
from ..targets.files import RemoteFile
from ..targets.target import Target
from .benchmark_log import confirms_delegation, parse_benchmark_log
from .delegate_options import for_timing, with_device_settings
from .process import Collected, run_and_collect
from .protocol import Job, Launch

TOOL, DELEGATE = "benchmark_model", "libQnnTFLiteDelegate.so"
WARM_UP_RUNS = 10
_TOOL_NAME = re.compile(rf"(.+_)?{TOOL}(_plus_flex)?")  # Google's prebuilt ones begin with their system
_DELEGATION_FILE = "delegation.txt"
_DELEGATION_WORDS = ("nodes delegated out of", "by the delegate")
_GREP_PATTERNS = " ".join(f"-e {word!r}" for word in _DELEGATION_WORDS)
_SEARCH_LOG = f"grep {_GREP_PATTERNS} run.sh.log >{_DELEGATION_FILE}; true"


def _tool_name(target: Target) -> str:
    """The name of the benchmark_model to use: one in extra_files, or else one on the PATH.

    Of several, the plain name is preferred, and then the build for this system.
    """
    facts = target.facts
    system = f"{facts.os}_{facts.machine.replace('x86_64', 'x86-64')}_"
    for names in (extra_bundle(target.config), facts.tools):
        found = sorted(name for name in names if _TOOL_NAME.fullmatch(name))
        if found:
            return min(found, key=lambda name: (name != TOOL, not name.startswith(system)))
    raise UsageError(
        f"Device {target.config.name!r} has no {TOOL}. Add a build for it, such as {system}{TOOL}, to extra_files."
    )


def _is_timed(job: Job) -> bool:
    """Whether a job is for timing. A single inference without outputs only asks how much is delegated."""
    return not job.keep_outputs and (job.count > 1 or job.seconds > 0)


def _with_delegation_lines(collected: Collected) -> str:
    """The log, with the lines that say what was delegated, even if they were in the middle that a long log loses."""

    def is_about_delegation(line: str) -> bool:
        return any(word in line for word in _DELEGATION_WORDS)

    searched = collected.contents.get(_DELEGATION_FILE, b"").decode(errors="replace")
    found = [line for line in searched.splitlines() if is_about_delegation(line)]
    log = collected.log.splitlines()
    if found:  # or they would be counted twice
        log = [line for line in log if not is_about_delegation(line)]
    return "\n".join([*found, *log])


def _require_delegation(job: Job, text: str) -> None:
    """Raise unless the tool's log shows that the delegate ran some of the model."""
    log = parse_benchmark_log(text)
    label = job.program.label
    if log.delegated == 0:
        raise CheckFailed(f"0 of {log.nodes or 'its'} nodes of {label} were delegated: it ran on the CPU.")
    if log.delegated is not None:
        return
    needs_node_count = not (_is_timed(job) or job.keep_outputs)
    if needs_node_count or not confirms_delegation(text):
        advice = f"Use a newer {TOOL}" if _is_timed(job) else "Set the delegate option log_level to info"
        raise InfrastructureError(f"{TOOL} did not say how much of {label} was delegated. {advice}.")


def _sdk_names(target: Target, options: dict[str, str]) -> list[str]:
    """The SDK's libraries that the delegate needs on the target, beginning with the backend."""
    if options["backend_type"] != "htp":
        return ["libQnnGpu.so", DELEGATE]
    names = ["libQnnHtp.so", DELEGATE]
    if not target.facts.emulated:
        names.append("libQnnHtpPrepare.so")  # the delegate compiles on the device
    return names


def _require_usable_input_names(job: Job) -> None:
    for spec in job.program.graph.inputs:
        if "," in spec.name:
            raise UsageError(f"{TOOL} cannot be given an input called {spec.name!r}, because of the comma.")


def _outputs(job: Job, listing: list[RemoteFile]) -> list[dict[str, RemoteFile]]:
    """Sort the listed files by input and tensor name. Each is called INPUT/TENSOR, both by number."""
    files = {file.path: file for file in listing}
    outputs = []
    for number in range(len(job.inputs)):
        paths = {spec.name: f"{number}/{place}" for place, spec in enumerate(job.program.graph.outputs)}
        outputs.append({name: files[path] for name, path in paths.items() if path in files})
    return outputs


class DelegateRunner:
    """Runs a TFLite model with the delegate options that its program carries."""

    name = "delegate"

    def launch(self, job: Job) -> Launch:
        """Start the tool once for each input, or only for the first if no outputs are kept."""
        target = job.target
        tool = _tool_name(target)
        options = with_device_settings(dict(job.program.options), target.config)
        if _is_timed(job):
            options = for_timing(options)
        names = _sdk_names(target, options)
        _require_usable_input_names(job)
        inputs = job.inputs if job.keep_outputs else job.inputs[:1]
        files = {job.program.path: "model.tflite"}
        for input_set in inputs:
            files.update(dict.fromkeys(input_set.files.values(), "input.raw"))
        logs: list[str] = []
        listing: list[RemoteFile] = []
        with deployed(target, job.runtime, names, files) as there:
            for number, input_set in enumerate(inputs):
                command = [there.named.get(tool, tool), *self._flags(job, there, options, input_set, number)]
                then = {"search the log": _SEARCH_LOG}
                if job.keep_outputs:
                    then["split the outputs"] = self._splitting(job, number)
                is_last = number + 1 == len(inputs)
                listed = "out" if job.keep_outputs and is_last else None
                collected = run_and_collect(job, there, command, then=then, read=[_DELEGATION_FILE], listed=listed)
                log = _with_delegation_lines(collected)
                _require_delegation(job, log)
                logs.append(log)
                listing += collected.listing
        return Launch(
            completed=sum(parse_benchmark_log(log).count for log in logs),
            outputs=_outputs(job, listing) if job.keep_outputs else [],
            log="\n".join(logs),
        )

    @staticmethod
    def _flags(job: Job, there: Deployment, options: dict[str, str], input_set: InputSet, number: int) -> list[str]:
        """The tool's flags for one input, which is the job's input `number`."""
        specs = job.program.graph.inputs
        shapes, value_files = [], []
        for spec in specs:
            shapes.append(",".join(map(str, spec.shape)))
            escaped_name = spec.name.replace(":", "::")
            value_files.append(f"{escaped_name}:{there.files[input_set.files[spec.name]]}")
        flags: dict[str, object] = {
            "graph": there.files[job.program.path],
            "external_delegate_path": there.named[DELEGATE],
            "external_delegate_options": ";".join(f"{key}:{value}" for key, value in options.items()),
            "use_xnnpack": "false",
            "input_layer": ",".join(spec.name for spec in specs),
            "input_layer_shape": ":".join(shapes),
            "input_layer_value_files": ",".join(value_files),
            # Counts are minimums that the tool stretches and cuts by time, unless told not to.
            "warmup_runs": WARM_UP_RUNS if _is_timed(job) else 1,
            "warmup_min_secs": 0,
            "num_runs": 1 if job.keep_outputs else job.count,
            "min_secs": job.seconds,
            "max_secs": job.seconds + job.target.config.timeout,
        }
        if job.keep_outputs:
            flags["output_filepath"] = f"outputs-{number}"
        return [f"--{flag}={value}" for flag, value in flags.items()]

    @staticmethod
    def _splitting(job: Job, number: int) -> str:
        """A script that cuts the outputs of input `number`, which the tool writes back to back, into a file each.

        The last piece takes the rest, so that a wrong total shows.
        """
        specs = job.program.graph.outputs
        script = [f"mkdir -p out/{number}"]
        start = 1  # tail counts from 1
        for place, spec in enumerate(specs):
            limit = f" | head -c {spec.nbytes}" if place + 1 < len(specs) else ""
            script.append(f"tail -c +{start} outputs-{number}{limit} >out/{number}/{place}")
            start += spec.nbytes
        return "\n".join(script)
