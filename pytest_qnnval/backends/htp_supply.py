"""HTP builds and descriptions of binaries, made on this host or taken from the folder of a build host."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from ..artifacts.declarations import BuiltBinary, Recipe
from ..artifacts.info import BinaryInfo, read_info
from ..artifacts.manifest import HTP_CONFIG, manifest_path, read_manifest
from ..artifacts.op_packages import read_op_packages
from ..compile.builder import Builder
from ..compile.htp_config import wrapper_for
from ..compile.requests import files_with_encodings, options_for
from ..config.sdk import short_version
from ..errors import QnnvalError, UsageError
from ..host.digests import file_digest
from ..host.handover import REMEDY, Made, Need, NotHandedOver
from .protocol import BuildSite


def builder_at(site: BuildSite) -> Builder:
    return Builder(site.settings, site.sdk, site.device.chip, site.folders, site.progress)


def _need(site: BuildSite, recipe: Recipe) -> Need:
    model, chip = recipe.model, site.device.chip
    options, config = options_for(recipe, chip, site.settings, site.folders)
    release = site.other_sdk and short_version(site.other_sdk.build_id(site.settings.cache))
    packages = [each.argument(file_digest(each.library)) for each in read_op_packages(model.op_packages, site.folders)]
    need_with = partial(
        site.need_from,
        files_with_encodings(model, site.folders),
        f"build of {recipe.label} for {chip.name}" + (f" with SDK {release}" if release else ""),
        ("htp", model.name, model.dims, options, chip.arch, recipe.layers, release),
    )
    as_written = need_with((config.content, config.wrapper, packages, site.settings.compiler))
    if not config.wrapper:
        return as_written
    # A wrapper's paths differ between checkouts, and every build replaces them.
    without_paths = wrapper_for("mcp" if config.is_mcp else "htp", "", config.wrapper)
    return replace(need_with((config.content, without_paths, packages, site.settings.compiler)), formerly=as_written)


def supplied_build(site: BuildSite, recipe: Recipe, workers: int | None) -> BuiltBinary:
    def make() -> Made[int]:
        built = builder_at(site).build(recipe, workers)
        papers = (manifest_path(built.path), built.path.with_name(HTP_CONFIG))
        return (built.path, *built.layers, *papers), len(built.layers)

    (path, *others), twins = site.provide(lambda: _need(site, recipe), int, make)
    if site.supply and not site.other_sdk:
        _require_current_sdk(site, recipe, path)
    return BuiltBinary(path, recipe, "htp", others[:twins])


def _require_current_sdk(site: BuildSite, recipe: Recipe, path: Path) -> None:
    """A folder that was filled twice may hold an earlier SDK's candidate beside a later one's baseline."""
    cache, need = site.settings.cache, Need(f"SDK release for {recipe.label}", "sdk")
    _, latest = site.provide(lambda: need, str, lambda: ((), site.sdk.build_id(cache)))
    sdks = {"the folder's latest builds are from": latest}
    with suppress(QnnvalError):  # a lab host need not have the SDK that a shared devices.toml names
        sdks |= {"this run's build SDK is": site.sdk.build_id(cache)} if site.settings.names_build_sdk else {}
    manifest = read_manifest(path)
    for whose, build_id in sdks.items():
        if manifest and (made := short_version(manifest.sdk_build)) != short_version(build_id):
            raise UsageError(
                f"The build of {recipe.label} is stale: SDK {made} made it, and {whose} {short_version(build_id)}. "
                f"{REMEDY}."
            )


def supplied_info(site: BuildSite, file: Path, label: str, shown: str | None) -> BinaryInfo:
    """A binary that the build host never saw can still be read by a lab host that has the library for it."""

    def read() -> Made[BinaryInfo]:
        return (), read_info(file, site.sdk, site.settings.cache, shown)

    try:
        return site.provide(lambda: Need(f"description of {label}", ("info", file_digest(file))), BinaryInfo, read)[1]
    except NotHandedOver as missing:
        try:
            return read()[1]
        except UsageError as error:
            raise UsageError(f"{missing} Nor can this host read the file: {error}") from None
