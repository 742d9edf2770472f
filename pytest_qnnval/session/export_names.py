"""What an export calls each build's folder, and what it says to tell builds of one name apart."""

from collections.abc import Sequence

from ..artifacts.tensors import file_name
from ..config.sdk import short_version
from ..config.socs import soc_by_model
from ..records.results import BinaryFacts

_SHORT_HASH = 8


def _usual_name(binary: BinaryFacts, ending: str | None) -> str:
    parts = [binary.model]
    if binary.soc_model:
        soc = soc_by_model(binary.soc_model)
        parts.append(soc.name if soc else str(binary.soc_model))
    if ending:
        parts.append(ending)
    elif binary.p is not None:
        parts.append(f"P{binary.p}")
    return file_name("-".join(parts))


def _rivals(binary: BinaryFacts, others: Sequence[BinaryFacts], ending: str | None = None) -> list[BinaryFacts]:
    """The other binaries whose folder would have the same name, in any case of letters."""
    name = _usual_name(binary, ending).casefold()
    return [each for each in others if each is not binary and _usual_name(each, ending).casefold() == name]


def folder_name(binary: BinaryFacts, others: Sequence[BinaryFacts], ending: str | None = None) -> str:
    """The name of a binary's folder: its model, its SoC, and its P or else `ending`. `others` has one binary a file.

    Files that would share a folder all get their hash, so that no script takes whichever was tested first.
    """
    name = _usual_name(binary, ending)
    if _rivals(binary, others, ending):
        return f"{name}-{binary.file_identity[:_SHORT_HASH]}"
    return name


def marks_of(binary: BinaryFacts, others: Sequence[BinaryFacts]) -> list[str]:
    """The words that describe a build in the export's list.

    They are its dims and, if others would have had its folder, its options and whatever sets it apart from those.
    """
    marks = [binary.dims_text] if binary.dims else []
    rivals = _rivals(binary, others)
    if not rivals:
        return marks
    options = {"O={}": binary.o, "VTCM {} MB": binary.vtcm_mb, "HVX threads {}": binary.hvx_threads}
    marks += [words.format(value) for words, value in options.items() if value]
    for trait, words in _traits(binary).items():
        if words and any(_traits(rival)[trait] != words for rival in rivals):
            marks.append(words)
    return marks


def _traits(binary: BinaryFacts) -> dict[str, str | None]:
    """What else may set a build apart from one of the same name, in words."""
    extras = binary.extras_digest
    is_own_file = bool(binary.files) and not binary.p and not binary.compiler
    return {
        "shapes": " and ".join(binary.shapes),
        "sharing": "shared weights" if binary.share_weights else None,
        "sdk": binary.sdk_build and f"SDK {short_version(binary.sdk_build)}",
        "model": binary.model_sha256 and f"model {binary.model_sha256[:_SHORT_HASH]}",
        "extras": extras and f"own HTP config or op packages {extras[:_SHORT_HASH]}",
        "file": f"from {binary.files[0]}" if is_own_file else None,
    }
