"""At which of several SDK releases does a model change, and was it that release's runtime or its compiler?"""

from collections.abc import Sequence
from dataclasses import replace

from ..artifacts.declarations import Recipe
from ..config.sdk import Sdk, release_of, short_version
from ..errors import BuildError, UsageError
from ..host.cache import Cache
from ..records.kinds.upgrade import ReleaseStep
from .context import Context
from .upgrade import check_upgrade


def in_release_order(first: Sdk, others: Sequence[Sdk], cache: Cache) -> list[Sdk]:
    """The SDKs from oldest to newest, each build once. None of the others may be older than `first`."""

    def release(sdk: Sdk) -> tuple[int, ...]:
        return release_of(sdk.build_id(cache)) or ()

    by_build = {first.build_id(cache): first}
    for sdk in others:
        if release(sdk) < release(first):
            ours, theirs = short_version(sdk.build_id(cache)), short_version(first.build_id(cache))
            raise UsageError(f"--through has SDK {ours}, which is older than the {theirs} of --from.")
        by_build.setdefault(sdk.build_id(cache), sdk)
    return sorted(by_build.values(), key=release)


def walk_releases(context: Context, recipe: Recipe, sdks: Sequence[Sdk]) -> list[ReleaseStep]:
    """Compare each release with the one before it. A release that cannot build the model is stepped over."""
    steps = []
    previous = sdks[0]
    cache = context.settings.cache
    for sdk in sdks[1:]:
        on_sdk = replace(context, site=replace(context.site, other_sdk=sdk))
        try:
            binary = on_sdk.backend(recipe.model).build(recipe)
        except BuildError as error:
            steps.append(ReleaseStep(previous.build_id(cache), sdk.build_id(cache), problem=str(error)))
            continue
        steps.append(check_upgrade(on_sdk, previous, binary, None, bool(recipe.layers)).as_step())
        previous = sdk
    return steps
