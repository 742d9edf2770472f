"""What becomes of a run: its record and its exit status are drawn from one account, and never disagree."""

from itertools import product

import pytest

from pytest_qnnval.errors import InfrastructureError, UsageError, Verdict, is_failure
from pytest_qnnval.session import account
from pytest_qnnval.session.stories import RunStory, Uncollected
from tests.entries import ERROR, FAIL, INCONCLUSIVE, INFRASTRUCTURE, NOT_JUDGED, PASS, accuracy, entry, record, trouble


def finish(verdicts, is_gated=False, **events):
    """The record and exit status of a run whose tests had these verdicts."""
    kept = record(*(entry(accuracy(verdict), verdict=verdict) for verdict in verdicts))
    run = RunStory(is_gated, **events)
    account.take_ending(kept, run)
    account.conclude(kept, run)
    return kept, account.exit_status_of_pytest(kept, run)


def findings(kept):
    return [str(finding) for finding in kept.findings]


@pytest.mark.parametrize(
    ("verdicts", "events", "verdict", "status"),
    [
        ([PASS], {}, PASS, 0),
        ([PASS], {"is_gated": True}, PASS, 0),
        ([PASS, NOT_JUDGED], {}, PASS, 0),
        ([NOT_JUDGED], {}, NOT_JUDGED, 0),
        ([], {"own_status": 5}, NOT_JUDGED, 5),
        ([PASS, FAIL], {"own_status": 1}, FAIL, 1),
        ([PASS, FAIL], {}, FAIL, 1),
        ([ERROR], {"own_status": 1}, ERROR, 1),
        ([INCONCLUSIVE], {"own_status": 1}, INCONCLUSIVE, 1),
        ([PASS, INFRASTRUCTURE], {"own_status": 1}, INFRASTRUCTURE, 75),
        ([FAIL, INFRASTRUCTURE], {"own_status": 1}, FAIL, 1),
        ([INFRASTRUCTURE], {"own_status": 1, "other_failures": ["test_b"]}, INFRASTRUCTURE, 1),
        ([PASS], {"own_status": 1, "other_failures": ["test_b"]}, PASS, 1),
        ([PASS], {"is_complete": False}, INCONCLUSIVE, 1),
        ([PASS], {"was_interrupted": True}, INCONCLUSIVE, 2),
        ([PASS], {"was_interrupted": True, "own_status": 7}, INCONCLUSIVE, 7),
        ([PASS], {"own_status": 3}, INCONCLUSIVE, 3),
        ([FAIL], {"own_status": 3}, FAIL, 3),
        ([PASS], {"unused_option": "--qnn-against"}, ERROR, 4),
        ([FAIL], {"unused_option": "--qnn-against"}, FAIL, 1),
        ([], {"unused_option": "--qnn-against", "own_status": 5}, NOT_JUDGED, 5),
    ],
)
def test_the_verdict_and_exit_status_of_a_run(verdicts, events, verdict, status):
    kept, exit_status = finish(verdicts, **events)
    assert (kept.verdict, exit_status) == (verdict, status)


def test_pytest_exits_with_0_exactly_if_nothing_failed_and_the_run_finished():
    for first, second, own_status, is_complete, was_interrupted in product(
        Verdict, Verdict, range(6), (True, False), (True, False)
    ):
        events = {"own_status": own_status, "is_complete": is_complete, "was_interrupted": was_interrupted}
        kept, status = finish([first, second], **events)
        has_finished = is_complete and not was_interrupted and own_status in (0, 1, 5)
        is_sound = has_finished and not is_failure(first) and not is_failure(second)
        assert kept.complete is has_finished, events
        assert is_failure(kept.verdict) is not is_sound, (first, second, events)
        assert (status == 0) is (is_sound and own_status == 0), (first, second, events)


def test_an_option_that_had_nothing_to_apply_to_is_named():
    assert findings(finish([PASS], unused_option="--qnn-against is unused")[0]) == ["ERROR: --qnn-against is unused"]


@pytest.mark.parametrize(("is_gated", "lead"), [(False, "NOT JUDGED: "), (True, "FAIL: require_hardware is set, and ")])
@pytest.mark.parametrize(
    ("failed", "words"),
    [
        (["test_b", "test_c"], "2 tests without the qnn fixture: test_b, test_c"),
        ([], "the run as a whole, through another plugin"),
    ],
)
def test_whatever_else_failed_is_recorded_and_the_gate_refuses_it(is_gated, lead, failed, words):
    kept, status = finish([PASS], is_gated, own_status=1, other_failures=failed)
    assert (kept.other_failures, status) == (failed or [words], 1)
    assert findings(kept) == [f"{lead}pytest also failed {words}"]


