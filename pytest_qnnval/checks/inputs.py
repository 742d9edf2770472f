"""Which inputs a check runs on."""

from ..artifacts.declarations import Inputs
from ..artifacts.inputs import InputSet, prepare_inputs
from ..backends.protocol import Build
from ..errors import UsageError
from .context import Context


def read_inputs(context: Context, given: Inputs | None, *builds: Build, default: str | None = None) -> list[InputSet]:
    """Those given to the check, else those of the first build that has any, else the default."""
    source = next((s for s in (given, *(build.binary.inputs for build in builds), default) if s is not None), None)
    if source is None:
        raise UsageError(
            f"There are no inputs for {builds[0].shipped.label}. Give inputs to the check, the Model or the "
            'Binary; "random" is seeded random data.'
        )
    specs = builds[0].shipped.graph.inputs
    return prepare_inputs(source, specs, context.site.folders, context.folders.scratch / "inputs")
