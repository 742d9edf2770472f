"""Is a binary close to a reference, layer by layer?"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ...accuracy.closeness import Distance, Thresholds, distance, entry_point, worst_of
from ...artifacts.declarations import Model
from ...artifacts.inputs import InputSet
from ...artifacts.programs import Program
from ...artifacts.tensors import TensorSpec
from ...backends.protocol import Build
from ...config.per_device import for_device
from ...errors import UsageError, Verdict
from ...host.files import locate
from ...records.results import Closeness, LayerDistance
from ...runners.executor import Outputs, pull_everything
from ...scalars import finite_number
from ...wording import some
from ..blame import run_or_blame
from ..context import Context
from ..hashes import leave_hashes
from ..hollow import hollow_reasons, warn_of_gaps
from ..inputs import read_inputs
from ..provenance import caption_of, facts_of, setup_of
from .references import Reference, from_device, from_onnx, real_tensor


def _thresholds(context: Context, written: dict[str, Any]) -> Thresholds:
    limits = {key: for_device(value, context.device, key) for key, value in written.items()}
    if all(limit is None for limit in limits.values()):
        raise UsageError("assert_close needs a threshold: min_sqnr_db, min_cosine or max_steps.")
    numbers = {key: finite_number(limit, key) for key, limit in limits.items() if limit is not None}
    if abs(numbers.get("min_cosine", 0)) > 1:
        raise UsageError(f"min_cosine must be from -1 to 1, not {numbers['min_cosine']:g}.")
    if numbers.get("max_steps", 0) < 0:
        raise UsageError(f"max_steps must be 0 or more, not {numbers['max_steps']:g}.")
    return Thresholds(**numbers)


def _file_of(model: Model, graph: str) -> Path:
    """Each of several files becomes the graph of its own name."""
    paths = [path for path in model._paths if path.stem == graph or len(model._paths) == 1]
    if not paths:
        raise UsageError(f"The reference has several files, and none is called {graph!r}. Name the one for that graph.")
    return paths[0]


def _reference(context: Context, written: Any, build: Build, input_sets: Sequence[InputSet]) -> Reference:
    if isinstance(written, str) and written in context.settings.device_names:
        return from_device(context, written, build, input_sets)
    if written is None and build.recipe:
        written = build.recipe.model
    path = _file_of(written, build.shipped.graph.name) if isinstance(written, Model) else written
    if not str(path).lower().endswith(".onnx"):
        devices = some(context.settings.device_names, 9)
        raise UsageError(f"reference must be an ONNX model or a device ({devices}), not {path and str(path)!r}.")
    return from_onnx(context, locate(path, context.site.folders, "reference"), build, input_sets)


def _before_dequantizing(build: Build) -> dict[str, TensorSpec]:
    """A float tensor that only dequantizes a layer has that layer's steps."""
    specs = {spec.name: spec for twin in build.twins for spec in twin.graph.outputs}
    dequantizing = (op for op in build.notes.ops if op.type == "Dequantize" and op.inputs and op.inputs[0] in specs)
    return {op.outputs[0]: specs[op.inputs[0]] for op in dequantizing}


def _distances(build: Build, program: Program, reference: Reference, outputs: Outputs) -> dict[str, Distance]:
    """A layer whose shape is not the reference's is left out, and so listed as unmapped."""
    found, is_shipped, stepped = {}, program is build.shipped, _before_dequantizing(build)
    for spec in (spec for spec in program.graph.outputs if spec.name in reference.origins):
        each = []
        for number in range(len(outputs.hashes)):
            expected = reference.values(number, spec.name, is_shipped)
            if expected.shape == spec.shape or expected.size == spec.size == 1:
                each.append(
                    distance(
                        stepped.get(spec.name, spec),
                        expected.ravel(),
                        real_tensor(spec, outputs.files[number, spec.name]).ravel(),
                    )
                )
        if len(each) == len(outputs.hashes):
            found[spec.name] = worst_of(each)
    return found


def check_close(
    context: Context, binary: Any, reference: Any, inputs: Any, limits: dict[str, Any], layers: Any, exclude: Any
) -> Closeness:
    if exclude or not isinstance(layers, bool):
        raise UsageError("assert_close cannot pick layers by pattern.")
    thresholds, build = _thresholds(context, limits), context.load(binary, with_twins=layers)
    input_sets, executor = read_inputs(context, inputs, build), context.executor(build)
    source = _reference(context, reference, build, input_sets)
    result = Closeness(
        verdict=Verdict.PASS, summary="", reference=source.label, thresholds=thresholds, binary=facts_of(build)
    )
    positions = {name: position for position, name in enumerate(build.layer_order(), 1)}
    producers = {name: op for op in build.notes.ops for name in op.outputs}
    for program in (*build.twins, build.shipped):
        is_shipped = program is build.shipped
        outputs = run_or_blame(
            context, build, program, lambda each: executor.outputs(each, input_sets, pull_everything)
        )
        found = _distances(build, program, source, outputs)
        leave_hashes(context, result, "outputs" if is_shipped else "layers", program, outputs, positions)
        for reason in hollow_reasons(program, input_sets, outputs) if is_shipped else ():
            result.mark_hollow(reason)
        for file in outputs.files.values():
            file.unlink()
        if is_shipped and (lost := [spec.name for spec in program.graph.outputs if spec.name not in found]):
            raise UsageError(f"{source.label} has no tensor with the name and shape of the output {some(lost)}.")
        result.unmapped += [spec.name for spec in program.graph.outputs if spec.name not in found]
        for name, each in found.items():
            op = producers.get(name)
            result.layers.append(
                LayerDistance(
                    layer=name,
                    pair="outputs" if is_shipped else "layers",
                    position=positions[name],
                    reference=source.origins[name],
                    source=(op.source or op.name) if op else None,
                    distance=each,
                    within=thresholds.met_by(each),
                )
            )
    result.layers.sort(key=lambda layer: (layer.position, layer.pair == "outputs"))
    result.setup = setup_of(executor, input_sets)
    _conclude(context, build, result)
    if _misses_every_inner_layer(build, source, result):
        result.mark_hollow(
            f"No inner layer of the twin was judged against {source.label}. Use a reference whose tensors have the "
            "model's names and a threshold that applies to them, or build with layers=False."
        )
    if thresholds.cannot_fail:
        result.mark_hollow("Every tensor meets these thresholds, however wrong it is.")
    warn_of_gaps(result, build, input_sets)
    return result


def _misses_every_inner_layer(build: Build, reference: Reference, result: Closeness) -> bool:
    """False for a model that has no layer but its inputs and outputs, in whatever layout."""
    exposed = [layer for layer in result.layers if layer.pair == "layers"]
    inner = [layer for layer in exposed if layer.reference not in reference.ends]
    has_more = inner or result.unmapped or (build.layer_count or 0) > len({layer.layer for layer in exposed})
    return bool(build.twins and has_more) and all(layer.within is None for layer in inner)


def _conclude(context: Context, build: Build, result: Closeness) -> None:
    if unjudged := [layer.layer for layer in result.layers if layer.pair == "outputs" and layer.within is None]:
        raise UsageError(
            f"The output {some(unjudged)} is not quantized, so max_steps judges nothing there. Add min_sqnr_db."
        )
    if failing := [layer for layer in result.layers if layer.within is False]:
        sqnr_db = {layer.layer: layer.distance.sqnr_db for layer in reversed(result.layers)}
        result.entry = entry_point(build.notes.ops, sqnr_db, failing[0].layer, result.thresholds.min_sqnr_db)
        result.verdict = Verdict.FAIL
    result.describe(caption_of(context, build), build.layer_count)
