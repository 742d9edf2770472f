"""The promises. Each is a function that yields a line for every breach of it in one played story."""

import re
from pathlib import PurePosixPath

from . import project
from .oracle.walk import GREEN
from .playing import UNCHECKED
from .story import CommandRun, PytestRun, RefusedRun
from .trial import Trial

PROMISES = []
COMMAND_STATUS = {"pass": 0, "fail": 1, "error": 2, "infrastructure": 3, "inconclusive": 4, "not_judged": 4}
OTHER_TEST = PurePosixPath(project.OTHER_TESTS).stem
BLAME = r"\bit (did not pass|failed|crashed)"


def promise(function):
    PROMISES.append(function)
    return function


def breaches(story, seen):
    """The lines of each promise that is broken, by its name."""
    trial = Trial(story, seen)
    found = {each.__name__: list(each(trial)) for each in PROMISES}
    return {name: lines for name, lines in found.items() if lines}


# One account


@promise
def each_selected_test_has_one_entry(trial):
    for played in trial.runs_of(PytestRun, CommandRun):
        counts = [len(played.entries_of(outcome)) for outcome in played.expected.outcomes]
        if set(counts) != {1} or len(played.entries) != len(counts):
            yield f"{played.label} has the entries {[entry['test'] for entry in played.entries]}"


@promise
def each_entry_has_the_true_verdict(trial):
    for played in trial.runs:
        for outcome, verdict in played.verdicts():
            has_own_promise = outcome.has_ambiguous_metric or outcome.has_unwaivable_change
            if verdict not in outcome.verdicts and not has_own_promise:
                yield f"{played.label}: {outcome.name} on {outcome.device} is {verdict}, not {outcome.verdicts}"


@promise
def a_run_passes_just_if_it_should(trial):
    for played in trial.runs_of(PytestRun, CommandRun):
        if played.expected.passes not in (None, played.verdict == "pass"):
            yield f"{played.label} has the verdict {played.verdict}"


@promise
def pytest_exits_as_its_record_says(trial):
    for played in trial.runs_of(PytestRun):
        status, expected = played.seen.said.status, played.expected
        if expected.has_other_failure is False and (status == 0) != (played.verdict in GREEN):
            yield f"{played.label} exits with {status}, and its record says {played.verdict}"
        if status == 0 and (expected.has_other_failure or expected.is_green is False):
            yield f"{played.label} exits with 0"
        if status != 0 and expected.is_green and expected.has_other_failure is False:
            yield f"{played.label} exits with {status}"
        failures = {entry["verdict"] for entry in played.entries} - GREEN
        if status == 75 and (failures != {"infrastructure"} or expected.has_other_failure):
            yield f"{played.label} asks to be run again, although more than the lab failed"


@promise
def a_command_exits_as_its_record_says(trial):
    for played in trial.runs_of(CommandRun):
        if COMMAND_STATUS.get(played.verdict) != played.seen.said.status:
            yield f"{played.label} exits with {played.seen.said.status}, and its record says {played.verdict}"


@promise
def junit_agrees_with_the_record(trial):
    for played in trial.runs_of(PytestRun):
        junit, status = played.seen.junit, played.seen.said.status
        if junit is None:
            yield f"{played.label} wrote no JUnit file"
            continue
        for entry in played.entries:
            cases = [case for case in junit.iter("testcase") if case.get("name") == entry["test"].partition("::")[2]]
            tags, stated = set(), set()
            for case in cases:
                tags.update(child.tag for child in case)
                stated.update(each.get("value") for each in case.iterfind(".//property[@name='qnn_verdict']"))
            is_red, verdict = bool(tags & {"failure", "error"}), entry["verdict"]
            seems_passed = verdict == "not_judged" and "skipped" not in tags
            if stated != {verdict} or is_red == (verdict in GREEN) or seems_passed:
                yield f"{played.label}: {entry['test']} is {verdict}, and JUnit has {stated} and {tags}"
        is_red = bool(junit.findall(".//failure") or junit.findall(".//error"))
        if is_red != (status != 0) and (played.seen.record or {}).get("complete"):
            yield f"{played.label} exits with {status}, and JUnit is {'red' if is_red else 'green'}"


@promise
def the_record_lists_what_was_deselected(trial):
    for played in trial.runs_of(PytestRun):
        listed = (played.seen.record or {}).get("deselected") or []
        names = {case.name for case in trial.story.cases if any(case.name in each for each in listed)}
        if names != set(played.run.left_out):
            yield f"{played.label} left out {played.run.left_out}, and its record lists {listed}"


@promise
def the_record_tells_of_other_failures(trial):
    for played in trial.runs_of(PytestRun):
        if not played.expected.has_other_failure:
            continue
        if OTHER_TEST not in str((played.seen.record or {}).get("findings")):
            yield f"no finding of {played.label} names {OTHER_TEST}"
        if played.run.is_gate and played.verdict == "pass":
            yield f"{played.label} is under the gate, and its record passes"


