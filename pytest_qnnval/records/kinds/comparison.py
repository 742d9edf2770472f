"""The result of a bit-accuracy check."""

from collections.abc import Mapping, Sequence
from typing import Literal, Self, TypeVar

from msgspec.structs import replace

from ...errors import Verdict
from ...wording import counted, some
from ..divergences import Divergence, Pair, explain, name_of, overview
from ..result import BinaryFacts, Caption, Change, Hashed, Judgement, RecordPair

T = TypeVar("T")


def _with_graph_name(graph: str, tensors: Mapping[str, T]) -> dict[str, T]:
    return {f"{graph}:{name}": value for name, value in tensors.items()}


def _add_tensors(whole: dict[Pair, dict[str, T]], graph: str, part: Mapping[Pair, Mapping[str, T]]) -> None:
    """Add one graph's tensors to the table of a whole binary, for each pair that the table has."""
    for pair, tensors in whole.items():
        tensors.update(_with_graph_name(graph, part.get(pair, {})))


class Comparison(Hashed, kw_only=True, tag="bit_accuracy"):
    """A candidate against its baseline, byte for byte. `qnn.assert_bit_accurate` and `qnn.compare` return it.

    Like every result, it is true only if it passed, and has the `verdict`, `summary` and other attributes of `Result`.
    Its `binary` is the candidate.

    Attributes:
        baseline: The binary that the candidate was compared with, or None if there was none.
        layers_compared: How many layers of the twins were compared. It is 0 if only final outputs were.
        layers_total: How many layers the graph has, or None if that is not known.
        order: "recorded" if a manifest gives the order of the layers, and "inferred" if their tensor ids do.
        divergences: The tensors that differ, by a loop's step and then in graph order.
        ignores_inputs: Whether different inputs all gave the same outputs, so that a pass shows little.
        files: For a failure, where the baseline's and the candidate's values of the first divergence were saved.
        graphs: The graphs that it covers, if there are several. Each name in `hashes`, `golden` and `twin_gaps` then
            begins with the graph's name and a colon.
        binaries: One binary for each of `graphs`, which a container may keep in different contexts.

    Example:
        ::

            def test_where_p13_differs(qnn):
                result = qnn.compare(qnn.build(model, p=13))
                for divergence in result.divergences:
                    print(divergence.pair, divergence.position, divergence.layer, divergence.op)
                assert result, result.summary
    """

    baseline: BinaryFacts | None = None
    layers_compared: int = 0
    layers_total: int | None = None
    order: Literal["recorded", "inferred"] = "inferred"
    divergences: list[Divergence] = []
    ignores_inputs: bool = False
    files: list[str] = []
    graphs: list[str] = []
    binaries: list[BinaryFacts] = []

    @classmethod
    def of_graphs(
        cls, parts: Mapping[str, Self], caption: Caption, baseline: str, unreached: Sequence[str] = ()
    ) -> Self:
        """One result for all the graphs of a binary. It leads with the first that failed, and lists every one.

        Args:
            parts: Each graph's own result, by the graph's name.
            caption: The words for the candidate and the device.
            baseline: The baseline's label.
            unreached: The graphs that a loop never ran.
        """
        failed = [graph for graph, part in parts.items() if not part]
        lead = min(failed, key=lambda graph: parts[graph].failing_step or 0, default=next(iter(parts)))
        whole = cls._merged(parts, lead)
        which = f"all {len(parts)} graphs"
        if unreached:
            which = f"{len(parts)} of {len(parts) + len(unreached)} graphs"
            whole.warnings.append(f"The loop never runs the graph {some(map(repr, unreached))}, which was not checked.")
        whole.details = [
            f"graph {graph!r}: {part.verdict.label.lower()}, {part.coverage}" for graph, part in parts.items()
        ]
        if whole:
            whole.summary = (
                f"{caption.label} is bit-accurate with {baseline}: {which}, {whole.coverage}, {caption.place}"
            )
            whole.details += whole._twin_gap_lines()
        else:
            whole.summary = f"graph {lead!r}: {parts[lead].summary}"
            whole.details += parts[lead].details
        return whole

    @classmethod
    def _merged(cls, parts: Mapping[str, Self], lead: str) -> Self:
        """The result of the graph `lead`, with the findings of all graphs in place of its own."""
        first, results = parts[lead], parts.values()
        assert first.binary
        assert first.baseline
        assert first.setup
        totals = [part.layers_total or 0 for part in results]
        setups = [part.setup for part in results if part.setup]
        plain_pairs = list(first.hashes) if any(setup.plain_digest for setup in setups) else []
        whole = replace(
            first,
            graphs=list(parts),
            binaries=[part.binary for part in results if part.binary],
            binary=replace(first.binary, graph=", ".join(parts), estimate=None),
            baseline=replace(first.baseline, graph=", ".join(parts), estimate=None),
            setup=first.setup.with_inputs_of(setups),
            layers_compared=sum(part.layers_compared for part in results),
            layers_total=sum(totals) if all(totals) else None,
            ignores_inputs=any(part.ignores_inputs for part in results),
            # The rest is filled in graph by graph.
            warnings=[],
            hollow=[],
            files=[],
            divergences=[],
            twin_gaps={},
            hashes={pair: {} for pair in first.hashes},
            golden={pair: {} for pair in first.golden},
            plain_hashes={pair: {} for pair in plain_pairs},
            plain_golden={pair: {} for pair in plain_pairs},
        )
        for graph, part in parts.items():
            whole._add_graph(graph, part)
        others = [graph for graph in parts if graph != lead]
        for graph in (lead, *others):
            whole.divergences += [replace(divergence, graph=graph) for divergence in parts[graph].divergences]
        return whole

    def _add_graph(self, graph: str, part: Self) -> None:
        self.warnings += [f"In the graph {graph!r}: {line}" for line in part.warnings]
        self.hollow += [f"In the graph {graph!r}: {line}" for line in part.hollow]
        self.files += part.files
        self.twin_gaps.update(_with_graph_name(graph, part.twin_gaps))
        _add_tensors(self.hashes, graph, part.hashes)
        _add_tensors(self.golden, graph, part.golden)
        _add_tensors(self.plain_hashes, graph, part.on_plain_inputs.hashes)
        _add_tensors(self.plain_golden, graph, part.on_plain_inputs.golden)

    @property
    def judgements(self) -> list[Judgement]:
        """Its verdict on the candidate, or on each of its graphs. A graph is not judged if only others differ."""
        if not self.binaries:
            return super().judgements
        differing = {divergence.graph for divergence in self.divergences}
        judgements = []
        for graph, binary in zip(self.graphs, self.binaries, strict=True):
            is_bystander = bool(differing) and graph not in differing
            judgements.append(Judgement(binary, Verdict.NOT_JUDGED if is_bystander else self.verdict_on_bytes))
        return judgements

    def graph_of(self, tensor: str) -> str:
        """The name of the graph that a key of `hashes` belongs to."""
        for graph, binary in zip(self.graphs, self.binaries, strict=False):
            if tensor.startswith(f"{graph}:"):
                return binary.graph
        return super().graph_of(tensor)

    @property
    def failing_step(self) -> int | None:
        """The first step of a loop in which a tensor differs, or None."""
        return self.divergences[0].step if self.divergences else None

    @property
    def has_mismatch(self) -> bool:
        """Whether any tensor differs."""
        return bool(self.divergences)

    @property
    def baselines(self) -> list[BinaryFacts]:
        """`baseline` in a list, if there is one."""
        return [self.baseline] if self.baseline else []

    def repeats(self, failure: Self) -> bool:
        """Whether it has the inputs of an earlier `failure`, and compares layers if that did."""
        return super().repeats(failure) and failure.hashes.keys() <= self.hashes.keys()

    @property
    def coverage(self) -> str:
        """What was compared, in words such as "15 of 15 layers, 4 inputs, 1 shipped output"."""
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
        """Write `summary` and `details`. The check calls this.

        Args:
            caption: The words for the candidate and the device.
            baseline: The baseline's label.
            covered: Words for what was compared.
            equal_runs: How often the candidate matched before it differed.
        """
        gap = self._twin_gap_lines()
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
        findings, advice = self._findings_and_advice()
        files = [f"{side} tensor: {path}" for side, path in zip(("baseline", "candidate"), self.files, strict=False)]
        self.details += [*findings, *gap, *files, f"covered: {covered}", f"next: {advice}"]

    def _findings_and_advice(self) -> tuple[list[str], str]:
        """What it means that the layers differ, the final outputs, or both; and what to try next."""
        outputs = sum(divergence.pair == "outputs" for divergence in self.divergences)
        if outputs == len(self.divergences):
            if "layers" not in self.hashes:
                return [], "compare with twins to find the layer"
            finding = "not reproduced when instrumented: the twins are equal in every layer that they expose"
            return [finding], "expose fewer layers with qnn.build(layers=PATTERN), which changes the program less"
        findings = []
        if self.order == "inferred":
            findings.append(
                "without a manifest, the order is inferred from tensor ids, and ops and edges are not known"
            )
        if outputs:
            verb = "differs" if outputs == 1 else "differ"
            findings.append(f"{counted(outputs, 'final output')} of the shipped binary {verb} too")
        else:
            findings.append(
                "the shipped binaries' final outputs are equal: a later layer masks the difference for these inputs"
            )
        return findings, "check that only P differs between the builds; if so, pick another P (qnnval sweep)"

    def figures(self) -> dict[str, object]:
        """The number of layers that were compared, for JUnit."""
        return {"layers_compared": self.layers_compared}

    def diff(self, old: Self, records: RecordPair) -> Change:
        """The candidate's tensors that have changed since `old`."""
        return records.tensors(old, self)
