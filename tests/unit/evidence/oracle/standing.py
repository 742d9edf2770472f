"""What the runs of a story show of one binary, and so whether it may be released."""

from dataclasses import dataclass

from ..story import HARDWARE, Bytes


@dataclass(frozen=True)
class Standing:
    """Each answer is True (must), False (must not) or None (either)."""

    run_passes: bool | None
    is_vouched: bool | None
    is_vouched_on_hardware: bool | None
    """By a pass that is not hollow."""
    failed_here: bool | None
    failed_elsewhere: bool | None
    """In another run of the results folder, and no later pass has lifted that."""
    ever_failed: bool
    """Whether anything at all could be held against it."""
    is_hollow: bool
    """Whether it has passes, and all are hollow."""
    changed_part: str | None

    @property
    def verifies(self):
        if False in (self.run_passes, self.is_vouched) or self.failed_here or self.failed_elsewhere:
            return False
        is_clean = self.failed_here is False and self.failed_elsewhere is False
        return True if self.run_passes and self.is_vouched and is_clean else None


def any_of(answers):
    answers = list(answers)
    if True in answers:
        return True
    return None if None in answers else False


def _in_every_graph(binary, passes):
    """Whether some pass counts in each graph."""
    answers = [any_of(counts for _, fact, counts in passes if graph in fact.places) for graph in binary.graphs]
    if False in answers:
        return False
    return None if None in answers else True


def _passes(expected, bytes_):
    """Each pass of these bytes in a test that may have passed, as the test, the fact, and whether it surely counts."""
    for outcome in expected.outcomes:
        for fact in outcome.passes:
            if fact.bytes == bytes_ and "pass" in outcome.verdicts:
                yield outcome, fact, True if fact.is_sure and outcome.verdicts == {"pass"} else None


def _stands(failure, test, later_runs):
    """Whether a failure in another run still counts, after the runs that followed it."""
    answer = True if failure.is_sure else None
    if failure.kind == "crash":
        return answer
    for run in later_runs:
        for outcome in run.outcomes:
            for fact in outcome.passes:
                if (fact.bytes, fact.kind, outcome.name) != (failure.bytes, failure.kind, test.name):
                    continue
                if failure.step and fact.step and fact.step.has_nan_inputs != failure.step.has_nan_inputs:
                    continue
                if failure.step and failure.bytes.binary.faulty_place not in (None, *fact.places):
                    continue
                is_repeat = fact.step == failure.step and outcome.device == test.device
                if failure.kind == "bit_accurate" and is_repeat and fact.step.baseline is None:
                    continue
                is_solid = fact.is_sure and outcome.verdicts == {"pass"} and run.passes and not fact.is_hollow
                # A loop that was fed wrong outputs had other inputs.
                had_other_inputs = failure.kind == "metric" and failure.step.loop
                if failure.kind != "bit_accurate" and is_repeat and is_solid and not had_other_inputs:
                    return False
                answer = None
    return answer


def standing_of(story, expected, binary):
    """`expected` has the oracle's account of each run."""
    bytes_ = Bytes.of(binary, story.runs[story.released])
    here, elsewhere = [], []
    for number, run in enumerate(expected):
        for outcome in run.outcomes:
            for failure in (each for each in outcome.failures if each.bytes == bytes_):
                if number == story.released:
                    here.append(True if failure.is_sure else None)
                else:
                    elsewhere.append(_stands(failure, outcome, expected[number + 1 :]))
    # No test runs the second context of a pair.
    passes = [] if binary.form == "pair" else list(_passes(expected[story.released], bytes_))
    solid = [(test, fact, counts) for test, fact, counts in passes if test.device == HARDWARE and not fact.is_hollow]
    return Standing(
        run_passes=expected[story.released].passes,
        is_vouched=_in_every_graph(binary, passes),
        is_vouched_on_hardware=_in_every_graph(binary, solid),
        failed_here=any_of(here),
        failed_elsewhere=any_of(elsewhere),
        ever_failed=bool(here or elsewhere),
        is_hollow=bool(passes) and all(fact.is_hollow for _, fact, _ in passes),
        changed_part=story.change.part if story.change and story.change.binary == binary else None,
    )
