"""What the other runs in a results folder show of one run's binaries. A run need not be the whole story."""

import mmap
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import msgspec

from ..config.runs import is_run_name
from ..errors import UsageError, Verdict, is_failure
from ..host.files import file_error
from .evidence import Evidence, Mention
from .lookup import Stored, start_of
from .record import FILE_NAME, Record, read_record, read_record_as
from .results import Problem, Upgrade

EXPORTED_NAME = "other-runs.json"
"""The file in which an export keeps these findings, since it leaves the results folder behind."""
SUMS_NAME = "SHA256SUMS"
_FORMAT = 1


class Failure(msgspec.Struct, frozen=True, kw_only=True):
    """Something that did not pass in another run, and that involved a binary."""

    sha256: str
    run: str
    test: str
    title: str
    stands: bool
    """Whether it keeps the binary from being released. If not, it is a warning."""
    remark: str = ""
    """Why it does not stand, or what would lift it."""


class OtherRuns(msgspec.Struct, kw_only=True):
    """The failures of a run's binaries elsewhere in its results folder, and the later runs that did not pass."""

    qnnval_other_runs: int = _FORMAT
    is_known: bool = True
    """False for a record that lies apart from its results folder."""
    failures: list[Failure] = []
    notes: list[str] = []


class _Head(msgspec.Struct):
    """The part of a record that says when its run began and how it ended."""

    started: str
    started_ns: int | None = None
    complete: bool = False
    verdict: Verdict = Verdict.NOT_JUDGED


def other_runs_of(stored: Stored) -> OtherRuns:
    """What the other runs in a record's results folder hold against its binaries. An export has that in a file."""
    folder = stored.path.parent
    if _is_export(folder):
        return _read_exported(folder / EXPORTED_NAME)
    siblings = _siblings(folder)
    if not siblings and not is_run_name(folder.name):
        return OtherRuns(is_known=False)
    own = Evidence(stored.record)
    found = OtherRuns()
    runs = {folder.name: own}
    for file in siblings:
        name = file.parent.name
        try:
            found.notes += _notes_of_later_run(name, read_record_as(file, _Head), stored.record)
            if _names_any(file, own.mentions):
                runs[name] = Evidence(read_record(file))
        except UsageError as error:
            found.notes.append(f"the run {name} cannot be read, so what it found is not known: {error}")
    for name, evidence in runs.items():
        if evidence is not own:
            later = [each for each in runs.values() if start_of(each.record) > start_of(evidence.record)]
            found.failures += _failures_in(name, evidence, own.mentions, later)
    found.failures = list(dict.fromkeys(found.failures))
    return found


def _is_export(folder: Path) -> bool:
    return (folder / SUMS_NAME).exists() or (folder / EXPORTED_NAME).exists()


def _siblings(folder: Path) -> list[Path]:
    """The other records of a results folder. A folder is one if some run in it still has the name that it was given."""
    files = [file for file in sorted(folder.parent.glob(f"*/{FILE_NAME}")) if not _is_export(file.parent)]
    if not any(is_run_name(file.parent.name) for file in files):
        return []
    return [file for file in files if file.parent != folder]


def _read_exported(file: Path) -> OtherRuns:
    if not file.exists():
        return OtherRuns(is_known=False)
    try:
        found = msgspec.json.decode(file.read_bytes(), type=OtherRuns)
    except OSError as error:
        raise file_error(f"Cannot read {file}", error) from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise UsageError(f"{file} is truncated or damaged: {error}.") from None
    if found.qnnval_other_runs > _FORMAT:
        raise UsageError(f"{file} is of a newer format than this release reads. Upgrade pytest-qnnval.")
    return found


def _names_any(file: Path, hashes: Collection[str]) -> bool:
    """Whether a record's bytes hold any of the hashes. This spares decoding the many that are about other binaries."""
    with file.open("rb") as opened, mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return any(data.find(sha256.encode()) >= 0 for sha256 in hashes)


