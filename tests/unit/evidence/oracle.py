"""What each run of a story must come to. It knows the story and the documented rules, and nothing of the package.

An answer is True (must), False (must not) or None (either). A test's verdict is the set of those that it may have.
"""

from dataclasses import dataclass, field

from .story import EMULATOR, HARDWARE, Bytes, Case, CommandRun, RefusedRun, Step

WORST_FIRST = ("fail", "error", "infrastructure", "inconclusive", "not_judged", "pass")
GREEN = {"pass", "not_judged"}
KINDS = {"compare": "bit_accurate", "sweep": "bit_accurate", "measure_budget": "latency", "chained": "close"}
"""The actions that are the same kind of check as another."""
UNASSERTED = ("run", "compare", "measure", "measure_budget", "sweep")
TIMED = ("latency", "measure", "measure_budget", "not_slower")
PAIRED = ("bit_accurate", "compare", "not_slower", "sweep")


@dataclass
class Fact:
    """A pass or a failure of some bytes. One that is not sure may be counted or not."""

    bytes: Bytes
    kind: str
    step: Step | None = None
    is_sure: bool = True
    is_hollow: bool = False


@dataclass
class Outcome:
    """What becomes of one test, or one command, on one device."""

    name: str
    device: str
    verdicts: set = field(default_factory=set)
    passes: list[Fact] = field(default_factory=list)
    failures: list[Fact] = field(default_factory=list)
    ran: set = field(default_factory=set)
    """The binaries that a check of the test's own ran to the end."""
    touched: set = field(default_factory=set)
    """The binaries, baselines too, that may have been started or count as used."""
    passed_unrun: set = field(default_factory=set)
    """The binaries that passed a check which does not run them."""
    tensors: dict = field(default_factory=dict)
    """By the step's place, the bytes that it ran and what they computed."""
    course: list = field(default_factory=list)
    """All that a diff could see, apart from the tensors."""
    is_open: bool = False
    """Whether the rules leave open how the test goes on."""
    compared_sdks: bool = False
    has_ambiguous_metric: bool = False
    has_unwaivable_change: bool = False

    def leave_open(self):
        self.is_open, self.verdicts = True, set(WORST_FIRST)
        for fact in (*self.passes, *self.failures):
            fact.is_sure = False


class Stopped(Exception):
    """A check raises."""

    def __init__(self, verdict):
        self.verdict = verdict


