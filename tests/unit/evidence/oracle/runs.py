"""What becomes of each run: its tests' outcomes, as the diff, an early end and the gate leave them."""

from dataclasses import dataclass, field

from ..story import HARDWARE, Bytes, Case, CommandRun, RefusedRun
from .walk import GREEN, OWN_BASELINE, Fact, Outcome, Walk


@dataclass
class Expected:
    """What becomes of one run."""

    outcomes: list[Outcome] = field(default_factory=list)
    is_green: bool | None = False
    """Whether the tests that use `qnn`, and the run's own findings, leave it without a failure."""
    passes: bool | None = False
    """Whether the record's verdict is `pass`."""
    has_other_failure: bool | None = False
    lacks_a_real_run: bool = False
    """Whether the gate must refuse it, for binaries that never ran."""


def _hold_to(old, new, story):
    """What --qnn-against makes of a test. True if it surely finds nothing."""
    if old is None or old.is_open or new.is_open or not (old.verdicts == new.verdicts == {"pass"}):
        return False
    is_same = old.course == new.course and old.tensors.keys() == new.tensors.keys()
    is_waived = new.loops.keys() <= new.tensors.keys()  # a loop may drift under an estimate too
    for place in old.tensors if is_same else ():
        (before, computed_before), (now, computed_now) = old.tensors[place], new.tensors[place]
        loop = new.loops.get(place)
        is_waived &= not (loop and loop.baseline)  # it ran on that baseline, which may have changed
        if computed_before == computed_now:
            continue
        is_waived &= place not in new.chained  # its inputs have changed too, so there is nothing to compare
        is_waived &= not (loop and loop.graph == "second")  # the first graph's change leaves it no step to compare
        is_upgrade = before.sdk != now.sdk and before.retrainings == now.retrainings
        may_be_waived = is_upgrade and story.has_waiver and not (loop and not loop.baseline and story.minds_drift)
        if not may_be_waived and new.course[place] in ("pass", "ran"):
            new.has_unwaivable_change = True
        is_waived &= may_be_waived and story.keeps_golden and computed_before[-1] == computed_now[-1]
    return is_same and is_waived


def _apply_diff(story, number, previous, outcomes):
    """True if the diff surely finds nothing."""
    before = {(each.name, each.device): each for each in previous.outcomes}
    is_quiet = len(before) == len(outcomes) and any(outcome.tensors for outcome in outcomes)
    is_alike = story.runs[number].is_upgrade == story.runs[number - 1].is_upgrade
    # A diff also sees a build that became slow, and all the points of a sweep.
    is_alike &= all(binary.fault_in(number) == binary.fault_in(number - 1) for binary in story.binaries)
    for outcome in outcomes:
        case = next(case for case in story.cases if case.name == outcome.name)
        sweeps = any(step.action == "sweep" for step in case.steps)
        if _hold_to(before.get((outcome.name, outcome.device)), outcome, story) and is_alike and not sweeps:
            continue
        is_quiet = False
        outcome.has_unwaivable_change &= not sweeps
        if not outcome.has_unwaivable_change:
            outcome.verdicts |= {"fail", "error"}
        elif any(step.graph == "second" for step in outcome.loops.values()):
            outcome.verdicts = {"fail", "error"}
        else:
            outcome.verdicts = {"fail"}
        for binary in outcome.touched - {OWN_BASELINE}:
            outcome.failures.append(Fact(Bytes.of(binary, story.runs[number]), "change", is_sure=False))
    return is_quiet


def _stop_early(run, outcomes):
    """Take back the tests after one that ends the run. True if one surely does."""
    is_stopped = run.other_test == "does not import" and not run.goes_on_after_collection
    may_be_stopped = False
    for place, outcome in enumerate(outcomes):
        if is_stopped:
            outcomes[place] = Outcome(outcome.name, outcome.device, {"not_judged"})
            continue
        ends_it = "interrupt" in outcome.course or (run.stops_early and not outcome.verdicts & GREEN)
        if may_be_stopped:
            outcome.leave_open()
        is_stopped = ends_it and not outcome.is_open
        may_be_stopped |= ends_it or (run.stops_early and not outcome.verdicts <= GREEN)
    return is_stopped


def _gate_accepts(outcomes):
    """Whether shipped binaries really ran, and none has passed only checks that do not run it."""
    if any(outcome.is_open for outcome in outcomes):
        return None
    ran, started, unrun, unrun_in_a_pass, vouched = set(), set(), set(), set(), set()
    for outcome in outcomes:
        ran |= outcome.ran
        unrun |= outcome.passed_unrun
        started |= outcome.started
        if outcome.verdicts == {"pass"}:
            unrun_in_a_pass |= outcome.passed_unrun
            vouched |= {fact.bytes.binary for fact in outcome.passes if fact.is_sure}
    if not started or unrun_in_a_pass - started:
        return False
    return True if ran and unrun <= vouched else None


def _sum_up(run, outcomes, is_doubtful=False, is_stopped=False):
    expected = Expected(outcomes, is_green=True)
    gate = _gate_accepts(outcomes) if run.is_gate else True
    if not gate:
        for outcome in outcomes:
            outcome.verdicts.add("fail")  # the gate may fail a test or the whole run
    expected.lacks_a_real_run = gate is False
    if is_stopped or gate is False or any(not outcome.verdicts & GREEN for outcome in outcomes):
        expected.is_green = False
    elif is_doubtful or any(outcome.verdicts - GREEN for outcome in outcomes):
        expected.is_green = None
    if expected.is_green is not False and any("pass" in outcome.verdicts for outcome in outcomes):
        is_sure = expected.is_green and any(outcome.verdicts == {"pass"} for outcome in outcomes)
        expected.passes = True if is_sure else None
    return expected


def _expect_tests(story, number, previous):
    run, outcomes = story.runs[number], []
    for case in (case for case in story.cases if case.name not in run.left_out):
        outcomes += [Walk(story, number, case.name, device).follow(case) for device in run.devices]
    is_doubtful = run.is_against_previous and not _apply_diff(story, number, previous, outcomes)
    is_stopped = _stop_early(run, outcomes)
    is_doubtful |= run.is_upgrade and not any(each.compared_sdks and not each.is_open for each in outcomes)
    expected = _sum_up(run, outcomes, is_doubtful, is_stopped)
    if run.other_test == "does not import":
        expected.has_other_failure = True
    elif run.other_test == "fails":
        may_stop = run.stops_early or any("interrupt" in outcome.course for outcome in outcomes)
        expected.has_other_failure = None if is_stopped or (may_stop and not expected.is_green) else True
    if expected.has_other_failure is not False and run.is_gate:
        expected.passes = False
    return expected


def _expect_command(story, number):
    run = story.runs[number]
    case = Case(f"qnnval {run.step.action}", (run.step,))
    outcomes = [Walk(story, number, case.name, device).follow(case) for device in run.devices]
    for outcome in outcomes:
        if run.step.action == "measure" and outcome.verdicts == {"pass"} and outcome.device != HARDWARE:
            outcome.verdicts = {"not_judged"}  # an estimate is no measurement
    expected = _sum_up(run, outcomes)
    if expected.passes and any(outcome.verdicts == {"not_judged"} for outcome in outcomes):
        expected.passes = None
    return expected


def expect(story):
    """One `Expected` for each run."""
    found = []
    for number, run in enumerate(story.runs):
        if isinstance(run, RefusedRun):
            found.append(Expected())
        elif isinstance(run, CommandRun):
            found.append(_expect_command(story, number))
        else:
            found.append(_expect_tests(story, number, found[-1] if found else None))
    return found
