"""What a record shows of some very bytes: whether they passed, in which checks, and where."""

from collections.abc import Iterator
from dataclasses import dataclass

from ..config.sdk import short_version
from ..errors import Verdict, is_failure, worst
from ..wording import some
from .record import Entry, Record, verdict_of_run
from .result import BinaryFacts, Judgement
from .results import Latency, Result, Run


@dataclass(frozen=True)
class Mention:
    """One result's judgement of one binary."""

    entry: Entry
    result: Result
    judgement: Judgement

    @property
    def verdict(self) -> Verdict:
        """A check that passed in a test that did not, as by a later skip, shows nothing."""
        own = self.judgement.verdict
        return Verdict.NOT_JUDGED if own is Verdict.PASS and self.entry.verdict is not Verdict.PASS else own

    @property
    def is_on_hardware(self) -> bool:
        is_estimate = isinstance(self.result, Latency) and self.result.source == "estimated"
        return self.entry.device.emulated is False and not is_estimate

    def __str__(self) -> str:
        device, setup = self.entry.device, self.result.setup
        kind = "emulated" if device.emulated else "hardware" if self.is_on_hardware else "not run on it"
        hollow = (f"warning: {reason}" for reason in self.result.hollow)
        runtime = f", runtime {short_version(setup.runtime_build)}" if setup else ""
        return (
            f"{self.verdict.label.lower()}: {self.result.title} on {device.member or device.name} "
            f"({device.soc}, {kind}{runtime}), in {self.entry.test}"
            + "".join(f"\n  {notice}" for notice in dict.fromkeys([*self.result.notices, *hollow]))
        )


def objection_to_run(record: Record) -> str | None:
    """Why nothing in a record can be released."""
    if not record.complete:
        return "the run did not finish"
    if (verdict := worst([record.verdict, verdict_of_run(record)])) is Verdict.PASS:
        return None
    causes = [entry.test for entry in record.tests if is_failure(entry.verdict)]
    causes += [finding.summary for finding in record.findings if finding.asserted and is_failure(finding.verdict)]
    return f"the run did not pass ({verdict.label.lower()}{': ' * bool(causes)}{some(causes, 3)})"


class Evidence:
    """A record's results, by the hash of the binary that they judge."""

    def __init__(self, record: Record) -> None:
        self.mentions: dict[str, list[Mention]] = {}
        self.baselines: list[BinaryFacts] = []
        for entry in record.tests:
            for result in entry.results:
                self.baselines += result.baselines
                for judgement in result.judgements:
                    self.mentions.setdefault(judgement.binary.sha256, []).append(Mention(entry, result, judgement))

    def passes(self, sha256: str) -> list[Mention]:
        return [mention for mention in self.mentions.get(sha256, ()) if mention.verdict is Verdict.PASS]

    def binaries(self) -> Iterator[BinaryFacts]:
        yield from (mention.judgement.binary for mentions in self.mentions.values() for mention in mentions)
        yield from self.baselines

    def knows(self, sha256: str) -> bool:
        return any(sha256 in (binary.sha256, *binary.twins) for binary in self.binaries())

    def objection(self, sha256: str, require_hardware: bool = False) -> str | None:
        """Why these bytes have not passed, whatever the rest of the run did."""
        mentions, passes = self.mentions.get(sha256, []), self.passes(sha256)
        if failed := next((mention for mention in mentions if is_failure(mention.verdict)), None):
            return f"it did not pass {failed.result.title} in {failed.entry.test}"
        if not passes:
            return self._why_no_pass(sha256, mentions)
        if require_hardware and not (passes := [mention for mention in passes if mention.is_on_hardware]):
            return "hardware is required, and it passed only in emulation or by an estimate"
        if require_hardware and not (passes := [mention for mention in passes if not mention.result.hollow]):
            return "hardware is required, and every pass there is hollow"
        binaries = [mention.judgement.binary for mention in passes]
        if left := [graph for graph in binaries[0].graphs if all(graph != binary.graph for binary in binaries)]:
            return f"its graph {some(map(repr, left))} passed no check{' on hardware' * require_hardware}"
        return None

    def _why_no_pass(self, sha256: str, mentions: list[Mention]) -> str:
        if owner := next((binary for binary in self.binaries() if sha256 in binary.twins), None):
            return f"it is the twin of {owner.label}, which outputs its layers and is not to be shipped"
        if baseline := next((binary for binary in self.baselines if binary.sha256 == sha256), None):
            return f"it is the baseline of {baseline.model}, and passed no check of its own"
        if not mentions:
            return "the record has no binary with these bytes"
        if all(isinstance(mention.result, Run) for mention in mentions):
            return "it was only run, and a record cannot show a test's own assertions: use qnn.assert_metric"
        return "none of its checks was judged"
