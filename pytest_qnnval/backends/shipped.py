"""How to build a shipped binary again, so that the SDK is all that differs."""

import copy
import re
from dataclasses import replace
from typing import NamedTuple

from ..artifacts.declarations import Model, Recipe
from ..artifacts.manifest import Manifest
from ..compile.builder import Builder, extras_digest
from ..compile.compiler import Request
from ..compile.open_axes import input_shapes
from ..compile.requests import model_files, model_parts, request_for
from ..config.socs import describe_soc_model
from ..errors import UsageError
from .htp_supply import builder_at
from .protocol import Build

_CONFOUNDED = "so a change may be due to that and not to the compiler"


class _Option(NamedTuple):
    """One build option of a shipped binary and of its rebuild."""

    was: int | None
    """None for the default or, without a manifest, if the binary does not state it."""
    now: int | None


def recipe_like(shipped: Build, model: Model, p: int | None, layers: bool) -> tuple[Recipe, list[str]]:
    """The recipe with a shipped binary's own options, and a warning for each way in which it still differs.

    The options come from the manifest, or else from what the binary states. What the user gives wins over both.
    """
    builder = builder_at(shipped.backend.site)
    _require_rebuildable(shipped, builder, model, p)
    manifest, label = shipped.manifest, shipped.shipped.label
    own = manifest.options if manifest else shipped.shipped.graph
    own_p = manifest.options.p if manifest else None
    # By the manifest if there is one, since an HTP config that asks for sharing is given again.
    own_sharing = manifest.options.shares_weights if manifest else shipped.shipped.info.shares_weights
    model = copy.copy(model)
    if model.vtcm_mb is None:
        model.vtcm_mb = own.vtcm_mb
    if model.hvx_threads is None:
        model.hvx_threads = own.hvx_threads
    model.share_weights = model.share_weights or own_sharing
    if p is None:
        p = own_p or 0
    o = 3 if p else own.o  # P points exist only at O=3
    recipe = Recipe(model, p, o, layers, shipped.binary.graph)

    request = request_for(recipe, builder.soc, builder.settings, builder.folders)
    _require_same_shapes(shipped, builder, model)
    new = request.options
    options = {
        "P": _Option(own_p, new.p),
        "O": _Option(own.o, new.o),
        "vtcm_mb": _Option(own.vtcm_mb, new.vtcm_mb),
        "hvx_threads": _Option(own.hvx_threads, new.hvx_threads),
        "share_weights": _Option(own_sharing, new.shares_weights),
    }
    differences = _option_differences(options, has_manifest=bool(manifest))
    if manifest:
        differences += _source_differences(manifest, builder, model, request)
    warnings = [f"{label} {difference}, {_CONFOUNDED}." for difference in differences]
    if not manifest:
        unknown = "".join(f"{key}, " for key in ("O", "vtcm_mb") if options[key].was is None)
        warnings.append(
            f"{label} has no manifest, so its P, {unknown}HTP config and op packages are taken to be the rebuild's."
        )
    return recipe, warnings


def _option_differences(options: dict[str, _Option], has_manifest: bool) -> list[str]:
    """A phrase for each option that is known to differ in the rebuild."""
    differences = []
    for key, (was, now) in options.items():
        is_known = has_manifest or was is not None
        if is_known and was != now:
            shown = "default" if was is None else was
            differences.append(f"has {key}={shown} and its rebuild has {key}={now}")
    return differences


def _source_differences(manifest: Manifest, builder: Builder, model: Model, request: Request) -> list[str]:
    """A phrase if the rebuild's model is not the manifest's, and one if its HTP config or op packages are not."""
    differences = []
    if manifest.model_sha256 != builder.model_sha256(model, request):
        difference = f"was built from another model than {model_parts(model, builder.folders)[0].name}"
        if model.dims:
            difference += ", or with other dims"
        differences.append(difference)
    if manifest.extras_digest != extras_digest(replace(request, options=manifest.options)):
        differences.append("was not built with this HTP config and these op packages")
    return differences


def _require_same_shapes(shipped: Build, builder: Builder, model: Model) -> None:
    """Refuse dims that give other input shapes than the binary has, since the rebuild would be another program."""
    graph, paths = shipped.shipped.graph, model_files(model, builder.folders)
    stated = {_letters(spec.name): list(spec.shape) for spec in graph.inputs}
    arranged = list if shipped.manifest else sorted  # the SDK's converter may have moved the channels
    for path, shapes in input_shapes(paths, model.dims, builder.settings.cache).items():
        if len(paths) > 1 and path.stem != shipped.graph_alias:
            continue
        for name, shape in shapes.items():
            own = stated.get(_letters(name), shape)
            if arranged(own) != arranged(shape):
                raise UsageError(
                    f"{shipped.binary.path} has the shape {own} for its input {name!r}, and these dims give {shape}. "
                    "Give the dims that it was built with."
                )


def _letters(name: str) -> str:
    """What converters keep of a tensor's name."""
    return re.sub(r"[\W_]+", "_", name).lstrip("_")


def _require_rebuildable(shipped: Build, builder: Builder, model: Model, p: int | None) -> None:
    """Refuse a binary whose P is unknown, or whose rebuild would be for another SoC or lack what it was built with."""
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
