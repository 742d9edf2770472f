"""The result of a bit-accuracy check."""

from typing import Literal, Self

from ...wording import counted
from ..divergences import Divergence, explain, name_of, overview
from ..result import BinaryFacts, Caption, Change, Hashed, RecordPair


class Comparison(Hashed, kw_only=True, tag="bit_accuracy"):
    """A candidate against its baseline, byte for byte. `divergences` are the tensors that differ, in graph order."""

    baseline: BinaryFacts | None = None
    layers_compared: int = 0
    layers_total: int | None = None
    order: Literal["recorded", "inferred"] = "inferred"
    divergences: list[Divergence] = []
    ignores_inputs: bool = False
    files: list[str] = []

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
        return f"{layers}, {counted(self.setup.input_count, 'input')}, {outputs}"

    def describe(self, caption: Caption, baseline: str, covered: str, equal_runs: int = 0) -> None:
        """`equal_runs` is how often the candidate matched before it differed."""
        gap = [line] if (line := self.twin_gap_line) else []
        if self:
            self.details = gap
            self.summary = f"{caption.label} is bit-accurate with {baseline}: {covered}, {caption.place}"
            return
        lead = self.divergences[0]
        where = f"first at layer {lead.position}" if lead.pair == "layers" else "in the output"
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
        advice = (
            "check that only P differs between the builds; if so, pick another P (qnnval sweep) and report this layer"
        )
        return findings, advice

    def figures(self) -> dict[str, object]:
        return {"layers_compared": self.layers_compared}

    def diff(self, old: Self, records: RecordPair) -> Change:
        return records.tensors(old, self)
