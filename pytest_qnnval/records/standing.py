"""What a record shows of a given file. `export`, `verify` and the report all go by `standing_of`."""

import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ..artifacts.container_layout import GraphChoice
from ..artifacts.packages import Package, Piece
from ..config.sdk import short_version
from ..config.socs import describe_soc_model
from ..errors import Verdict, is_failure, worst
from ..wording import counted, some
from .evidence import Evidence, Mention, unchecked_graphs
from .other_runs import Failure, OtherRuns
from .record import Record
from .results import BinaryFacts, Run, Upgrade


@dataclass
class ContextStanding:
    """What a record shows of one context binary."""

    lead: str
    """How a line about it begins, if the file holds more than that."""
    sha256: str
    passes: list[Mention]
    """The passed checks of the graphs that the file runs."""
    graphs: tuple[str, ...] = ()
    """The graphs that the file runs, if the context holds several."""


@dataclass
class Standing:
    """What a record shows of one file or package. It has passed if there is no objection."""

    objections: list[str] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)
    """What each binary in it is, and its checks with their caveats."""
    notes: list[str] = field(default_factory=list)
    """Warnings about the file itself, and what is not known of it."""
    contexts: list[ContextStanding] = field(default_factory=list)

    @property
    def passes(self) -> list[Mention]:
        """The passed checks of all its contexts."""
        passes = []
        for context in self.contexts:
            passes += context.passes
        return passes

    @property
    def caveats(self) -> list[str]:
        """The warnings that have to be shown wherever it is said to have passed, each once."""
        caveats = []
        for mention in self.passes:
            caveats += mention.caveats
        return list(dict.fromkeys(caveats + self.notes))


def objection_to_run(record: Record) -> str | None:
    """Why nothing in a record can be released, or None if its run passed."""
    failed_findings = [each.summary for each in record.findings if each.asserted and is_failure(each.verdict)]
    if not record.complete:
        was_refused = failed_findings and not record.tests
        return failed_findings[0] if was_refused else "the run did not finish"
    failed_tests = [entry for entry in record.tests if is_failure(entry.verdict)]
    causes = [entry.test for entry in failed_tests] + failed_findings
    has_passed_any = any(entry.verdict is Verdict.PASS for entry in record.tests)
    if has_passed_any and not causes and not is_failure(record.verdict):
        return None
    verdict = worst([record.verdict, Verdict.NOT_JUDGED, *(entry.verdict for entry in failed_tests)])
    detail = f": {some(causes, 3)}" if causes else ""
    return f"the run did not pass ({verdict.label.lower()}{detail})"


def caveats_of_run(record: Record, others: OtherRuns) -> list[str]:
    """Why a run that passed may not be the whole story."""
    warnings = [finding.summary for finding in record.findings if finding.verdict is Verdict.NOT_JUDGED]
    if record.deselected:
        warnings.append(f"the run deselected {counted(len(record.deselected), 'test')}: {some(record.deselected)}")
    if record.narrowed_by:
        warnings.append(f"the run was narrowed by its arguments: {' '.join(record.narrowed_by)}")
    unjudged = [f"{each.test} on {each.device.name}" for each in record.tests if each.verdict is Verdict.NOT_JUDGED]
    if unjudged:
        warnings.append(f"{counted(len(unjudged), 'test')} skipped, xfailed or not judged: {some(unjudged)}")
    caveats = [f"warning: {warning}" for warning in (*warnings, *others.notes)]
    if record.deselected is None:
        caveats.append("unknown: whether tests were deselected or anything else failed; this record does not say")
    if not others.is_known:
        caveats.append("unknown: whether these bytes failed in other runs; this record lies apart from them")
    return caveats


def standing_of(evidence: Evidence, others: OtherRuns, package: Package) -> Standing:
    """What a record shows of a package. Every context of every model file has to have passed, and failed nothing."""
    standing = Standing()
    for piece in package.pieces:
        lead = f"{piece.name}: " if piece.name else ""
        if piece.problem:
            cause = f"the record has no binary with these bytes, and none can be found in them: {piece.problem}"
            standing.objections.append(lead + cause)
            continue
        contexts = [_context_of(evidence, piece, name, lead) for name in piece.contexts]
        for context in contexts:
            _add_context(standing, evidence, others, piece, context)
        if piece.is_container:
            _add_container(standing, evidence, piece, lead, contexts)
    unseen = [name for name, digest in package.other_files.items() if digest not in evidence.file_hashes]
    if unseen:
        standing.notes.append(f"warning: no check has seen {counted(len(unseen), 'other file')}: {some(unseen, 20)}")
    return standing