@promise
def a_refused_run_leaves_an_incomplete_record(trial):
    for played in trial.runs_of(RefusedRun):
        if played.seen.said.status == 0 or played.seen.record is None or played.seen.record.get("complete"):
            yield f"{played.label}, with {played.run.option}, exits with {played.seen.said.status}"


# Verdicts


@promise
def the_gate_needs_binaries_that_ran(trial):
    for played in trial.runs:
        if played.expected.lacks_a_real_run and (played.seen.said.status == 0 or played.verdict in GREEN):
            yield f"{played.label} gets through the gate"


@promise
def an_ambiguous_metric_is_refused(trial):
    for played in trial.runs:
        for outcome, verdict in played.verdicts():
            if outcome.has_ambiguous_metric and verdict not in outcome.verdicts:
                yield f"{played.label}: {outcome.name} is {verdict}, not {outcome.verdicts}"


@promise
def a_waiver_covers_only_a_change_of_sdk(trial):
    for played in trial.runs:
        for outcome, verdict in played.verdicts():
            if outcome.has_unwaivable_change and verdict not in outcome.verdicts:
                yield f"{played.label}: {outcome.name} is {verdict}, although its tensors changed"
    diff, last = trial.seen.diff, trial.runs[-1].expected
    if diff and diff.status == 0 and any(each.has_unwaivable_change and not each.is_open for each in last.outcomes):
        yield "qnnval diff passes, although tensors changed"


@promise
def diff_passes_what_did_not_change(trial):
    if trial.seen.diff and trial.seen.diff.status != 0 and trial.runs[-1].expected.passes:
        yield f"qnnval diff exits with {trial.seen.diff.status}"


@promise
def a_fresh_build_is_not_called_stale(trial):
    for played in trial.runs_of(PytestRun):
        building, text = played.seen.building, played.seen.said.text
        is_explained = (building and "warning" in building.text) or re.search(r"other inputs|qnn\.run", text)
        if building and "is stale" in text and not is_explained:
            yield f"{played.label} calls what was just built stale"


# No wrong binary is vouched for


@promise
def nothing_is_released_from_a_run_that_did_not_pass(trial):
    yield from trial.released_although(lambda standing: standing.run_passes is False)
    if trial.released.expected.passes is False and trial.seen.export.status == 0:
        yield "export exits with 0"


@promise
def only_a_check_of_those_bytes_vouches(trial):
    return trial.released_although(lambda each: each.run_passes is not False and each.is_vouched is False)


@promise
def a_failure_in_the_run_stands(trial):
    return trial.released_although(lambda standing: standing.failed_here)


@promise
def a_failure_in_another_run_stands(trial):
    return trial.released_although(lambda standing: standing.failed_elsewhere)


@promise
def hardware_sign_off_needs_a_solid_pass(trial):
    verify = trial.seen.verify_on_hardware
    for binary, standing in trial.standings.items():
        is_barred = standing.is_vouched and standing.is_vouched_on_hardware is False
        is_barred = is_barred or trial.released.expected.has_other_failure or not trial.seen.verify.passes(binary)
        if verify and verify.passes(binary) and is_barred:
            yield f"{binary.name} verifies with --require-hardware"


@promise
def no_twin_or_baseline_is_shipped(trial):
    has_sweep = "action='sweep'" in repr(trial.story.cases)  # which its baseline may win
    for binary in trial.story.binaries:
        unfit = [trial.context_of(binary, is_twin=True), trial.context_of(binary, is_twin=True, p=0)]
        if not has_sweep:
            unfit.append(trial.context_of(binary, p=0))
        yield from (f"{path} is a twin or baseline" for path, content in trial.shipped.items() if content in unfit)


# No good binary is blamed


@promise
def what_passed_verifies(trial):
    seen = trial.seen
    for binary, standing in trial.standings.items():
        is_intact = standing.changed_part is None or binary.is_built  # the user's copy of a build never changes
        if not (standing.verifies and is_intact):
            continue
        suits_hardware = standing.is_vouched_on_hardware and trial.released.expected.has_other_failure is False
        if not seen.verify.passes(binary):
            yield f"{binary.name} does not verify"
        elif binary.has_twin and not seen.verify_wrapped.passes(binary):
            yield f"{binary.name} does not verify in a container"
        elif suits_hardware and not seen.verify_on_hardware.passes(binary):
            yield f"{binary.name} does not verify with --require-hardware"


@promise
def what_passed_is_exported(trial):
    standings = trial.standings.values()
    may_refuse = trial.story.change or any(standing.failed_elsewhere is not False for standing in standings)
    if may_refuse and trial.seen.export.status != 0:
        return
    for binary, standing in trial.standings.items():
        if standing.verifies and standing.changed_part is None and not trial.exported_paths(binary):
            yield f"{binary.name} is not exported"