@pytest.mark.parametrize(("verdict", "own_status"), [(FAIL, 1), (PASS, 0), (PASS, 2)])
def test_no_plugin_is_blamed_without_cause(verdict, own_status):
    kept, _ = finish([verdict], own_status=own_status)
    assert (kept.other_failures, kept.findings) == ([], [])


@pytest.mark.parametrize(
    ("has_failed", "may_use_qnn", "is_gated", "said"),
    [
        (True, True, False, ["ERROR: a.py was not collected: why"]),
        (True, True, True, ["ERROR: a.py was not collected: why"]),
        (True, False, False, ["NOT JUDGED: a.py was not collected whole, so its tests are not known: why"]),
        (True, False, True, ["FAIL: require_hardware is set, and a.py was not collected whole: why"]),
        (False, True, False, ["NOT JUDGED: a.py was skipped whole, so its tests are not known: why"]),
        (False, True, True, ["FAIL: require_hardware is set, and a.py was skipped whole: why"]),
        (False, False, False, []),
        (False, False, True, ["NOT JUDGED: a.py was skipped whole, so its tests are not known: why"]),
    ],
)
def test_a_file_whose_tests_have_no_entries_is_accounted_for(has_failed, may_use_qnn, is_gated, said):
    file = Uncollected("a.py", "why", has_failed=has_failed, may_use_qnn=may_use_qnn)
    kept, _ = finish([PASS], is_gated, own_status=int(has_failed), uncollected=[file, file])
    assert findings(kept) == said * 2
    assert kept.other_failures == (["a.py", "a.py"] if has_failed else [])


def test_the_gate_refuses_a_run_in_which_nothing_ran_beside_its_other_findings():
    kept = record(entry(), findings=[trouble(NOT_JUDGED)])
    account.conclude(kept, RunStory(is_gated=False))
    assert kept.verdict is PASS
    account.conclude(kept, RunStory(is_gated=True))
    assert (kept.verdict, [finding.verdict for finding in kept.findings]) == (FAIL, [NOT_JUDGED, FAIL])


@pytest.mark.parametrize(
    ("error", "verdict", "status"),
    [(InfrastructureError("disk full"), INFRASTRUCTURE, 75), (UsageError("no such folder"), ERROR, 4)],
)
@pytest.mark.parametrize("events", [{}, {"own_status": 5}, {"was_interrupted": True}])
def test_a_run_that_cannot_be_recorded_proves_nothing(error, verdict, status, events):
    kept, run = record(entry()), RunStory(is_gated=False, **events)
    account.take_write_error(kept, run, error)
    assert (kept.verdict, account.exit_status_of_pytest(kept, run)) == (verdict, status)
    assert findings(kept) == [f"{verdict.label}: {error}"]


def test_a_refused_run_is_recorded_with_its_cause():
    kept = record()
    account.refuse_run(kept, "no such device")
    assert (kept.verdict, findings(kept)) == (ERROR, ["ERROR: the run was refused: no such device"])


def test_a_finding_that_is_not_asserted_fails_nothing():
    kept = record(entry(), findings=[trouble(asserted=False)])
    assert (account.verdict_of_run(kept), account.exit_status_of_pytest(kept, RunStory(is_gated=False))) == (PASS, 0)


@pytest.mark.parametrize(
    ("verdicts", "verdict"), [([PASS, PASS], PASS), ([PASS, NOT_JUDGED], NOT_JUDGED), ([FAIL, NOT_JUDGED], FAIL)]
)
def test_a_command_has_to_pass_on_every_device(verdicts, verdict):
    assert account.verdict_of_run(record(*(entry(verdict=each, test="qnnval check") for each in verdicts))) is verdict


def test_the_exit_status_of_a_command():
    statuses = {verdict: account.exit_status_of_command(verdict) for verdict in Verdict}
    assert statuses == {PASS: 0, FAIL: 1, ERROR: 2, INFRASTRUCTURE: 3, INCONCLUSIVE: 4, NOT_JUDGED: 4}
