"""How much of an ONNX model the HTP takes, as the converter decides it."""

from ..artifacts.declarations import Model, only_file
from ..artifacts.onnx_files import model_digest
from ..compile.conversion import Fitting, convert
from ..errors import UsageError
from ..host.files import locate
from .protocol import BuildSite, Partition


def partition_onnx(model: Model, site: BuildSite) -> Partition:
    path, settings = locate(only_file(model, "The partition check"), site.folders, "model"), site.settings
    if path.suffix.lower() != ".onnx":
        raise UsageError(f"Only ONNX and TFLite models are partitioned, and {path.name} is neither.")
    conversion = convert(path, Fitting(site.device.chip.model, model.dims), settings.cache, settings.build_timeout)[1]
    delegated = sum(map(len, conversion.islands))
    return Partition(
        islands=len(conversion.islands),
        delegated=delegated,
        nodes=delegated + len(conversion.on_cpu),
        on_cpu=conversion.on_cpu,
        island_ends=[(len(nodes), nodes[-1][0]) for nodes in conversion.islands],
        model_sha256=model_digest(path, settings.cache),
        converter=conversion.converter,
    )
