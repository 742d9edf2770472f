"""Whether a twin belongs to its binary: by manifest or, failing that, by all that both files state."""

from pathlib import Path

from ..artifacts.manifest import Manifest, manifest_of_twin
from ..artifacts.programs import Program
from ..errors import UsageError
from ..wording import some


def require_own_twin(shipped: Program, twin: Program, file: Path, manifest: Manifest | None) -> None:
    """Refuse a twin, read from `file`, that is not the shipped binary's. `manifest` is the shipped binary's."""
    stranger = f"{file} is not a twin of {shipped.label}"
    owner = manifest_of_twin(file, twin.sha256)
    if owner and owner.sha256 == shipped.sha256:
        return
    if manifest and any(listed.sha256 == twin.sha256 for listed in manifest.twins):
        return
    if owner or manifest:
        raise UsageError(
            f"{stranger}: the manifests show that it comes from another build. Use the twin built with it."
        )
    difference = shipped.stated_difference(twin) or _interface_difference(shipped, twin)
    if difference:
        raise UsageError(f"{stranger}: {difference}.")


def _interface_difference(shipped: Program, twin: Program) -> str | None:
    """Why the twin's inputs and outputs are not the shipped binary's with further outputs. None if they are."""
    if {spec.name for spec in shipped.graph.inputs} != {spec.name for spec in twin.graph.inputs}:
        return f"its inputs are {some(spec.name for spec in twin.graph.inputs)}"
    theirs = {spec.name: spec for spec in (*twin.graph.inputs, *twin.graph.outputs)}
    for spec in (*shipped.graph.inputs, *shipped.graph.outputs):
        problem = spec.disagreement(theirs[spec.name]) if spec.name in theirs else "no counterpart"
        if problem:
            return f"the tensor {spec.name!r} has {problem}"
    if len(twin.graph.outputs) <= len(shipped.graph.outputs):
        return "it outputs no intermediate tensor"
    return None