class Walk:
    """Follows one test on one device, step by step."""

    def __init__(self, story, number, name, device):
        self.story, self.number, self.run = story, number, story.runs[number]
        self.outcome = Outcome(name, device)
        self.lasting = []
        """Failures that stand, whatever the test catches or expects."""
        self.asserted = []
        self.hollow_runs = set()

    def computes(self, binary, step):
        """Equal for two binaries just if their outputs are."""
        if step.has_nan_inputs:
            return "NaN"
        bytes_ = Bytes.of(binary, self.run)
        error = binary.p if binary.fault_in(self.number) == "wrong" else 0
        if binary.model == "flat":
            return "constant", error
        return bytes_.retrainings, self.story.sdks_differ and bytes_.sdk == "new", error

    def blame(self, binary, kind, step=None, is_sure=True):
        self.outcome.failures.append(Fact(Bytes.of(binary, self.run), kind, step, is_sure))

    def lose_the_lab(self):
        self.lasting.append("infrastructure")
        raise Stopped("infrastructure")

    def start(self, step, action):
        """Run the shipped binary. A crash is its fault only if a baseline survives the same job."""
        binary, baseline = step.binary, step.baseline
        if baseline and baseline.fault_in(self.number) == "crashing":
            self.blame(baseline, "crash", is_sure=False)
            if binary.fault_in(self.number) == "crashing":
                self.blame(binary, "crash", is_sure=False)
            self.lose_the_lab()
        if binary.fault_in(self.number) == "crashing":
            has_baseline = binary.is_built or action in PAIRED
            self.blame(binary, "crash", is_sure=has_baseline)
            if not has_baseline:
                self.lose_the_lab()
            if action != "sweep":
                self.asserted.append("fail")
                raise Stopped("fail")
        elif action != "sweep":
            self.outcome.ran.add(binary)

    def compare_sdks_aside(self, step):
        """What --qnn-upgrade-from adds. It can fail the test, and vouches for nothing."""
        binary, is_baseline = step.binary, step.action == "sweep"
        self.outcome.touched.add(binary)
        if step.loses_the_lab:
            self.lasting.append("infrastructure")
        elif binary.fault_in(self.number) == "crashing" and not is_baseline:
            self.blame(binary, "crash", is_sure=False)
            self.lasting.append("infrastructure")
        else:
            self.outcome.compared_sdks = True
            is_hollow = step.has_nan_inputs or binary.model == "flat"
            if binary.is_built and self.story.sdks_differ and not (is_hollow or self.story.has_waiver):
                self.blame(binary, "upgrade", is_sure=False)
                self.lasting.append("fail")
            elif is_hollow and self.run.is_gate:
                self.lasting.append("fail")

    def is_failed(self, step, action):
        fault = step.binary.fault_in(self.number)
        if action in ("latency", "measure_budget"):
            return fault == "slow"
        if action == "not_slower":
            return fault == "slow" and not (step.baseline and step.baseline.fault_in(self.number) == "slow")
        if step.baseline:
            return self.computes(step.binary, step) != self.computes(step.baseline, step)
        if action == "sweep":
            return fault in ("wrong", "crashing")
        return fault == "wrong" and not step.has_nan_inputs and action != "measure"

    def conclude(self, action, verdict, is_hollow=False):
        """Apply the gate to a check's verdict, and raise if the check does."""
        is_asserted = action not in UNASSERTED
        is_unfit = is_hollow if verdict == "pass" else verdict == "not_judged" and is_asserted
        if self.run.is_gate and is_unfit:
            verdict = "fail"
            self.lasting.append(verdict)
        self.outcome.course.append(verdict)
        if is_asserted:
            self.asserted.append(verdict)
            if verdict == "fail":
                raise Stopped(verdict)

    def check(self, step, action):
        binary, outcome = step.binary, self.outcome
        is_hollow = (step.has_nan_inputs or binary.model == "flat") and action not in TIMED
        if action == "ddr" and binary.has_twin:  # only a manifest has an estimate
            outcome.passed_unrun.add(binary)
            return self.conclude(action, "pass")
        if action == "ddr" or (action in TIMED and outcome.device == EMULATOR):
            return self.conclude(action, "not_judged")
        if step.loses_the_lab:
            self.lose_the_lab()
        if action != "alone":
            self.start(step, action)
            outcome.tensors[len(outcome.course)] = Bytes.of(binary, self.run), self.computes(binary, step)
        if action == "run":
            outcome.course.append("ran")
            if is_hollow:
                self.hollow_runs.add(binary)
            return None
        if self.is_failed(step, action):
            self.blame(binary, KINDS.get(action, action), step, is_sure=action != "alone")
            return self.conclude(action, "fail")
        if action == "alone":
            outcome.passed_unrun.add(binary)
        elif action != "measure":
            self.vouch(step, action, is_hollow)
        return self.conclude(action, "pass", is_hollow)

    def vouch(self, step, action, is_hollow):
        fact = Fact(Bytes.of(step.binary, self.run), KINDS.get(action, action), step, is_hollow=is_hollow)
        fact.is_sure = action not in UNASSERTED
        self.outcome.passes.append(fact)

    def metric(self, step):
        binary, outcome = step.binary, self.outcome
        if not step.names_owner and len(outcome.ran) > 1:
            outcome.has_ambiguous_metric = True
            self.asserted.append("error")
            if self.run.is_gate:
                self.lasting.append("error")
            raise Stopped("error")
        if not step.names_owner and len(outcome.touched) > 1:
            outcome.is_open = True
        if binary.fault_in(self.number) == "wrong":
            self.blame(binary, "metric", step)
            return self.conclude("metric", "fail")
        self.vouch(step, "metric", binary in self.hollow_runs)
        return self.conclude("metric", "pass", binary in self.hollow_runs)

    def take(self, step):
        action, outcome = step.action, self.outcome
        if action == "delegated":
            return self.conclude(action, "pass")
        outcome.touched.add(step.binary)
        if action == "build":
            return None
        if action in PAIRED:
            outcome.touched.add(step.baseline or "its baseline")
        is_upgrade = getattr(self.run, "is_upgrade", False)
        if is_upgrade and action != "sweep":
            self.compare_sdks_aside(step)
        if action in ("metric", "chained"):
            self.check(step, "run")
        if action == "chained" and self.run.is_prebuilt:
            outcome.is_open = True  # the build host cannot know the device's outputs
        if action == "metric":
            return self.metric(step)
        self.check(step, action)
        if is_upgrade and action == "sweep":
            self.compare_sdks_aside(step)
        return None

    def take_all(self, case):
        """Gives the verdict of what the test's body raises, or `skip` or `excused`, or None if it returns."""
        for step in case.steps:
            try:
                self.take(step)
            except Stopped as stopped:
                self.outcome.course.append(f"raises {stopped.verdict}")
                if not step.is_caught and not self.outcome.is_open:
                    return stopped.verdict
        if case.ending == "asserts":
            used = self.outcome.touched - {"its baseline"}
            for binary in used if len(self.outcome.ran) < 2 else ():
                self.blame(binary, "assertion", is_sure=self.outcome.ran == self.outcome.touched)
        if case.ending == "xfails":
            return "excused" if "fail" in self.asserted else "skip"
        return {"asserts": "fail", "raises": "error", "skips": "skip", "is_interrupted": "interrupt"}.get(case.ending)

    def follow(self, case):
        if case.ending == "is_marked_skip":
            end = "skip"
        elif case.ending == "setup_breaks":
            end = "error"
        else:
            end = None if self.is_refused() else self.take_all(case)
        if case.ending != "is_marked_skip" and self.is_refused():
            self.lasting.append("fail")
        if case.ending == "teardown_breaks":
            self.lasting.append("error")
        if end == "fail" and case.is_xfail:
            end = "excused"
        if end == "skip" and self.run.is_gate:
            end = "fail"
        self.outcome.course.append(end)
        self.outcome.verdicts = self.verdicts(end)
        if self.outcome.is_open:
            self.outcome.leave_open()
        return self.outcome

    def is_refused(self):
        return self.run.is_gate and self.outcome.device == EMULATOR

    def verdicts(self, end):
        if end == "interrupt":
            return {"infrastructure", *self.lasting}
        if failures := [each for each in (*self.lasting, end) if each in WORST_FIRST]:
            return {min(failures, key=WORST_FIRST.index)}
        if end:
            return {"not_judged"}
        if "not_judged" in self.asserted and "pass" not in self.asserted:
            return {"not_judged"} if set(self.asserted) == {"not_judged"} else set(GREEN)
        return {"pass"}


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
    is_waived = True
    for place in old.tensors if is_same else ():
        (before, computed_before), (now, computed_now) = old.tensors[place], new.tensors[place]
        if computed_before == computed_now:
            continue
        is_upgrade = before.sdk != now.sdk and before.retrainings == now.retrainings
        if not (is_upgrade and story.has_waiver) and new.course[place] in ("pass", "ran"):
            new.has_unwaivable_change = True
        is_waived &= is_upgrade and story.has_waiver and story.keeps_golden and computed_before[-1] == computed_now[-1]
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
        outcome.verdicts = {"fail"} if outcome.has_unwaivable_change else outcome.verdicts | {"fail", "error"}
        for binary in outcome.touched - {"its baseline"}:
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
    ran, touched, unrun, vouched = set(), set(), set(), set()
    for outcome in outcomes:
        ran |= outcome.ran
        unrun |= outcome.passed_unrun
        touched |= {bytes_.binary for bytes_, _ in outcome.tensors.values()}
        touched |= {fact.bytes.binary for fact in outcome.failures}
        if outcome.verdicts == {"pass"}:
            vouched |= {fact.bytes.binary for fact in outcome.passes if fact.is_sure}
    if any(outcome.is_open for outcome in outcomes):
        return None
    unrun_in_a_pass = set().union(*(each.passed_unrun for each in outcomes if each.verdicts == {"pass"}))
    if not touched or unrun_in_a_pass - touched:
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
