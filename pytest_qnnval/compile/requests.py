"""From what a test declared to what a compiler is asked for."""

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
    paths = [locate(path, folders, "model") for path in model._paths]
    for path in paths:
        if path.suffix.lower() not in _SUFFIXES or not path.is_file():
            hint = " The delegate compiles TFLite models on the device: give the Model itself to the check." * (
                path.suffix == ".tflite"
            )
            raise UsageError(
                f"{path} cannot be built: a model is an .onnx file, a .dlc file or a model library (.so).{hint}"
            )
    return paths


def model_parts(model: Model, folders: Sequence[Path]) -> list[ModelPart]:
    return [model_part(model, number, path, folders) for number, path in enumerate(model_files(model, folders))]


def files_with_encodings(model: Model, folders: Sequence[Path]) -> list[Path]:
    return [file for part in model_parts(model, folders) for file in part.files]


def sources_of(model: Model, soc_model: int | None, settings: Settings, folders: Sequence[Path]) -> tuple[Source, ...]:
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
        if clipped := parts[number].clipped_weights(settings):
            conversion = msgspec.structs.replace(conversion, clipped_weights=clipped)
        sources.append(Source(file, conversion, name))
    return tuple(sources)


def options_for(
    recipe: Recipe, soc: Soc, settings: Settings, folders: Sequence[Path]
) -> tuple[BuildOptions, HtpConfig]:
    """An argument wins over the HTP config, and P always comes from the build. This needs no SDK or converter."""
    model = recipe.model
    config = read_htp_config(locate(model.htp_config, folders, "HTP config")) if model.htp_config else HtpConfig()
    config.require_for(soc)
    if model.share_weights and config.is_mcp:
        raise UsageError(f"share_weights is a setting of the HTP backend, and {config.path} is for the MCP backend.")
    paths = model_files(model, folders)
    names = [model.name] if len(paths) == 1 and paths[0].suffix.lower() == ".onnx" else None
    config.require_covers(names or [])
    if len(levels := config.graph_values("O", names)) > 1 and recipe.o is None:
        raise UsageError(f"The graphs in {config.path} have different values of O. Choose one with o=.")

    def configured(key: str) -> int | None:
        values = config.graph_values(key, names)
        return values.pop() if len(values) == 1 else None

    # A config that is silent on VTCM gets the vendor's default, as it would from the vendor's tools. 0 means all.
    vtcm = next((mb for mb in (model.vtcm_mb, configured("vtcm_mb")) if mb is not None), None if config.path else 0)
    options = BuildOptions(
        soc_model=soc.model,
        o=next(level for level in (recipe.o, levels.pop(), 3) if level is not None),
        p=check_p(recipe.p, settings.p_points),
        vtcm_mb=soc.vtcm_mb if vtcm == 0 else vtcm,
        hvx_threads=model.hvx_threads if model.hvx_threads is not None else configured("hvx_threads"),
        share_weights=model.share_weights or msgspec.UNSET,
    )
    check_options(options, soc)
    return options, config


def request_for(recipe: Recipe, soc: Soc, settings: Settings, folders: Sequence[Path]) -> Request:
    model, (options, config) = recipe.model, options_for(recipe, soc, settings, folders)
    packages = read_op_packages(model.op_packages, folders)
    return Request(
        sources_of(model, soc.model, settings, folders), soc, options, config, packages, settings.build_timeout
    )