def standing_of_context(evidence: Evidence, others: OtherRuns, sha256: str, graphs: tuple[str, ...] = ()) -> Standing:
    """What a record shows of a bare context binary with this hash, or of just these graphs in it."""
    piece = Piece("", {None: sha256}, choices={None: GraphChoice(graphs)})
    return standing_of(evidence, others, Package([piece]))


def _context_of(evidence: Evidence, piece: Piece, name: str | None, lead: str) -> ContextStanding:
    """One of a file's contexts. The passes of graphs that belong to other models show nothing of this file."""
    sha256 = piece.contexts[name]
    passes = evidence.passes(sha256)
    held = passes[0].binary.graphs if passes else ()
    graphs = piece.choices.get(name, GraphChoice()).among(held)
    if graphs:
        passes = [mention for mention in passes if mention.binary.graph in graphs]
    if name is not None:
        lead += f"context {name!r}: "
    return ContextStanding(lead, sha256, passes, graphs)


def _add_context(
    standing: Standing, evidence: Evidence, others: OtherRuns, piece: Piece, context: ContextStanding
) -> None:
    """Add one context's objection, warnings and lines to its file's standing."""
    sha256, lead = context.sha256, context.lead
    elsewhere = [failure for failure in others.failures if failure.sha256 == sha256]
    standing.contexts.append(context)
    objection = _objection_to_context(evidence, elsewhere, context)
    if objection is None and (piece.is_twin or sha256 in evidence.twins):
        # A test may run a twin as a binary of its own, to work out a metric from its layers.
        objection = "it is a twin, which outputs a build's layers and is not to be shipped"
    if objection:
        standing.objections.append(lead + objection)
    standing.notes += [f"warning: {lead}{_words_of(failure)}" for failure in elsewhere if not failure.stands]
    standing.notes += _warnings_of_sharing(evidence, context)
    mentions = evidence.mentions.get(sha256, [])
    of_own_graphs = [mention for mention in mentions if mention.binary.graph in context.graphs]
    mentions = of_own_graphs or mentions
    if mentions:
        checks = dict.fromkeys(str(mention) for mention in mentions if not isinstance(mention.result, Run))
        standing.lines += [lead + _description(mentions[0].binary), f"sha256 {sha256}", *checks]
        standing.notes += _warnings_of_runs(mentions, context.passes)
    else:
        standing.lines.append(f"{lead}sha256 {sha256}")
        if not evidence.knows(sha256):
            standing.lines += _clues(evidence, piece)


def _objection_to_context(evidence: Evidence, elsewhere: Sequence[Failure], context: ContextStanding) -> str | None:
    sha256 = context.sha256
    for mention in evidence.mentions.get(sha256, []):
        if is_failure(mention.verdict):
            return f"it did not pass {mention.result.title} in {mention.entry.test}"
    for failure in elsewhere:
        if failure.stands:
            return f"{_words_of(failure)}. If that run was a mistake, move its folder out of the results folder"
    if not evidence.passes(sha256):
        return _why_no_pass(evidence, sha256)
    left = unchecked_graphs(context.passes, context.graphs)
    if left:
        return f"its graph {some(map(repr, left))} passed no check"
    return None


def _warnings_of_sharing(evidence: Evidence, context: ContextStanding) -> list[str]:
    """A warning about other models' unchecked graphs, which ship too because a shared context ships whole."""
    passes = evidence.passes(context.sha256)
    held = passes[0].binary.graphs if passes else ()
    left = unchecked_graphs(passes, [graph for graph in held if graph not in context.graphs])
    if not left:
        return []
    return [
        f"warning: {context.lead}it also holds another model's graph {some(map(repr, left))}, which passed no check"
    ]


def _words_of(failure: Failure) -> str:
    return f"in the run {failure.run} it did not pass {failure.title} in {failure.test}; {failure.remark}"


