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
_FOUND, _DELEGATION_WORDS = "delegation.txt", ("nodes delegated out of", "by the delegate")
_SEARCH_LOG = f"grep{''.join(f' -e {word!r}' for word in _DELEGATION_WORDS)} run.sh.log >{_FOUND}; true"


def _tool_name(target: Target) -> str:
    """The build in extra_files, or else on the PATH. Of several, the plain name, or the one for this system."""
    facts = target.facts
    system = f"{facts.os}_{facts.machine.replace('x86_64', 'x86-64')}_"
    for names in (extra_bundle(target.config), facts.tools):
        if found := sorted(filter(_TOOL_NAME.fullmatch, names)):
            return min(found, key=lambda name: (name != TOOL, not name.startswith(system)))
    raise UsageError(
        f"Device {target.config.name!r} has no {TOOL}. Add a build for it, such as {system}{TOOL}, to extra_files."
    )


def _is_timed(job: Job) -> bool:
    """A single inference without outputs only asks how much is delegated."""
    return not job.keep_outputs and (job.count > 1 or job.seconds > 0)


def _with_delegation_lines(collected: Collected) -> str:
    """The log, with the lines that say what was delegated, even if they were in the middle that a long log loses."""

    def tells(line: str) -> bool:
        return any(word in line for word in _DELEGATION_WORDS)

    found = list(filter(tells, collected.contents.get(_FOUND, b"").decode(errors="replace").splitlines()))
    return "\n".join([*found, *(line for line in collected.log.splitlines() if not (found and tells(line)))])


def _require_delegation(job: Job, text: str) -> None:
    log, label = parse_benchmark_log(text), job.program.label
    if log.delegated == 0:
        raise CheckFailed(f"0 of {log.nodes or 'its'} nodes of {label} were delegated: it ran on the CPU.")
    if log.delegated is None and not ((_is_timed(job) or job.keep_outputs) and confirms_delegation(text)):
        advice = f"Use a newer {TOOL}" if _is_timed(job) else "Set the delegate option log_level to info"
        raise InfrastructureError(f"{TOOL} did not say how much of {label} was delegated. {advice}.")


class DelegateRunner:
    """Runs a TFLite model with the delegate options that its program carries."""

    name = "delegate"

    def launch(self, job: Job) -> Launch:
        target, graph = job.target, job.program.graph
        tool, options = _tool_name(target), with_device_settings(dict(job.program.options), target.config)
        options = for_timing(options) if _is_timed(job) else options
        is_htp = options["backend_type"] == "htp"
        names = ["libQnnHtp.so" if is_htp else "libQnnGpu.so", DELEGATE]
        names += ["libQnnHtpPrepare.so"] if is_htp and not target.facts.emulated else []  # it compiles on the device
        if awkward := next((spec.name for spec in graph.inputs if "," in spec.name), None):
            raise UsageError(f"{TOOL} cannot be given an input called {awkward!r}, because of the comma.")
        inputs = job.inputs if job.keep_outputs else job.inputs[:1]
        files = {job.program.path: "model.tflite", **{path: "input.raw" for s in inputs for path in s.files.values()}}
        logs: list[str] = []
        found: dict[str, RemoteFile] = {}
        with deployed(target, job.runtime, names, files) as there:
            for number, input_set in enumerate(inputs):
                command = [there.named.get(tool, tool), *self._flags(job, there, options, input_set, number)]
                then = {"search the log": _SEARCH_LOG}
                then |= {"split the outputs": self._splitting(job, number)} if job.keep_outputs else {}
                listed = "out" if job.keep_outputs and number + 1 == len(inputs) else None
                collected = run_and_collect(job, there, command, then=then, read=[_FOUND], listed=listed)
                logs.append(_with_delegation_lines(collected))
                _require_delegation(job, logs[-1])
                found.update({file.path: file for file in collected.listing})
        outputs = [
            {spec.name: found[path] for place, spec in enumerate(graph.outputs) if (path := f"{n}/{place}") in found}
            for n in range(len(inputs) if job.keep_outputs else 0)
        ]
        return Launch(sum(parse_benchmark_log(log).count for log in logs), outputs=outputs, log="\n".join(logs))

    @staticmethod
    def _flags(job: Job, there: Deployment, options: dict[str, str], input_set: InputSet, number: int) -> list[str]:
        specs = job.program.graph.inputs
        flags: dict[str, object] = {
            "graph": there.files[job.program.path],
            "external_delegate_path": there.named[DELEGATE],
            "external_delegate_options": ";".join(f"{key}:{value}" for key, value in options.items()),
            "use_xnnpack": "false",
            "input_layer": ",".join(spec.name for spec in specs),
            "input_layer_shape": ":".join(",".join(map(str, spec.shape)) for spec in specs),
            "input_layer_value_files": ",".join(
                f"{spec.name.replace(':', '::')}:{there.files[input_set.files[spec.name]]}" for spec in specs
            ),
            # Counts are minimums that the tool stretches and cuts by time, unless told not to.
            "warmup_runs": WARM_UP_RUNS if _is_timed(job) else 1,
            "warmup_min_secs": 0,
            "num_runs": 1 if job.keep_outputs else job.count,
            "min_secs": job.seconds,
            "max_secs": job.seconds + job.target.config.timeout,
            **({"output_filepath": f"outputs-{number}"} if job.keep_outputs else {}),
        }
        return [f"--{flag}={value}" for flag, value in flags.items()]

    @staticmethod
    def _splitting(job: Job, number: int) -> str:
        """The tool writes all outputs back to back. The last piece takes the rest, so that a wrong total shows."""
        specs, script, start = job.program.graph.outputs, [f"mkdir -p out/{number}"], 1
        for place, spec in enumerate(specs):
            limit = f" | head -c {spec.nbytes}" if place + 1 < len(specs) else ""
            script.append(f"tail -c +{start} outputs-{number}{limit} >out/{number}/{place}")
            start += spec.nbytes
        return "\n".join(script)
