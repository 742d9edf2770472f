"""What becomes of one test on one device."""

from dataclasses import dataclass, field

from ..story import EMULATOR, LARGE_P, Bytes, Step

OWN_BASELINE = "the same build without P"
WORST_FIRST = ("fail", "error", "infrastructure", "inconclusive", "not_judged", "pass")
GREEN = {"pass", "not_judged"}
KINDS = {"compare": "bit_accurate", "sweep": "bit_accurate", "measure_budget": "latency", "chained": "close"}
"""The actions that are the same kind of check as another."""
UNASSERTED = ("run", "compare", "measure", "measure_budget", "sweep")
TIMED = ("latency", "measure", "measure_budget", "not_slower")
PAIRED = ("bit_accurate", "compare", "not_slower", "sweep")
BROKEN_LOOPS = ("raises", "never_steps", "never_ends")
PLACES_IN = {"first": {"first"}, "second": {"second", "late"}}


def places_run(step):
    """The graphs that a step runs, and `late` if it gets that far."""
    if step.loop:
        return {*step.binary.graphs, "late"} if step.loop == "whole" else {"first"}
    return {step.graph} if step.graph else set(step.binary.graphs)


def places_judged(step):
    """To `run_loop`, `graph=` is only a default."""
    if step.graph and step.action not in ("run", "metric"):
        return places_run(step) & PLACES_IN[step.graph]
    return places_run(step)


