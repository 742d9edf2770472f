"""The result of a bit-accuracy check."""

from collections.abc import Callable, Mapping, Sequence
from typing import Literal, Self, TypeVar

from msgspec.structs import replace

from ...errors import Verdict
from ...wording import counted, some
from ..divergences import Divergence, explain, name_of, overview
from ..result import BinaryFacts, Caption, Change, Hashed, Judgement, RecordPair

T = TypeVar("T")


class Comparison(Hashed, kw_only=True, tag="bit_accuracy"):
    """A candidate against its baseline, byte for byte. `divergences` are the tensors that differ, in graph order."""

    baseline: BinaryFacts | None = None
    layers_compared: int = 0
    layers_total: int | None = None
    order: Literal["recorded", "inferred"] = "inferred"
    divergences: list[Divergence] = []
    ignores_inputs: bool = False
    files: list[str] = []
    graphs: list[str] = []
    """Set if it covers several. Each name in `hashes`, `golden` and `twin_gaps` then begins with "GRAPH:"."""
    binaries: list[BinaryFacts] = []
    """One for each of `graphs`, which a container may keep in different contexts."""

    @classmethod
    def of_graphs(
        cls, parts: Mapping[str, Self], caption: Caption, baseline: str, unreached: Sequence[str] = ()
    ) -> Self:
        """One result for all the graphs of a binary. It leads with the first that failed, and lists every one."""
        failed = [graph for graph, part in parts.items() if not part]
        lead = min(failed, key=lambda graph: parts[graph].failing_step or 0, default=next(iter(parts)))
        first, results = parts[lead], parts.values()
        assert first.binary
        assert first.baseline
        assert first.setup

        def by_graph(field: Callable[[Self], Mapping[str, T]]) -> dict[str, T]:
            return {f"{graph}:{name}": value for graph, part in parts.items() for name, value in field(part).items()}

        def noted(field: Callable[[Self], list[str]]) -> list[str]:
            return [f"In the graph {graph!r}: {line}" for graph, part in parts.items() for line in field(part)]

        lead_first = dict.fromkeys([lead, *parts])
        totals, setups = [part.layers_total or 0 for part in results], [part.setup for part in results if part.setup]
        plain_hashes, plain_golden = {}, {}
        for pair in first.hashes if any(setup.plain_digest for setup in setups) else ():
            plain_hashes[pair] = by_graph(lambda part, pair=pair: part.on_plain_inputs.hashes.get(pair, {}))  # type: ignore[misc]
            plain_golden[pair] = by_graph(lambda part, pair=pair: part.on_plain_inputs.golden.get(pair, {}))  # type: ignore[misc]
        whole = replace(
            first,
            graphs=list(parts),
            binaries=[part.binary for part in results if part.binary],
            binary=replace(first.binary, graph=", ".join(parts), estimate=None),
            baseline=replace(first.baseline, graph=", ".join(parts), estimate=None),
            setup=first.setup.with_inputs_of(setups),
            warnings=noted(lambda part: part.warnings),
            hollow=noted(lambda part: part.hollow),
            hashes={pair: by_graph(lambda part, pair=pair: part.hashes.get(pair, {})) for pair in first.hashes},  # type: ignore[misc]
            golden={pair: by_graph(lambda part, pair=pair: part.golden.get(pair, {})) for pair in first.golden},  # type: ignore[misc]
            plain_hashes=plain_hashes,
            plain_golden=plain_golden,
            twin_gaps=by_graph(lambda part: part.twin_gaps),
            layers_compared=sum(part.layers_compared for part in results),
            layers_total=sum(totals) if all(totals) else None,
            divergences=[replace(d, graph=graph) for graph in lead_first for d in parts[graph].divergences],
            ignores_inputs=any(part.ignores_inputs for part in results),
            files=[file for part in results for file in part.files],
        )
        lines = [f"graph {graph!r}: {part.verdict.label.lower()}, {part.coverage}" for graph, part in parts.items()]
        which = f"all {len(parts)} graphs"
        if unreached:
            which = f"{len(parts)} of {len(parts) + len(unreached)} graphs"
            whole.warnings.append(f"The loop never runs the graph {some(map(repr, unreached))}, which was not checked.")
        if whole:
            whole.summary = (
                f"{caption.label} is bit-accurate with {baseline}: {which}, {whole.coverage}, {caption.place}"
            )
            whole.details = [*lines, *filter(None, [whole.twin_gap_line])]
        else:
            whole.summary = f"graph {lead!r}: {first.summary}"
            whole.details = [*lines, *first.details]
        return whole

    @property
    def judgements(self) -> list[Judgement]:
        if not self.binaries:
            return super().judgements
        differing = {divergence.graph for divergence in self.divergences}
        judgements = []
        for graph, binary in zip(self.graphs, self.binaries, strict=True):
            is_bystander = bool(differing) and graph not in differing
            judgements.append(Judgement(binary, Verdict.NOT_JUDGED if is_bystander else self.verdict_on_bytes))
        return judgements

    def graph_of(self, tensor: str) -> str:
        for graph, binary in zip(self.graphs, self.binaries, strict=False):
            if tensor.startswith(f"{graph}:"):
                return binary.graph
        return super().graph_of(tensor)

    @property
    def failing_step(self) -> int | None:
        return self.divergences[0].step if self.divergences else None

    @property
    def has_mismatch(self) -> bool:
        return bool(self.divergences)

    @property
    def baselines(self) -> list[BinaryFacts]:
        return [self.baseline] if self.baseline else []

    def repeats(self, failure: Self) -> bool:
        return super().repeats(failure) and failure.hashes.keys() <= self.hashes.keys()

    @property
    def coverage(self) -> str:
        assert self.setup
        outputs = counted(len(self.hashes["outputs"]), "shipped output")
        if "layers" not in self.hashes:
            layers = "no layers"
        elif self.layers_total:
            layers = f"{self.layers_compared:,} of {counted(self.layers_total, 'layer')}"
        else:
            layers = f"{self.layers_compared:,} of {counted(len(self.hashes['layers']), 'exposed layer')}"
        return f"{layers}, {self.setup.inputs_text}, {outputs}"

    def describe(self, caption: Caption, baseline: str, covered: str, equal_runs: int = 0) -> None:
        """`equal_runs` is how often the candidate matched before it differed."""
        gap = [line] if (line := self.twin_gap_line) else []
        if self:
            self.details = gap
            self.summary = f"{caption.label} is bit-accurate with {baseline}: {covered}, {caption.place}"
            return
        lead = self.divergences[0]
        where = f"first at layer {lead.position}" if lead.pair == "layers" else "in the output"
        if lead.step is not None:
            where = f"at step {lead.step}, {where}"
        self.summary = f"{caption.label} differs from {baseline} {where}, {name_of(lead)}, {caption.place}"
        self.details = [*explain(lead), *overview(self.divergences)]
        if equal_runs:
            self.details.append(
                f"the candidate disagrees with itself: it matched in {counted(equal_runs, 'earlier run')}"
            )
        findings, advice = self._reading()
        files = [f"{side} tensor: {path}" for side, path in zip(("baseline", "candidate"), self.files, strict=False)]
        self.details += [*findings, *gap, *files, f"covered: {covered}", f"next: {advice}"]

    def _reading(self) -> tuple[list[str], str]:
        """What it means that the layers differ, the final outputs, or both; and what to try next."""
        outputs = sum(divergence.pair == "outputs" for divergence in self.divergences)
        if outputs == len(self.divergences):
            if "layers" not in self.hashes:
                return [], "compare with twins to find the layer"
            finding = "not reproduced when instrumented: the twins are equal in every layer that they expose"
            return [finding], "expose fewer layers with qnn.build(layers=PATTERN), which changes the program less"
        findings = [
            f"{counted(outputs, 'final output')} of the shipped binary differ{'s' * (outputs == 1)} too"
            if outputs
            else "the shipped binaries' final outputs are equal: a later layer masks the difference for these inputs"
        ]
        if self.order == "inferred":
            findings.insert(
                0, "without a manifest, the order is inferred from tensor ids, and ops and edges are not known"
            )
        return findings, "check that only P differs between the builds; if so, pick another P (qnnval sweep)"

    def figures(self) -> dict[str, object]:
        return {"layers_compared": self.layers_compared}

    def diff(self, old: Self, records: RecordPair) -> Change:
        return records.tensors(old, self)