@promise
def only_what_failed_is_said_to_have(trial):
    for binary, standing in trial.standings.items():
        headline = trial.seen.verify.part_about(binary).partition("\n")[0]
        if not standing.ever_failed and re.search(BLAME, headline):
            yield headline


@promise
def verify_exits_as_it_prints(trial):
    seen = trial.seen
    for verify in filter(None, [seen.verify, seen.verify_on_hardware, seen.verify_wrapped, seen.verify_packages]):
        if (verify.said.status == 0) != all(map(verify.passes, verify.paths)):
            yield f"{verify.said.command} exits with {verify.said.status}"


# Files


@promise
def a_changed_file_is_not_exported(trial):
    change = trial.story.change
    if not (change and trial.exported_paths(change.binary)):
        return
    folder = PurePosixPath(trial.exported_paths(change.binary)[0]).parent
    contents = [content for path, content in trial.shipped.items() if PurePosixPath(path).is_relative_to(folder)]
    # A build may still be taken from the cache, where it has not changed.
    is_altered = any(content.endswith(b"} ") or b'"p": 21' in content for content in contents)
    if is_altered or not change.binary.is_built:
        yield f"{change.binary.name} is exported, although its {change.part} changed"


@promise
def a_changed_file_does_not_verify(trial):
    change = trial.story.change
    if change and not change.binary.is_built and change.part != "manifest" and trial.seen.verify.passes(change.binary):
        yield f"{change.binary.name} verifies, although its {change.part} changed"


@promise
def an_export_is_whole(trial):
    for binary, standing in trial.standings.items():
        is_missing = any(content not in trial.shipped.values() for content in trial.seen.checked_files[binary])
        if trial.exported_paths(binary) and standing.changed_part is None and is_missing:
            yield f"a file of {binary.name} is missing"
    if trial.seen.verify_export and trial.seen.verify_export.status != 0:
        yield "the export does not verify against its own record"
    if (trial.seen.export.status == 0) != bool(trial.seen.exported):
        yield f"export exits with {trial.seen.export.status}, and wrote {len(trial.seen.exported)} files"


@promise
def an_export_holds_only_what_its_readme_lists(trial):
    readme = trial.seen.exported.get("README.md", b"").decode()
    if unlisted := [path for path in trial.seen.exported if path != "README.md" and path not in readme]:
        yield f"README.md does not list {unlisted}"


@promise
def a_package_is_checked_whole(trial):
    verify = trial.seen.verify_packages
    for kind in verify.paths if verify else ():
        if verify.passes(kind) and UNCHECKED not in verify.part_about(kind):
            yield f"a {kind} verifies without a word of {UNCHECKED}"


# Caveats


@promise
def an_unchecked_container_gets_a_warning(trial):
    verify = trial.seen.verify_wrapped
    for binary in verify.paths if verify else ():
        if verify.passes(binary) and not re.search("warning.*container", verify.part_about(binary)):
            yield f"a new container around {binary.name} verifies without a warning"


@promise
def a_hollow_pass_is_called_so(trial):
    caveat = r"[Hh]ollow|NaN|constant|same for all"
    for binary in (binary for binary, standing in trial.standings.items() if standing.is_hollow):
        if trial.exported_paths(binary) and not re.search(caveat, trial.seen.export.text):
            yield f"export has no caveat for {binary.name}"
        if trial.seen.verify.passes(binary) and not re.search(caveat, trial.seen.verify.part_about(binary)):
            yield f"verify has no caveat for {binary.name}"


@promise
def an_export_gives_the_dims_of_a_build(trial):
    papers = [content.decode() for path, content in trial.shipped.items() if path.endswith((".json", ".md"))]
    told = re.sub(r"\s", "", " ".join([trial.seen.export.text, *trial.shipped, *papers]))
    for binary in trial.story.binaries:
        is_told = re.search(rf"frames\W{{0,3}}{binary.frames}", told)
        if binary.frames and binary.has_twin and trial.exported_paths(binary) and not is_told:
            yield f"nothing says that {binary.name} has {binary.frames} frames"


@promise
def a_release_tells_of_deselected_tests(trial):
    if getattr(trial.released.run, "left_out", None):
        yield from trial.silent_successes("deselect")


@promise
def a_release_names_other_failures(trial):
    if trial.released.expected.has_other_failure:
        yield from trial.silent_successes(OTHER_TEST)


@promise
def a_release_tells_of_a_later_run_that_failed(trial):
    later = trial.runs[trial.story.released + 1 :]
    if any(played.expected.is_green is False for played in later):
        yield from trial.silent_successes("warning.*(later|newer)")
