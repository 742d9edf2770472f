"""The result of a run, which is added up as its inputs go by so that none of them has to be kept."""

from collections.abc import Sequence

from msgspec.structs import replace

from ..artifacts.inputs import InputSet
from ..artifacts.loops import LoopTrace
from ..backends.protocol import Build
from ..errors import Verdict
from ..host.cache import RunningKey
from ..records.results import Run
from ..runners.executor import Outputs
from .clipping import stale_encodings
from .context import Context
from .ends import in_graph_order
from .hashes import TensorHashes
from .hollow import HollowWatch, dropped_outputs
from .provenance import caption_of, facts_of, setup_of


class RunTally:
    """Adds up the hashes and warnings of one graph's run, over one batch of inputs after another."""

    def __init__(self, context: Context, build: Build) -> None:
        self._context = context
        self._build = build
        self._watch = HollowWatch(build.shipped)
        self._hashes = TensorHashes(context, build.shipped)
        self._plain_hashes = TensorHashes(context, build.shipped)
        self._digest = RunningKey()
        self._plain_digest = RunningKey()
        self._is_fed_back = False
        self.count = 0

    def add(self, batch: Sequence[InputSet], outputs: Outputs, on_plain: Outputs | None = None) -> None:
        """Add one batch and its outputs. `on_plain` is what `plain_outputs` gives for the batch."""
        self._hashes.add(outputs)
        self._plain_hashes.add(on_plain or outputs)
        self._watch.add(batch, outputs)
        self._digest.extend(input_set.digest for input_set in batch)
        self._plain_digest.extend((input_set.plain or input_set).digest for input_set in batch)
        self._is_fed_back |= self._context.given_outputs.feed(batch)
        self.count += len(batch)

    def result(self, loop: LoopTrace | None = None) -> Run:
        """The result of all the batches. `loop` is the trace of the loop whose steps they were, if any."""
        build = self._build
        setup = replace(
            setup_of(self._context.executor(build), []),
            inputs_digest=str(self._digest),
            input_count=self.count,
            loop=loop,
            is_fed_back=self._is_fed_back,
        )
        result = Run(verdict=Verdict.PASS, summary="", binary=facts_of(build), setup=setup)
        for reason in self._watch.reasons():
            result.mark_hollow(reason)
        result.warnings += dropped_outputs(build) + self._watch.clipped.warnings()
        result.warnings += stale_encodings(build.model_name, build.notes.clipped_weights)
        order = {spec.name: spec.id for spec in in_graph_order(build)}
        self._hashes.leave_in(result, "outputs", order)
        if str(self._plain_digest) != str(self._digest):
            result.setup = replace(setup, plain_digest=str(self._plain_digest))
            self._plain_hashes.leave_in(result, "outputs", order, is_plain=True)
        result.describe(caption_of(self._context, build))
        return result
