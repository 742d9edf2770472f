"""How much of an ONNX model the HTP takes, as the converter decides it."""

from ..artifacts.declarations import Model, only_file
from ..compile.conversion import Fitting, convert
from ..compile.model_parts import ModelPart, model_part
from ..compile.open_axes import input_shapes
from ..errors import UsageError
from ..host.files import locate
from .protocol import BuildSite, Partition


def partition_onnx(model: Model, site: BuildSite) -> Partition:
    """How much of an ONNX model the site's HTP takes, found here or by the build host."""
    path = locate(only_file(model, "The partition check"), site.folders, "model")
    if path.suffix.lower() != ".onnx":
        raise UsageError(f"Only ONNX and TFLite models are partitioned, and {path.name} is neither.")
    part = model_part(model, 0, path, site.folders)
    what = f"partition of {model.name} for {site.device.chip.name}"
    key = ("parts", site.device.chip.model, model.dims)
    return site.provide_value(
        need=lambda: site.need_from(part.files, what, key), kind=Partition, make=lambda: _partition(part, model, site)
    )


def _partition(part: ModelPart, model: Model, site: BuildSite) -> Partition:
    settings = site.settings
    path = part.as_built(settings)
    fitting = Fitting(site.device.chip.model, input_shapes([path], model.dims, settings.cache)[path])
    _, conversion = convert(path, fitting, settings.cache, settings.build_timeout)
    if not conversion.knows_soc:
        raise UsageError(
            f"The converter ({conversion.converter}) does not know soc_model {fitting.soc_model}, so it cannot tell "
            "what that HTP takes. Check the number, or upgrade onnxruntime-qnn."
        )
    delegated = sum(map(len, conversion.islands))
    node_count = delegated + len(conversion.on_cpu) if conversion.loads else len(conversion.graph.nodes)
    return Partition(
        islands=len(conversion.islands),
        delegated=delegated,
        nodes=node_count,
        on_cpu=conversion.on_cpu,
        refusals=conversion.refusals(),
        island_ends=[(len(nodes), nodes[-1][0]) for nodes in conversion.islands],
        model_sha256=part.digest(model.dims, settings.cache),
        converter=conversion.converter,
    )