@dataclass
class Fact:
    """A pass or a failure of some bytes. One that is not sure may be counted or not."""

    bytes: Bytes
    kind: str
    step: Step | None = None
    is_sure: bool = True
    is_hollow: bool = False
    places: frozenset = frozenset()
    """Those that a pass covers."""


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
    started: set = field(default_factory=set)
    """Those too that crashed, or ran in a sweep."""
    touched: set = field(default_factory=set)
    """All that may count as used by the test, baselines too."""
    passed_unrun: set = field(default_factory=set)
    """The binaries that passed a check which does not run them."""
    tensors: dict = field(default_factory=dict)
    """By the step's place, the bytes that it ran and what they computed."""
    course: list = field(default_factory=list)
    """All that a diff could see, apart from the tensors."""
    is_open: bool = False
    """Whether the rules leave open how the test goes on."""
    loops: dict = field(default_factory=dict)
    """By the same places, the steps whose loop ran on the device."""
    chained: set = field(default_factory=set)
    """The places whose inputs are the outputs of the run before."""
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
        self.is_prebuilt = getattr(self.run, "is_prebuilt", False)
        self.lasting = []
        """Failures that stand, whatever the test catches or expects."""
        self.asserted = []
        self.hollow_runs = set()
        self.places_of_runs = {}
        self.has_changed_run = False
        """Whether `run` has given the test outputs that differ between the SDKs."""
        self.has_swept = False
        """A sweep gives the test numbers of the baseline too."""
        self.read = set()
        """The binaries that gave the test numbers, through `run`, `measure` or `compare`."""

    def fault(self, binary, places):
        """The fault that a binary shows in these places."""
        return binary.fault_in(self.number) if binary and binary.faulty_place in (None, *places) else None

    def computes(self, binary, step):
        """Equal for two binaries just if their outputs are."""
        if step.has_nan_inputs:
            return "NaN"
        bytes_ = Bytes.of(binary, self.run)
        error = (binary.p, binary.faulty_place) if self.fault(binary, places_judged(step)) == "wrong" else 0
        if binary.model == "flat":
            return "constant", error
        return bytes_.retrainings, self.story.sdks_differ and bytes_.sdk == "new", error

    def blame(self, binary, kind, step=None, is_sure=True):
        self.outcome.failures.append(Fact(Bytes.of(binary, self.run), kind, step, is_sure))

    def lose_the_lab(self):
        self.lasting.append("infrastructure")
        raise Stopped("infrastructure")

    def is_beyond_the_emulator(self, binary):
        return binary.form == "shared" and self.outcome.device == EMULATOR

    def leave_unjudged(self):
        self.asserted.append("not_judged")
        raise Stopped("skip")

    def refuse(self):
        """A usage error."""
        self.asserted.append("error")
        if self.run.is_gate:
            self.lasting.append("error")
        raise Stopped("error")

    def roll_out(self, step, action):
        """Run a loop on the reference, the baseline or the binary itself."""
        if step.loop != "never_steps" and action not in ("close", "alone"):
            if step.loses_the_lab:
                self.lose_the_lab()
            runner = step.baseline if action in PAIRED else step.binary
            if runner and self.is_beyond_the_emulator(runner):
                self.leave_unjudged()
            if self.fault(runner, places_run(step)) == "crashing":
                self.start(step, action, places_run(step))
            self.outcome.loops[len(self.outcome.course)] = step
        if step.loop in BROKEN_LOOPS or not places_judged(step):
            self.refuse()

    def start(self, step, action, places):
        """Run the shipped binary. A crash is its fault only if a baseline survives the same job."""
        binary, baseline = step.binary, step.baseline
        if baseline and self.is_beyond_the_emulator(baseline):
            self.leave_unjudged()
        self.outcome.started.add(binary)
        if self.fault(baseline, places) == "crashing":
            self.blame(baseline, "crash", is_sure=False)
            if self.fault(binary, places) == "crashing":
                self.blame(binary, "crash", is_sure=False)
            self.lose_the_lab()
        if self.is_beyond_the_emulator(binary):
            self.leave_unjudged()
        if self.fault(binary, places) == "crashing":
            has_baseline = (binary.is_built or action in PAIRED) and step.loop not in BROKEN_LOOPS
            self.blame(binary, "crash", is_sure=has_baseline)
            if not has_baseline:
                self.lose_the_lab()
            if action != "sweep":
                self.asserted.append("fail")
                raise Stopped("fail")
        elif action != "sweep":
            self.outcome.ran.add(binary)
            if action in UNASSERTED:
                self.read.add(binary)

    def compare_sdks_aside(self, step):
        """What --qnn-upgrade-from adds. It can fail the test, and vouches for nothing."""
        binary, is_baseline = step.binary, step.action == "sweep"
        self.outcome.touched.add(binary)
        if step.loop == "never_steps":
            self.lasting.append("error")
        elif step.loses_the_lab:
            self.lasting.append("infrastructure")
            self.outcome.is_open |= self.outcome.compared_sdks  # a comparison that was made need not be made again
        elif self.is_beyond_the_emulator(binary):
            self.outcome.is_open = True
        elif self.fault(binary, places_run(step)) == "crashing" and not is_baseline:
            self.blame(binary, "crash", is_sure=False)
            self.lasting.append("infrastructure")
        elif step.loop in BROKEN_LOOPS or not places_judged(step):
            self.lasting.append("error")
        else:
            self.outcome.compared_sdks = True
            is_hollow = step.has_nan_inputs or binary.model == "flat"
            is_waived = self.story.has_waiver and not (step.loop and self.story.minds_drift)
            if binary.is_built and self.story.sdks_differ and not (is_hollow or is_waived):
                self.blame(binary, "upgrade", is_sure=False)
                self.lasting.append("fail")
            elif is_hollow and self.run.is_gate:
                self.lasting.append("fail")
            elif step.loop and self.has_changed_run and self.run.is_gate:
                self.outcome.is_open = True  # the plugin cannot see whether the loop rests on that run

    def is_failed(self, step, action):
        fault = self.fault(step.binary, places_judged(step))
        if action in ("latency", "measure_budget"):
            return fault == "slow"
        if action == "not_slower":
            return fault == "slow" and self.fault(step.baseline, places_judged(step)) != "slow"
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
        if step.loop:
            self.roll_out(step, action)
        if action == "ddr" and binary.has_twin:  # only a manifest has an estimate
            outcome.passed_unrun.add(binary)
            return self.conclude(action, "pass")
        if action == "ddr" or (action in TIMED and outcome.device == EMULATOR):
            return self.conclude(action, "not_judged")
        if step.loses_the_lab:
            self.lose_the_lab()
        if action != "alone":
            self.start(step, action, places_judged(step))
        outcome.tensors[len(outcome.course)] = Bytes.of(binary, self.run), self.computes(binary, step)
        if action == "run":
            outcome.course.append("ran")
            self.has_changed_run |= binary.is_built and self.story.sdks_differ and not step.loop
            self.places_of_runs.setdefault(binary, set()).update(places_run(step))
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
        fact.places = frozenset(self.places_of_runs[step.binary] if action == "metric" else places_judged(step))
        self.outcome.passes.append(fact)

    def metric(self, step):
        binary, outcome = step.binary, self.outcome
        if not step.names_owner and len(self.read) > 1:
            outcome.has_ambiguous_metric = True
            self.refuse()
        if not step.names_owner and (len(outcome.touched - {OWN_BASELINE}) > 1 or self.has_swept):
            outcome.is_open = True
        if self.fault(binary, places_run(step)) == "wrong":
            self.blame(binary, "metric", step)
            return self.conclude("metric", "fail")
        self.vouch(step, "metric", binary in self.hollow_runs)
        return self.conclude("metric", "pass", binary in self.hollow_runs)

    def footprint(self, step):
        if step.binary.p == LARGE_P:
            self.blame(step.binary, "footprint", step)
            return self.conclude("footprint", "fail")
        self.outcome.passed_unrun.add(step.binary)
        return self.conclude("footprint", "pass")

    def take(self, step):
        action, outcome = step.action, self.outcome
        if action == "delegated":
            return self.conclude(action, "pass")
        outcome.touched.add(step.binary)
        if action == "build":
            return None
        if action == "footprint":
            return self.footprint(step)
        if action in PAIRED:
            outcome.touched.add(step.baseline or OWN_BASELINE)
        is_upgrade = getattr(self.run, "is_upgrade", False)
        if is_upgrade and action != "sweep":
            self.compare_sdks_aside(step)
        if self.is_prebuilt and step.loop in BROKEN_LOOPS and step.is_caught:
            outcome.is_open = True  # the build host may not get past it
        takes_all_graphs = action in ("bit_accurate", "compare") or (step.loop and action != "sweep")
        if len(step.binary.graphs) > 1 and not (step.graph or takes_all_graphs):
            self.refuse()
        if action in ("metric", "chained"):
            self.check(step, "run")
        if action == "chained":
            outcome.chained.add(len(outcome.course))
        if action == "chained" and self.is_prebuilt:
            outcome.is_open = True  # the build host cannot know the device's outputs
        if action == "metric":
            return self.metric(step)
        self.has_swept |= action == "sweep"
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
            used = self.outcome.touched - {OWN_BASELINE}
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