def _why_no_pass(evidence: Evidence, sha256: str) -> str:
    mentions = evidence.mentions.get(sha256, [])
    if sha256 in evidence.twins:
        return f"it is the twin of {evidence.twins[sha256].label}, which outputs its layers and is not to be shipped"
    for baseline in evidence.baselines:
        if baseline.sha256 == sha256:
            return f"it is the baseline of {baseline.model}, and passed no check of its own"
    if not mentions:
        return "the record has no binary with these bytes"
    asked_for = [mention for mention in mentions if not isinstance(mention.result, Upgrade)]
    if asked_for and all(isinstance(mention.result, Run) for mention in asked_for):
        return "it was only run, and a record cannot show a test's own assertions: use qnn.assert_metric"
    for mention in mentions:
        if mention.judgement.verdict is Verdict.PASS:
            return f"no check vouches for it: it passed {mention.result.title}, but {mention.why_no_pass}"
    return "none of its checks was judged"


def _warnings_of_runs(mentions: Sequence[Mention], passes: Sequence[Mention]) -> list[str]:
    """The caveats of plain runs that no pass has already. A metric rests on runs, so their warnings are its own."""
    said = set()
    for mention in passes:
        said.update(mention.caveats)
    caveats = []
    for mention in mentions:
        if isinstance(mention.result, Run):
            caveats += mention.caveats
    return [caveat for caveat in dict.fromkeys(caveats) if caveat not in said]


def _description(binary: BinaryFacts) -> str:
    words = binary.label
    if binary.dims:
        words += f" ({binary.dims_text})"
    if binary.soc_model:
        words += f" for {describe_soc_model(binary.soc_model)}"
    if binary.sdk_build:
        words += f", built with SDK {short_version(binary.sdk_build)}"
    if binary.op_packages:
        words += f", needs the op package {some(binary.op_packages)}"
    return words


def _clues(evidence: Evidence, piece: Piece) -> Iterator[str]:
    """Lines that help to tell what a file is whose bytes the record does not know."""
    manifest = piece.manifest
    if manifest and manifest.sha256 not in piece.hashes.values():
        yield "it does not match its manifest, so it was changed or replaced after the build"
    elif manifest:
        built = f"{describe_soc_model(manifest.options.soc_model)}, SDK {short_version(manifest.sdk_build)}"
        yield f"by its manifest it is {manifest.model} P={manifest.options.p} for {built}"
    passed = []
    for sha256 in evidence.mentions:
        passed += [mention.binary.label for mention in evidence.passes(sha256)]
    yield f"what passed: {some(dict.fromkeys(passed), 10) or 'nothing'}"


def _was_checked_in(piece: Piece, binary: BinaryFacts) -> bool:
    """Whether a binary lay in this very container. That may have been renamed, but not the files that it names."""
    (_, whole), *parts = piece.hashes.items()
    for name, digest in binary.file_hashes.items():
        if digest == whole:
            folder = posixpath.dirname(name)
            if all(binary.file_hashes.get(posixpath.join(folder, part)) == sha256 for part, sha256 in parts):
                return True
    return False


def _add_container(
    standing: Standing, evidence: Evidence, piece: Piece, lead: str, contexts: Sequence[ContextStanding]
) -> None:
    """Add to a standing whether this very container was checked.

    A container decides what its contexts are fed, and may compute more, so it counts whole.
    """
    if piece.other_ops:
        standing.notes.append(
            f"warning: {lead}it has {counted(piece.other_ops, 'op')} outside QNN, which no check runs"
        )
    binaries = []
    for context in contexts:
        binaries += [mention.binary for mention in context.passes]
    if piece.missing:
        standing.objections.append(f"{lead}it keeps weights in {some(piece.missing)}, which is not beside it")
        return
    if not binaries or any(_was_checked_in(piece, binary) for binary in binaries):
        return
    if not evidence.file_hashes:
        standing.notes.append(f"unknown: {lead}whether this is the container that was checked; the record does not say")
        return
    containers = [binary for binary in binaries if binary.file_identity != binary.sha256]
    file_name = next(iter(piece.hashes))
    has_namesake = any(file_name in binary.file_hashes for binary in containers)
    if has_namesake or len(containers) == len(binaries):
        checked = some(dict.fromkeys(next(iter(binary.file_hashes)) for binary in containers))
        standing.objections.append(
            f"{lead}its contexts passed in another container ({checked}): this one has changed, or was never checked"
        )
    else:
        standing.notes.append(f"warning: {lead}its contexts were checked bare, and this container around them was not")
