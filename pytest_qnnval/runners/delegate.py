"""TFLite models through the QNN external delegate, with the stock benchmark_model tool."""

from ..artifacts.inputs import InputSet
from ..errors import CheckFailed, InfrastructureError, UsageError
from ..targets.deployment import Deployment, deployed
from ..targets.files import RemoteFile, list_files
from ..transports.shell import quote
from .benchmark_log import parse_benchmark_log
from .process import run_process
from .protocol import Job, Launch

TOOL, DELEGATE = "benchmark_model", "libQnnTFLiteDelegate.so"
WARM_UP_RUNS = 10


class DelegateRunner:
    """Runs a TFLite model with the delegate options that its program carries."""

    name = "delegate"

    def launch(self, job: Job) -> Launch:
        target, graph = job.target, job.program.graph
        is_htp = dict(job.program.options)["backend_type"] == "htp"
        names = ["libQnnHtp.so" if is_htp else "libQnnGpu.so", DELEGATE]
        names += ["libQnnHtpPrepare.so"] if is_htp and not target.facts.emulated else []  # it compiles on the device
        if awkward := next((spec.name for spec in graph.inputs if "," in spec.name), None):
            raise UsageError(f"{TOOL} cannot be given an input called {awkward!r}, because of the comma.")
        inputs = job.inputs if job.keep_outputs else job.inputs[:1]
        files = {job.program.path: "model.tflite", **{path: "input.raw" for s in inputs for path in s.files.values()}}
        with deployed(target, job.runtime, names, files) as there:
            if TOOL not in there.named and TOOL not in target.facts.tools:
                raise UsageError(f"Device {target.config.name!r} has no {TOOL}. Add a build for it to extra_files.")
            logs = [
                run_process(job, there, self._command(job, there, input_set, n)) for n, input_set in enumerate(inputs)
            ]
        for log in map(parse_benchmark_log, logs):
            if log.delegated == 0:
                raise CheckFailed(
                    f"0 of {log.nodes or 'its'} nodes of {job.program.label} were delegated: it ran on the CPU."
                )
            if log.delegated is None:
                raise InfrastructureError(
                    f"{TOOL} did not say how much of {job.program.label} was delegated. Raise log_level."
                )
        completed = sum(parse_benchmark_log(log).count for log in logs)
        return Launch(completed, outputs=self._outputs(job) if job.keep_outputs else [], log="\n".join(logs))

    def _command(self, job: Job, there: Deployment, input_set: InputSet, number: int) -> list[str]:
        specs = job.program.graph.inputs
        flags: dict[str, object] = {
            "graph": there.files[job.program.path],
            "external_delegate_path": there.named[DELEGATE],
            "external_delegate_options": ";".join(f"{key}:{value}" for key, value in job.program.options),
            "use_xnnpack": "false",
            "input_layer": ",".join(spec.name for spec in specs),
            "input_layer_shape": ":".join(",".join(map(str, spec.shape)) for spec in specs),
            "input_layer_value_files": ",".join(
                f"{spec.name.replace(':', '::')}:{there.files[input_set.files[spec.name]]}" for spec in specs
            ),
            # Counts are minimums that the tool stretches and cuts by time, unless told not to.
            "warmup_runs": 1 if job.keep_outputs else WARM_UP_RUNS,
            "warmup_min_secs": 0,
            "num_runs": 1 if job.keep_outputs else job.count,
            "min_secs": job.seconds,
            "max_secs": job.seconds + job.target.config.timeout,
            **({"output_filepath": f"outputs-{number}"} if job.keep_outputs else {}),
        }
        return [there.named.get(TOOL, TOOL), *(f"--{flag}={value}" for flag, value in flags.items())]

    @staticmethod
    def _outputs(job: Job) -> list[dict[str, RemoteFile]]:
        """The tool writes all outputs back to back. The last piece takes the rest, so that a wrong total shows."""
        specs, script = job.program.graph.outputs, [f"cd {quote(job.folder)} || exit"]
        for number in range(len(job.inputs)):
            script.append(f"mkdir -p out/{number}")
            start = 1
            for place, spec in enumerate(specs):
                limit = f" | head -c {spec.nbytes}" if place + 1 < len(specs) else ""
                script.append(f"tail -c +{start} outputs-{number}{limit} >out/{number}/{place}")
                start += spec.nbytes
        job.target.shell.run("\n".join(script), job.target.shell.timeout)
        found = {file.path: file for file in list_files(job.target.shell, job.target.facts, f"{job.folder}/out")}
        return [
            {spec.name: found[path] for place, spec in enumerate(specs) if (path := f"{number}/{place}") in found}
            for number in range(len(job.inputs))
        ]
