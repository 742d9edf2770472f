"""How to build a shipped binary again, so that the SDK is all that differs."""

import copy
import re
from dataclasses import replace

from ..artifacts.declarations import Model, Recipe
from ..compile.builder import Builder, extras_digest
from ..compile.open_axes import input_shapes
from ..compile.requests import model_files, model_parts, request_for
from ..config.socs import describe_soc_model
from ..errors import UsageError
from .htp_supply import builder_at
from .protocol import Build

_CONFOUNDED = "so a change may be due to that and not to the compiler"


def recipe_like(shipped: Build, model: Model, p: int | None, layers: bool) -> tuple[Recipe, list[str]]:
    """The recipe with a shipped binary's own options, and a warning for each way in which it still differs.

    The options come from the manifest, or else from what the binary states. What the user gives wins over both.
    """
    builder = builder_at(shipped.backend.site)
    _require_rebuildable(shipped, builder, model, p)
    manifest, label = shipped.manifest, shipped.shipped.label
    own = manifest.options if manifest else shipped.shipped.graph
    own_p = manifest.options.p if manifest else None
    model = copy.copy(model)
    model.vtcm_mb = own.vtcm_mb if model.vtcm_mb is None else model.vtcm_mb
    model.hvx_threads = own.hvx_threads if model.hvx_threads is None else model.hvx_threads
    own_sharing = shipped.shipped.info.shares_weights
    if manifest:  # an HTP config that asks for it is given again
        own_sharing = manifest.options.shares_weights
    model.share_weights = model.share_weights or own_sharing
    p = (own_p or 0) if p is None else p
    recipe = Recipe(model, p, 3 if p else own.o, layers, shipped.binary.graph)  # P points exist only at O=3

    request = request_for(recipe, builder.soc, builder.settings, builder.folders)
    _require_same_shapes(shipped, builder, model)
    new = request.options
    pairs = {
        "P": (own_p, new.p),
        "O": (own.o, new.o),
        "vtcm_mb": (own.vtcm_mb, new.vtcm_mb),
        "hvx_threads": (own.hvx_threads, new.hvx_threads),
        "share_weights": (own_sharing, new.shares_weights),
    }
    differences = [
        f"has {key}={'default' if was is None else was} and its rebuild has {key}={now}"
        for key, (was, now) in pairs.items()
        if was != now and (manifest or was is not None)
    ]
    if manifest and manifest.model_sha256 != builder.model_sha256(model, request):
        name = model_parts(model, builder.folders)[0].name
        differences.append(f"was built from another model than {name}{', or with other dims' * bool(model.dims)}")
    if manifest and manifest.extras_digest != extras_digest(replace(request, options=manifest.options)):
        differences.append("was not built with this HTP config and these op packages")
    warnings = [f"{label} {difference}, {_CONFOUNDED}." for difference in differences]
    if not manifest:
        unknown = "".join(f"{key}, " for key in ("O", "vtcm_mb") if pairs[key][0] is None)
        warnings.append(
            f"{label} has no manifest, so its P, {unknown}HTP config and op packages are taken to be the rebuild's."
        )
    return recipe, warnings


def _require_same_shapes(shipped: Build, builder: Builder, model: Model) -> None:
    """With other sizes for its open axes, a rebuild is another program."""
    graph, paths = shipped.shipped.graph, model_files(model, builder.folders)
    stated = {_letters(spec.name): list(spec.shape) for spec in graph.inputs}
    arranged = list if shipped.manifest else sorted  # the SDK's converter may have moved the channels
    for path, shapes in input_shapes(paths, model.dims, builder.settings.cache).items():
        for name, shape in shapes.items() if len(paths) == 1 or path.stem == shipped.graph_alias else ():
            if arranged(own := stated.get(_letters(name), shape)) != arranged(shape):
                raise UsageError(
                    f"{shipped.binary.path} has the shape {own} for its input {name!r}, and these dims give {shape}. "
                    "Give the dims that it was built with."
                )


def _letters(name: str) -> str:
    """What converters keep of a tensor's name."""
    return re.sub(r"[\W_]+", "_", name).lstrip("_")


def _require_rebuildable(shipped: Build, builder: Builder, model: Model, p: int | None) -> None:
    manifest, path = shipped.manifest, shipped.binary.path
    if p is None and not manifest:
        raise UsageError(f"{path} has no manifest, and a binary does not state its P. Give it with --p.")
    soc_model = manifest.options.soc_model if manifest else shipped.shipped.info.soc_model
    if soc_model and not builder.soc.has_model(soc_model):
        raise UsageError(
            f"{path} was built for {describe_soc_model(soc_model)}, and its rebuild would be for this device's "
            f"{builder.soc.name}. Pick a device with that SoC."
        )
    is_one_graph = len(model._paths) == 1 and model.path.suffix.lower() == ".onnx"
    if is_one_graph and shipped.shipped.info.shares_weights:
        raise UsageError(
            f"The graphs of {path} share weights, and a rebuild of one alone would be another program. "
            "Give the models of all its graphs, in the order in which it was built."
        )
    if manifest and manifest.extras_digest and not (model.htp_config or model.op_packages):
        raise UsageError(
            f"{path} was built with an HTP config or op packages, and a rebuild without them would be another "
            "program. Give them again with --htp-config and --op-packages."
        )
