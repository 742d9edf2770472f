"""How much of a model does the HTP take?"""

from typing import Any

from ..artifacts.declarations import Model, only_file
from ..artifacts.onnx_files import model_digest
from ..compile.conversion import convert
from ..config.per_device import for_device
from ..errors import UsageError, Verdict
from ..host.files import locate
from ..records.results import BinaryFacts, Delegation
from ..runners.benchmark_log import parse_benchmark_log
from ..runners.executor import pull_everything, pull_nothing
from ..wording import counted
from .context import Context, facts_of, is_tflite, setup_of
from .hashes import leave_hashes


def check_delegated(context: Context, model: Model, max_islands: Any) -> Delegation:
    allowed = for_device(max_islands, context.target.config, "max_islands")
    if isinstance(allowed, bool) or not isinstance(allowed, int) or allowed < 1:
        raise UsageError(f"max_islands must be 1 or more, not {max_islands!r}.")
    result = _of_tflite(context, model) if is_tflite(model) else _of_onnx(context, model)
    result.max_islands = allowed
    left = result.nodes - result.delegated
    # One island means all of the model: an op at its edge is a fallback too.
    if not 0 < result.islands <= allowed or (allowed == 1 and left):
        result.verdict = Verdict.FAIL
        result.details.append("next: replace these ops, move them out of the model, or raise max_islands")
    wanted = "full delegation" if allowed == 1 else f"at most {allowed} islands"
    result.summary = (
        f"{model.name}: {counted(result.islands, 'island')}, {result.delegated:,} of {counted(result.nodes, 'node')} "
        f"delegated{result.summary}; asked for {wanted}"
    )
    return result


def _of_onnx(context: Context, model: Model) -> Delegation:
    path, settings = locate(only_file(model, "The partition check"), context.folders, "model"), context.settings
    if path.suffix.lower() != ".onnx":
        raise UsageError(f"Only ONNX and TFLite models are partitioned, and {path.name} is neither.")
    conversion = convert(path, settings.cache, settings.build_timeout)[1]
    delegated = sum(map(len, conversion.islands))
    return Delegation(
        verdict=Verdict.PASS,
        summary=f", on the CPU: {conversion.cpu_ops()}" if conversion.on_cpu else "",
        details=[
            f"island {n}: {counted(len(nodes), 'node')}, up to {nodes[-1][0]}"
            for n, nodes in enumerate(conversion.islands[:20], 1)
        ],
        islands=len(conversion.islands),
        delegated=delegated,
        nodes=delegated + len(conversion.on_cpu),
        on_cpu=conversion.on_cpu,
        binary=BinaryFacts(
            model=model.name,
            sha256=model_digest(path, settings.cache),
            graph=model.name,
            converter=conversion.converter,
        ),
    )


def _of_tflite(context: Context, model: Model) -> Delegation:
    build = context.load(model)
    samples, executor = context.samples(None, build, default="random")[:1], context.executor_for(build)
    outputs = executor.outputs(build.shipped, samples, pull_everything if context.keep_golden else pull_nothing)
    log = parse_benchmark_log(executor.launch(build.shipped, samples, 1).log)
    result = Delegation(
        verdict=Verdict.PASS,
        summary=f" {context.place}",
        islands=log.islands or 0,
        delegated=log.delegated or 0,
        nodes=log.nodes or 0,
        binary=facts_of(build),
        setup=setup_of(executor, samples),
    )
    leave_hashes(context, result, "outputs", build.shipped, outputs)
    return result
