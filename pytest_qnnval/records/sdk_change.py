"""Whether two runs differ in their SDK and in nothing else, which is the only change that a waiver may accept."""

import re
from dataclasses import dataclass

from ..config.sdk import release_of, short_version
from .results import BinaryFacts

_BUILD_NUMBER = re.compile(r"\d+\.\d+\.\d+\.(\d+)")
_OPTIONS = {
    "p": "P",
    "o": "O",
    "vtcm_mb": "VTCM size",
    "hvx_threads": "number of HVX threads",
    "share_weights": "sharing of weights",
    "soc_model": "SoC",
    "extras_digest": "HTP config or an op package",
}
_TOOLS = ("converter", "compiler")


@dataclass(frozen=True)
class RunFacts:
    """The binary and the runtime of one side of a comparison."""

    binary: BinaryFacts
    runtime_build: str | None


@dataclass(frozen=True)
class SdkChange:
    """What a waiver needs to know of two runs."""

    build_id: str | None
    """The SDK that a waiver must name: the new runtime if that changed, or else the new compiler."""
    obstacle: str | None = None
    """Why no waiver applies."""
    caveat: str | None = None
    """What a waiver that applies takes on trust."""


def sdk_change(old: RunFacts, new: RunFacts) -> SdkChange:
    """Which SDK is new between two runs, and whether anything keeps a waiver from applying."""
    is_recompiled = _known_to_differ(old.binary.sdk_build, new.binary.sdk_build)
    if _known_to_differ(old.runtime_build, new.runtime_build):
        build_id = new.runtime_build
    elif is_recompiled:
        build_id = new.binary.sdk_build
    else:
        return SdkChange(new.runtime_build or new.binary.sdk_build, _no_change(old, new))
    obstacle = _other_change(old.binary, new.binary, is_recompiled)
    if obstacle:
        return SdkChange(build_id, obstacle)
    if old.binary.sha256 == new.binary.sha256 or _models_are_known(old.binary, new.binary):
        return SdkChange(build_id)
    caveat = "A waiver was applied on trust that both binaries come from one model file: no manifest shows that."
    return SdkChange(build_id, caveat=caveat)


def _known_to_differ(old: str | None, new: str | None) -> bool:
    """Whether two SDK builds differ. A wheel states only its release, so it may be any build of that release."""
    if not (old and new and release_of(old) and release_of(new)):
        return False
    if release_of(old) != release_of(new):
        return True
    before, after = _BUILD_NUMBER.search(old), _BUILD_NUMBER.search(new)
    return bool(before and after and before[1] != after[1])


def _no_change(old: RunFacts, new: RunFacts) -> str:
    runtimes = f"runtime {short_version(old.runtime_build)} before, {short_version(new.runtime_build)} now"
    compilers = f"compiler {short_version(old.binary.sdk_build)} before, {short_version(new.binary.sdk_build)} now"
    return f"no SDK is known to have changed ({runtimes}; {compilers})"


def _models_are_known(old: BinaryFacts, new: BinaryFacts) -> bool:
    return bool(old.model_sha256 and new.model_sha256)


def _differs(old: BinaryFacts, new: BinaryFacts, fact: str) -> bool:
    before, after = getattr(old, fact), getattr(new, fact)
    return None not in (before, after) and before != after


def _other_change(old: BinaryFacts, new: BinaryFacts, is_recompiled: bool) -> str | None:
    """What else than an SDK may have changed the tensors. A fact that one side lacks is not a change."""
    if _differs(old, new, "model_sha256"):
        return "the model file changed too"
    # Without manifests, one graph may have been named by two converters.
    if old.graph != new.graph and (old.sha256 == new.sha256 or _models_are_known(old, new)):
        return f"the graph was {old.graph!r} before, and is {new.graph!r} now"
    for fact, label in _OPTIONS.items():
        if _differs(old, new, fact):
            return f"the {label} changed too"
    if is_recompiled or old.sha256 == new.sha256:
        return None
    # A new SDK may bring other tools, but here the one that compiled is not known to be new.
    for tool in _TOOLS:
        if _differs(old, new, tool):
            return f"the {tool} changed too"
    if not _models_are_known(old, new):
        return "the binary changed too, and nothing shows that its model is the same or that its compiler is new"
    return None
