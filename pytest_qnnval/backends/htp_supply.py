"""HTP builds and descriptions of binaries, made on this host or taken from the folder of a build host.

Without `--qnn-builds` there is no such folder, and `site.provide` simply calls the function that makes the thing.
"""

from contextlib import suppress
from dataclasses import replace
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
    """The builder for the site's SDK and chip."""
    return Builder(site.settings, site.sdk, site.device.chip, site.folders, site.progress)


def _need(site: BuildSite, recipe: Recipe) -> Need:
    """What identifies a recipe's build in the folder of `--qnn-builds`."""
    model, chip = recipe.model, site.device.chip
    options, config = options_for(recipe, chip, site.settings, site.folders)
    release = short_version(site.other_sdk.build_id(site.settings.cache)) if site.other_sdk else None
    packages = [each.argument(file_digest(each.library)) for each in read_op_packages(model.op_packages, site.folders)]
    files = files_with_encodings(model, site.folders)
    what = f"build of {recipe.label} for {chip.name}"
    if release:
        what += f" with SDK {release}"
    key = ("htp", model.name, model.dims, options, chip.arch, recipe.layers, release)

    def need_with(wrapper: object) -> Need:
        return site.need_from(files, what, key, sources=(config.content, wrapper, packages, site.settings.compiler))

    as_written = need_with(config.wrapper)
    if not config.wrapper:
        return as_written
    # A wrapper's paths differ between checkouts, and every build replaces them.
    without_paths = wrapper_for("mcp" if config.is_mcp else "htp", "", config.wrapper)
    return replace(need_with(without_paths), formerly=as_written)


def supplied_build(site: BuildSite, recipe: Recipe, workers: int | None) -> BuiltBinary:
    """Compile a recipe and its twins, or take them from the build host."""

    def make() -> Made[int]:
        """Compile. Returns the files, which are the binary, its twins, manifest and config, and the twins' number."""
        built = builder_at(site).build(recipe, workers)
        descriptions = (manifest_path(built.path), built.path.with_name(HTP_CONFIG))
        return (built.path, *built.layers, *descriptions), len(built.layers)

    files, twin_count = site.provide(lambda: _need(site, recipe), int, make)
    path, *others = files
    if site.supply and not site.other_sdk:
        _require_current_sdk(site, recipe, path)
    return BuiltBinary(path, recipe, backend="htp", layers=others[:twin_count])


def _require_current_sdk(site: BuildSite, recipe: Recipe, path: Path) -> None:
    """Refuse a handed-over build that another SDK made than the folder's latest, or than this run's own.

    A folder that was filled twice may hold an earlier SDK's candidate beside a later one's baseline.
    """
    cache = site.settings.cache
    need = Need(f"SDK release for {recipe.label}", "sdk")
    latest = site.provide_value(lambda: need, str, lambda: site.sdk.build_id(cache))
    sdks = {"the folder's latest builds are from": latest}
    with suppress(QnnvalError):  # a lab host need not have the SDK that a shared devices.toml names
        if site.settings.names_build_sdk:
            sdks["this run's build SDK is"] = site.sdk.build_id(cache)
    manifest = read_manifest(path)
    if not manifest:
        return
    made = short_version(manifest.sdk_build)
    for whose, build_id in sdks.items():
        if made != short_version(build_id):
            raise UsageError(
                f"The build of {recipe.label} is stale: SDK {made} made it, and {whose} {short_version(build_id)}. "
                f"{REMEDY}."
            )


def supplied_info(site: BuildSite, file: Path, label: str, shown: str | None) -> BinaryInfo:
    """Read what a context binary says of itself, or take that from the build host.

    A binary that the build host never saw can still be read by a lab host that has the library for it.
    """

    def need() -> Need:
        return Need(f"description of {label}", ("info", file_digest(file)))

    def read() -> BinaryInfo:
        return read_info(file, site.sdk, site.settings.cache, shown)

    try:
        return site.provide_value(need, BinaryInfo, read)
    except NotHandedOver as missing:
        try:
            return read()
        except UsageError as error:
            raise UsageError(f"{missing} Nor can this host read the file: {error}") from None
