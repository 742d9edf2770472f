"""A record's results, sorted by the bytes that they are about."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..config.sdk import short_version
from ..errors import Verdict
from .record import Entry, Record
from .result import BinaryFacts, Judgement
from .results import Footprint, Problem, Result, Upgrade


@dataclass(frozen=True)
class Mention:
    """One result's judgement of one binary."""

    entry: Entry
    result: Result
    judgement: Judgement

    @property
    def binary(self) -> BinaryFacts:
        return self.judgement.binary

    @property
    def verdict(self) -> Verdict:
        """What this shows of the binary's bytes."""
        if self.judgement.verdict is Verdict.PASS and self.why_no_pass:
            return Verdict.NOT_JUDGED
        return self.judgement.verdict

    @property
    def was_asked_for(self) -> bool:
        """Whether the user asked for this check, which is not so for the one that --qnn-upgrade-from adds to a test."""
        return self.entry.is_command or not isinstance(self.result, Upgrade)

    @property
    def why_no_pass(self) -> str | None:
        """Why a check that passed does not vouch for the binary, if it does not."""
        if not self.result.ran_binary:
            return "that check does not run it"
        if not self.was_asked_for:
            return "no test asked for that check, which shows only that two SDKs agree"
        if self.entry.verdict is not Verdict.PASS:
            return "that test did not pass"
        return None

    @property
    def is_on_hardware(self) -> bool:
        """Whether the binary itself ran, on a device that is known not to be emulated."""
        return self.entry.device.emulated is False and self.result.ran_binary

    @property
    def caveats(self) -> list[str]:
        """What has to be said wherever this is shown as a pass."""
        caveats = [f"warning: hollow pass: {reason}" for reason in self.result.hollow]
        for notice in self.result.notices:
            if notice.removeprefix("warning: ") not in self.result.hollow:
                caveats.append(notice)
        return caveats

    def __str__(self) -> str:
        device, setup = self.entry.device, self.result.setup
        if device.emulated:
            kind = "emulated"
        elif self.is_on_hardware or isinstance(self.result, Problem):
            kind = "hardware"
        else:
            kind = "not run on it"
        runtime = f", runtime {short_version(setup.runtime_build)}" if setup else ""
        outcome = self.verdict.label.lower()
        if isinstance(self.result, Footprint) and self.judgement.verdict is Verdict.PASS:
            outcome = "met without running it"
        headline = (
            f"{outcome}: {self.result.title} on {device.member or device.name} "
            f"({device.soc}, {kind}{runtime}), in {self.entry.test}"
        )
        return "\n  ".join([headline, *self.caveats])


class Evidence:
    """A record's results, by the hash of the binary that they judge."""

    def __init__(self, record: Record) -> None:
        self.record = record
        self.mentions: dict[str, list[Mention]] = {}
        self.baselines: list[BinaryFacts] = []
        for entry in record.tests:
            for result in entry.results:
                self.baselines += result.baselines
                for judgement in result.judgements:
                    self.mentions.setdefault(judgement.binary.sha256, []).append(Mention(entry, result, judgement))
        self.twins: dict[str, BinaryFacts] = {}
        """The binary that each twin belongs to, by the twin's hash."""
        self.file_hashes: set[str] = set()
        """The hashes of the whole files that the binaries lay in, and of the files that went with those."""
        for binary in self.binaries():
            self.twins.update(dict.fromkeys(binary.twins, binary))
            self.file_hashes.update(binary.file_hashes.values())
        self._known = {binary.sha256 for binary in self.binaries()} | self.twins.keys()

    def passes(self, sha256: str) -> list[Mention]:
        """The checks that vouch for the binary with this hash."""
        return [mention for mention in self.mentions.get(sha256, ()) if mention.verdict is Verdict.PASS]

    def chosen(self) -> list[BinaryFacts]:
        """Each binary that was judged, less the points that a sweep only tried.

        A context that several models share is listed once for each of them.
        """
        binaries: dict[tuple[str, tuple[str, ...]], BinaryFacts] = {}
        for sha256, mentions in self.mentions.items():
            if any(mention.judgement.is_chosen for mention in mentions):
                for mention in mentions:
                    binaries.setdefault((sha256, mention.binary.own_graphs), mention.binary)
        return list(binaries.values())

    def binaries(self) -> Iterator[BinaryFacts]:
        """Every binary that was judged or served as a baseline, once for each time."""
        for mentions in self.mentions.values():
            yield from (mention.binary for mention in mentions)
        yield from self.baselines

    def knows(self, sha256: str) -> bool:
        """Whether the record names this hash, as that of a binary, a baseline or a twin."""
        return sha256 in self._known


def unchecked_graphs(passes: Sequence[Mention], graphs: Sequence[str]) -> list[str]:
    """Those of a context's `graphs` that none of its passes is about."""
    checked = {mention.binary.graph for mention in passes}
    return [graph for graph in graphs if graph not in checked]
