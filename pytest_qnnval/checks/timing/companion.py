"""A binary that runs in the background of a timing check. It is a load, and is neither judged nor vouched for."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from ...artifacts.declarations import Binary
from ...artifacts.inputs import InputSet
from ...errors import UsageError
from ...runners.executor import CountedLoad, RunsBeside
from ...wording import some
from ..context import Context
from ..graphs import unpicked_graphs
from ..inputs import timing_inputs


class Companion:
    """The background binary of one check. It runs on its own inputs, or else on random ones."""

    def __init__(self, context: Context, binary: Binary) -> None:
        self._context = context
        graphs = unpicked_graphs(context, binary)
        if graphs:
            raise UsageError(
                f"The background binary holds the graphs {some(graphs, 12)}. Pick one first, as in "
                f"other.graph = {graphs[0]!r}. The check's own graph= is for the binary that is timed."
            )
        try:
            self._build = context.load(binary)
        except UsageError as error:
            raise UsageError(f"The background binary cannot be used. {error}") from None
        self._inputs: list[InputSet] = []
        self._load: CountedLoad | None = None
        self.program = self._build.shipped
        self.inferences = 0

    @property
    def title(self) -> str:
        """What results and progress lines call it."""
        if self._build.other_graphs:
            return f"the graph {self.program.graph.name!r} of the binary {self.program.label}"
        return f"the binary {self.program.label}"

    def prepare(self) -> None:
        """Refuse what cannot run here before anything is timed, and make its inputs."""
        executor = self._context.executor(self._build)
        if not isinstance(executor, RunsBeside):
            raise UsageError(
                f"Device {executor.device.name!r} runs one binary at a time, so {self.program.label} cannot run "
                "beside the one that is timed. Leave out background for it."
            )
        executor.check(self.program)
        self._inputs = timing_inputs(self._context, None, self._build)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Keep the binary running for the whole block, which holds the soak and all timed launches."""
        executor = self._context.executor(self._build)
        assert isinstance(executor, RunsBeside)
        self._context.progress(f"starting {self.title} in the background")
        with executor.repeating(self.program, self._inputs) as load:
            self._load = load
            try:
                yield
            finally:
                self._load = None
        self.inferences = load.inferences

    def counting(self) -> AbstractContextManager[None]:
        """Count the binary's inferences during one launch. Pilots come before it runs, and count nothing."""
        return self._load.counting() if self._load else nullcontext()
