"""Turning what a test declared into a compiler's `Request`: find the files, settle the options, convert ONNX."""

from collections.abc import Sequence
from pathlib import Path

import msgspec

from ..artifacts.declarations import Model, Recipe
from ..artifacts.manifest import BuildOptions
from ..artifacts.op_packages import read_op_packages
from ..config.p_points import check_p
from ..config.settings import Settings
from ..config.socs import Soc
from ..errors import UsageError
from ..host.files import locate
from .compiler import Request, Source
from .conversion import Fitting, whole_dlc
from .htp_config import HtpConfig, read_htp_config
from .model_parts import ModelPart, model_part
from .open_axes import input_shapes
from .options import check_options

_SUFFIXES = (".onnx", ".dlc", ".so")


def model_files(model: Model, folders: Sequence[Path]) -> list[Path]:
    """Find a model's files in `folders`. Each must be of a kind that can be built."""
    paths = [locate(path, folders, "model") for path in model._paths]
    for path in paths:
        if path.suffix.lower() not in _SUFFIXES or not path.is_file():
            message = f"{path} cannot be built: a model is an .onnx file, a .dlc file or a model library (.so)."
            if path.suffix == ".tflite":
                message += " The delegate compiles TFLite models on the device: give the Model itself to the check."
            raise UsageError(message)
    return paths


def model_parts(model: Model, folders: Sequence[Path]) -> list[ModelPart]:
    """Each of a model's files with its AIMET encodings, if it has some."""
    return [model_part(model, number, path, folders) for number, path in enumerate(model_files(model, folders))]


def files_with_encodings(model: Model, folders: Sequence[Path]) -> list[Path]:
    """The paths of a model's files, each followed by that of its encodings if it has some."""
    files = []
    for part in model_parts(model, folders):
        files += part.files
    return files


def sources_of(model: Model, soc_model: int | None, settings: Settings, folders: Sequence[Path]) -> tuple[Source, ...]:
    """A model's files as a compiler takes them. Each ONNX file is given its encodings and shapes, and converted."""
    parts = model_parts(model, folders)
    paths = [part.as_built(settings) for part in parts]
    shapes = input_shapes(paths, model.dims, settings.cache)
    sources = []
    for number, path in enumerate(paths):
        if path.suffix.lower() != ".onnx":
            sources.append(Source(path))
            continue
        name = model.name if len(paths) == 1 else path.stem
        fitting = Fitting(soc_model, shapes[path], salt=number)
        file, conversion = whole_dlc(path, fitting, settings.cache, settings.build_timeout)
        clipped = parts[number].clipped_weights(settings)
        if clipped:
            conversion = msgspec.structs.replace(conversion, clipped_weights=clipped)
        sources.append(Source(file, conversion, name))
    return tuple(sources)


def _setting(given: int | None, configured: set[int | None]) -> int | None:
    """The value that was given, else the one on which the config's graphs agree, else None."""
    if given is not None:
        return given
    return next(iter(configured)) if len(configured) == 1 else None


def _vtcm_mb(model: Model, config: HtpConfig, graphs: list[str] | None, soc: Soc) -> int | None:
    """The VTCM to ask for. It is all that the SoC has if the setting is 0, or there is neither setting nor config."""
    vtcm_mb = _setting(model.vtcm_mb, config.graph_values("vtcm_mb", graphs))
    if vtcm_mb is None and config.path:
        return None  # a config that is silent gets the vendor's default, as it would from the vendor's tools
    if vtcm_mb is None or vtcm_mb == 0:
        return soc.vtcm_mb
    return vtcm_mb


def options_for(
    recipe: Recipe, soc: Soc, settings: Settings, folders: Sequence[Path]
) -> tuple[BuildOptions, HtpConfig]:
    """The checked options of a build, and the HTP config that is its base. This needs no SDK or converter.

    An argument wins over the HTP config, and P always comes from the build.
    """
    model = recipe.model
    config = read_htp_config(locate(model.htp_config, folders, "HTP config")) if model.htp_config else HtpConfig()
    config.require_for(soc)
    if model.share_weights and config.is_mcp:
        raise UsageError(f"share_weights is a setting of the HTP backend, and {config.path} is for the MCP backend.")
    paths = model_files(model, folders)
    graphs = None  # which stands for all that the config lists
    if len(paths) == 1 and paths[0].suffix.lower() == ".onnx":
        graphs = [model.name]
        config.require_covers(graphs)
    levels = config.graph_values("O", graphs)
    if len(levels) > 1 and recipe.o is None:
        remedy = "Give them one value there, or choose one with o= (--o)"
        raise UsageError(f"The graphs in {config.path} have different values of O. {remedy}.")
    level = _setting(recipe.o, levels)
    options = BuildOptions(
        soc_model=soc.model,
        o=3 if level is None else level,
        p=check_p(recipe.p, settings.p_points),
        vtcm_mb=_vtcm_mb(model, config, graphs, soc),
        hvx_threads=_setting(model.hvx_threads, config.graph_values("hvx_threads", graphs)),
        share_weights=True if model.share_weights else msgspec.UNSET,
    )
    check_options(options, soc)
    return options, config


def request_for(recipe: Recipe, soc: Soc, settings: Settings, folders: Sequence[Path]) -> Request:
    """The request that builds a recipe's binary. The options are checked before the slow conversion."""
    options, config = options_for(recipe, soc, settings, folders)
    packages = read_op_packages(recipe.model.op_packages, folders)
    sources = sources_of(recipe.model, soc.model, settings, folders)
    return Request(sources, soc, options, config, op_packages=packages, timeout=settings.build_timeout)
