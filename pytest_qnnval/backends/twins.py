"""Whether a twin belongs to its binary: by manifest or, failing that, by all that both files state."""

from pathlib import Path

from ..artifacts.manifest import Manifest, manifest_of_twin
from ..artifacts.programs import Program
from ..errors import UsageError
from ..wording import some


def require_own_twin(shipped: Program, twin: Program, file: Path, manifest: Manifest | None) -> None:
    stranger = f"{file} is not a twin of {shipped.label}"
    owner = manifest_of_twin(file, twin.sha256)
    if (owner and owner.sha256 == shipped.sha256) or (manifest and twin.sha256 in [t.sha256 for t in manifest.twins]):
        return
    if owner or manifest:
        raise UsageError(
            f"{stranger}: the manifests show that it comes from another build. Use the twin built with it."
        )
    if difference := shipped.stated_difference(twin):
        raise UsageError(f"{stranger}: {difference}.")
    theirs = {spec.name: spec for spec in (*twin.graph.inputs, *twin.graph.outputs)}
    if {spec.name for spec in shipped.graph.inputs} != {spec.name for spec in twin.graph.inputs}:
        raise UsageError(f"{stranger}: its inputs are {some(spec.name for spec in twin.graph.inputs)}.")
    for spec in (*shipped.graph.inputs, *shipped.graph.outputs):
        if problem := spec.disagreement(theirs[spec.name]) if spec.name in theirs else "no counterpart":
            raise UsageError(f"{stranger}: the tensor {spec.name!r} has {problem}.")
    if len(twin.graph.outputs) <= len(shipped.graph.outputs):
        raise UsageError(f"{stranger}: it outputs no intermediate tensor.")