def _notes_of_later_run(name: str, run: _Head, own: Record) -> list[str]:
    if start_of(run) < start_of(own):
        return []
    if not run.complete:
        return [f"a later run, {name}, was refused or did not finish"]
    if is_failure(run.verdict):
        return [f"a later run, {name}, did not pass ({run.verdict.label.lower()})"]
    return []


def _failures_in(run: str, evidence: Evidence, hashes: Collection[str], later: Sequence[Evidence]) -> Iterator[Failure]:
    """What one run holds against the binaries with these hashes, weighed against the `later` runs."""
    for sha256 in hashes:
        mentions = evidence.mentions.get(sha256, [])
        afterwards: list[Mention] = []
        for later_run in later:
            afterwards += later_run.mentions.get(sha256, [])
        for mention in mentions:
            test = mention.entry.test
            if mention.verdict is Verdict.FAIL:
                stands, remark = _weigh(mention, afterwards)
                yield Failure(
                    sha256=sha256, run=run, test=test, title=mention.result.title, stands=stands, remark=remark
                )
            elif _is_unexplained(mention) and not any(_is_same_test_passing(mention, each) for each in afterwards):
                remark = "the record does not show that this binary was the cause"
                yield Failure(sha256=sha256, run=run, test=test, title="a test", stands=False, remark=remark)


def _is_unexplained(mention: Mention) -> bool:
    """Whether its test did not pass, for a reason that no result holds against any binary."""
    entry = mention.entry
    if entry.verdict is Verdict.ERROR or not (is_failure(entry.verdict) or entry.ending == "xfailed"):
        return False
    for result in entry.results:
        if result.is_refusal or any(judgement.verdict is Verdict.FAIL for judgement in result.judgements):
            return False
    return True


def _weigh(failure: Mention, afterwards: Sequence[Mention]) -> tuple[bool, str]:
    """Whether a failure still stands, and a remark on that."""
    result = failure.result
    if isinstance(result, Upgrade):
        return False, "that is a change between SDKs, and no fault of the binary"
    if isinstance(result, Problem) and result.fault in ("crash", "mismatch"):
        return True, "no later pass undoes that"
    again = [mention for mention in afterwards if _is_same_check_passing(failure, mention)]
    if result.has_mismatch:
        if any(_conditions(mention) != _conditions(failure) for mention in again):
            return False, "it has passed since, with another baseline or runtime"
        return True, "no later pass with the same baseline and runtime undoes that"
    if not again:
        return True, "it has not passed that since, with the same test, inputs, reference and kinds of limit"
    if isinstance(result, Problem) or any(mention.result.limits == result.limits for mention in again):
        return False, "it has passed that since"
    return False, "it has passed that since, but only with other limits"


def _is_same_test_passing(failure: Mention, later: Mention) -> bool:
    return later.entry.key == failure.entry.key and later.entry.verdict is Verdict.PASS


def _is_same_check_passing(failure: Mention, later: Mention) -> bool:
    """Whether a later result passes the very check that failed, and shows no less than that did."""
    if not _is_same_test_passing(failure, later) or later.binary.graph != failure.binary.graph:
        return False
    if failure.is_on_hardware and not later.is_on_hardware:
        return False
    was_hollow: set[str] = set()
    for result in failure.entry.results:
        was_hollow.update(result.hollow)
    if not was_hollow.issuperset(later.result.hollow):
        return False
    if isinstance(failure.result, Problem):
        return failure.result.fault == "assertion" or later.verdict is Verdict.PASS
    if later.judgement.verdict is not Verdict.PASS or later.result.title != failure.result.title:
        return False
    is_as_strong = later.result.ran_binary or not failure.result.ran_binary
    return is_as_strong and later.result.repeats(failure.result)


def _conditions(mention: Mention) -> tuple[list[str], str | None]:
    """The baselines and the runtime, either of which may be to blame for a mismatch."""
    baselines = [baseline.sha256 for baseline in mention.result.baselines]
    setup = mention.result.setup
    runtime = setup.runtime_build if setup else None
    return baselines, runtime
