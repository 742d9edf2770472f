"""How much of a model does the HTP take?"""

from typing import Any

from ..artifacts.declarations import Model
from ..backends.protocol import Build
from ..config.per_device import for_device
from ..errors import UsageError, Verdict
from ..records.results import BinaryFacts, Delegation
from ..runners import Launch
from ..runners.executor import pull_everything, pull_nothing
from .context import Context
from .hashes import leave_hashes
from .inputs import timing_inputs
from .provenance import facts_of, setup_of


def check_delegated(context: Context, model: Model, max_islands: Any) -> Delegation:
    """Find the islands of a model that the HTP takes. It passes with at least one, and at most `max_islands`."""
    allowed = for_device(max_islands, context.device, "max_islands")
    if isinstance(allowed, bool) or not isinstance(allowed, int) or allowed < 1:
        raise UsageError(f"max_islands must be 1 or more, not {max_islands!r}.")
    result = Delegation(verdict=Verdict.PASS, summary="", islands=0, delegated=0, nodes=0, max_islands=allowed)

    def launch(build: Build) -> Launch:
        input_sets = timing_inputs(context, None, build)[:1]
        executor = context.executor(build)
        choose = pull_everything if context.keep_golden else pull_nothing
        outputs = executor.outputs(build.shipped, input_sets, choose)
        leave_hashes(context, result, "outputs", build.shipped, outputs)
        result.binary, result.setup = facts_of(build), setup_of(executor, input_sets)
        return executor.launch(build.shipped, input_sets, 1)

    found = context.backend(model).partition(model, launch)
    result.islands, result.delegated, result.nodes = found.islands, found.delegated, found.nodes
    result.on_cpu = found.on_cpu
    if result.binary is None:  # nothing was launched
        result.binary = BinaryFacts(
            model=model.name, sha256=found.model_sha256, graph=model.name, converter=found.converter
        )
    # One island means all of the model: an op at its edge is a fallback too.
    has_forbidden_fallback = allowed == 1 and found.nodes > found.delegated
    if not 0 < found.islands <= allowed or has_forbidden_fallback:
        result.verdict = Verdict.FAIL
    place = context.place if result.setup else None
    result.describe(place, found.island_ends, found.refusals)
    return result
