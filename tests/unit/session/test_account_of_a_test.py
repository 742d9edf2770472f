"""What becomes of one test: whatever happens to it, its entry has the true verdict and blames the right bytes."""

import pytest

from pytest_qnnval.errors import Verdict
from pytest_qnnval.latency.verdicts import Budget
from pytest_qnnval.session import account
from pytest_qnnval.session.stories import Story
from tests.entries import (
    ERROR,
    FAIL,
    INCONCLUSIVE,
    INFRASTRUCTURE,
    NET,
    NOT_JUDGED,
    OTHER,
    PASS,
    accuracy,
    crash,
    entry,
    mismatch,
    plain_run,
    sweep,
    timing,
    trouble,
)
from tests.results import PHONE, changed


def story_of(*results, is_gated=False):
    """A test that has caught whatever its checks raised."""
    story = Story(is_gated)
    for result in results:
        account.take_result(story, result)
    return story


def ended_by(result, expectation=None, is_gated=False):
    story = Story(is_gated)
    account.take_raise(story, account.take_result(story, result), expectation)
    return story


def blame(results):
    return [(result.verdict, result.binary, result.fault, result.asserted) for result in results]


@pytest.mark.parametrize("verdict", Verdict)
def test_a_check_that_ends_a_test_gives_it_its_verdict(verdict):
    assert account.verdict_of_test(ended_by(accuracy(verdict))) is verdict


@pytest.mark.parametrize(
    ("caught", "ungated", "gated"),
    [
        (FAIL, PASS, PASS),
        (ERROR, PASS, ERROR),
        (INCONCLUSIVE, PASS, INCONCLUSIVE),
        (INFRASTRUCTURE, INFRASTRUCTURE, INFRASTRUCTURE),
        (NOT_JUDGED, NOT_JUDGED, FAIL),
    ],
)
def test_a_test_may_catch_a_failed_check_but_not_an_unmade_one(caught, ungated, gated):
    assert account.verdict_of_test(story_of(accuracy(caught))) is ungated
    assert account.verdict_of_test(story_of(accuracy(caught), is_gated=True)) is gated


@pytest.mark.parametrize("verdict", Verdict)
def test_a_test_that_asserts_through_no_check_passes_on_its_own_assertions(verdict):
    assert account.verdict_of_test(story_of(accuracy(verdict, asserted=False), is_gated=True)) is PASS


def test_a_check_that_was_not_judged_is_no_failure_even_if_it_ended_the_test():
    assert account.failures_of(ended_by(timing(NOT_JUDGED))) == []


def test_the_worst_failure_decides():
    story = story_of(accuracy(), trouble(INFRASTRUCTURE))
    account.take_raise(story, account.take_result(story, accuracy(FAIL)))
    assert account.verdict_of_test(story) is FAIL


def test_a_check_that_the_test_did_not_ask_for_can_fail_it_but_never_pass_it():
    story = story_of(timing(NOT_JUDGED))
    aside = account.take_result(story, accuracy())
    aside.is_aside = True
    assert account.verdict_of_test(story) is NOT_JUDGED
    aside.result.verdict = INFRASTRUCTURE
    assert account.verdict_of_test(story) is INFRASTRUCTURE


def test_a_test_that_pytest_showed_as_skipped_has_not_passed():
    story = story_of(accuracy())
    story.was_shown_skipped = True
    assert account.verdict_of_test(story) is NOT_JUDGED


@pytest.mark.parametrize(
    ("results", "verdict"),
    [
        ([], NOT_JUDGED),
        ([accuracy(asserted=False)], NOT_JUDGED),
        ([accuracy(), accuracy(FAIL, asserted=False)], PASS),
        ([accuracy(), timing(NOT_JUDGED)], PASS),
        ([accuracy(), timing(INCONCLUSIVE)], INCONCLUSIVE),
        ([timing(NOT_JUDGED)], NOT_JUDGED),
        ([timing(NOT_JUDGED, budgets=[Budget("ddr", 1, PASS)])], PASS),
    ],
)
def test_a_command_is_not_judged_only_if_nothing_was_judged(results, verdict):
    assert account.verdict_of_results(results) is verdict


def test_only_the_gate_refuses_a_hollow_pass_and_no_xfail_excuses_that():
    assert account.verdict_of_test(story_of(accuracy(hollow=["constant"]))) is PASS
    story = ended_by(accuracy(hollow=["constant"]), "known", is_gated=True)
    assert (account.verdict_of_test(story), story.ending) == (FAIL, "ran")


TWO_GRAPHS_OF_A_FILE = [changed(each, file_hashes={"m.onnx": "whole"}) for each in (NET, OTHER)]


@pytest.mark.parametrize(
    ("verdict", "used", "culprit"),
    [
        (FAIL, [NET], NET),
        (FAIL, [NET, NET, NET], NET),
        (FAIL, TWO_GRAPHS_OF_A_FILE, TWO_GRAPHS_OF_A_FILE[-1]),
        (FAIL, [NET, OTHER], None),
        (FAIL, [], None),
        (ERROR, [NET], None),
    ],
)
def test_a_failed_assertion_stands_against_a_binary_only_if_the_test_used_no_other(verdict, used, culprit):
    story = story_of(*map(plain_run, used))
    outcome = account.take_own_error(story, verdict, "assert 1 == 2")
    assert blame([outcome.result]) == [(verdict, culprit, "assertion" if culprit else None, True)]
    assert (outcome.result.summary, story.outcomes[-1]) == ("assert 1 == 2", outcome)


def test_a_file_name_that_is_not_utf8_can_be_recorded():
    assert account.problem(ERROR, "no \udcff.bin").summary == "no \\udcff.bin"


@pytest.mark.parametrize(("reason", "said"), [("ticket 7", "ticket 7"), ("", "no reason given")])
def test_an_expected_failure_neither_fails_nor_passes(reason, said):
    by_call = story_of(accuracy(FAIL))
    account.take_xfail(by_call, reason, is_subtest=False)
    for story in (by_call, ended_by(accuracy(FAIL), reason)):
        assert (account.verdict_of_test(story), story.ending) == (NOT_JUDGED, "xfailed")
        assert str(story.results[-1]) == f"NOT JUDGED: this failure was expected (xfail): {said}"


@pytest.mark.parametrize("verdict", [ERROR, INFRASTRUCTURE, INCONCLUSIVE])
def test_xfail_excuses_only_a_failure_of_the_model(verdict):
    assert account.verdict_of_test(ended_by(accuracy(verdict), "known")) is verdict


@pytest.mark.parametrize("results", [[], [accuracy()], [accuracy(FAIL, asserted=False)]])
@pytest.mark.parametrize(("is_gated", "verdict"), [(False, NOT_JUDGED), (True, FAIL)])
def test_xfail_without_a_failed_check_is_a_skip(results, is_gated, verdict):
    story = story_of(*results, is_gated=is_gated)
    account.take_xfail(story, "ticket 7", is_subtest=False)
    assert (account.verdict_of_test(story), story.ending) == (verdict, "xfailed")
    assert "ended as an expected failure: ticket 7" in story.results[-1].summary


@pytest.mark.parametrize(("is_gated", "verdict"), [(False, NOT_JUDGED), (True, FAIL)])
def test_a_skip_undoes_a_pass_and_the_gate_refuses_it(is_gated, verdict):
    story = story_of(accuracy(), is_gated=is_gated)
    account.take_skip(story, "no board")
    assert (account.verdict_of_test(story), story.ending) == (verdict, "skipped")
    last = story.results[-1]
    assert (last.verdict, last.is_refusal, last.summary.endswith("no board")) == (verdict, is_gated, True)


@pytest.mark.parametrize("end_subtest", [account.take_skip, account.take_xfail])
@pytest.mark.parametrize(
    ("results", "has_passed_subtest", "verdict"),
    [
        ([], False, NOT_JUDGED),
        ([], True, PASS),
        ([accuracy()], False, PASS),
        ([timing(NOT_JUDGED)], True, NOT_JUDGED),
    ],
)
def test_a_skipped_subtest_leaves_the_verdict_to_the_rest(end_subtest, results, has_passed_subtest, verdict):
    story = story_of(*results)
    story.has_passed_subtest = has_passed_subtest
    end_subtest(story, "not here", is_subtest=True)
    assert (account.verdict_of_test(story), story.ending) == (verdict, "ran")


def run_again(earlier):
    story = Story(is_gated=False)
    account.take_earlier_attempt(story, earlier)
    reminders = story.results
    account.take_result(story, accuracy())
    return account.verdict_of_test(story), reminders


@pytest.mark.parametrize(
    ("failure", "culprits", "fault"),
    [
        (mismatch(), [NET], "mismatch"),
        (accuracy(FAIL, of=None), [None], "check"),
        (sweep("bit-accurate", "differs", verdict=FAIL), [OTHER], "mismatch"),
        (sweep("differs", "differs", verdict=FAIL), [NET, OTHER], "mismatch"),
        (timing(FAIL), [NET], "check"),
        (crash(), [NET], "crash"),
    ],
)
def test_running_again_undoes_no_failed_check(failure, culprits, fault):
    verdict, reminders = run_again(ended_by(failure))
    assert (verdict, blame(reminders)) == (FAIL, [(FAIL, culprit, fault, True) for culprit in culprits])
    assert reminders[0].summary == f"an earlier attempt failed: {failure.summary}"


@pytest.mark.parametrize(
    "result",
    [trouble(INFRASTRUCTURE), trouble(), trouble(binary=NET, fault="assertion"), timing(INCONCLUSIVE), accuracy()],
)
def test_running_again_undoes_a_fault_of_the_lab_or_of_the_tests_own_code(result):
    assert run_again(ended_by(result)) == (PASS, [])


@pytest.mark.parametrize("earlier", [story_of(mismatch()), ended_by(sweep("differs", verdict=INCONCLUSIVE))])
def test_a_failure_that_did_not_fail_an_earlier_attempt_still_stands_against_its_binary(earlier):
    verdict, reminders = run_again(earlier)
    assert (verdict, blame(reminders)) == (PASS, [(FAIL, NET, "mismatch", False)])


def test_an_entry_holds_every_result_with_runs_apart_from_checks():
    story = story_of(accuracy(), plain_run(), timing())
    story.ending = "skipped"
    expected = entry(accuracy(), plain_run(), timing(), verdict=NOT_JUDGED, ending="skipped")
    assert account.entry_of(story, "test_a", PHONE, NOT_JUDGED) == expected


@pytest.mark.parametrize(
    ("end", "ending", "verdict", "words"),
    [
        (account.lost, "lost", INFRASTRUCTURE, "the test did not finish"),
        (lambda each: account.lost(each, "gw0 died"), "lost", INFRASTRUCTURE, "the test did not finish: gw0 died"),
        (account.not_reached, "not reached", NOT_JUDGED, "the run ended before this test"),
        (lambda each: account.as_pytest_ended_it(each, has_failed=True), "ran", FAIL, "another plugin failed the test"),
    ],
)
def test_an_entry_that_ends_otherwise_keeps_its_checks_and_loses_its_pass(end, ending, verdict, words):
    passed = entry(accuracy())
    assert end(passed) == entry(accuracy(), trouble(verdict, summary=words), verdict=verdict, ending=ending)
    assert passed == entry(accuracy())
    assert end(entry(verdict_before_diff=PASS)).verdict_before_diff is verdict
    failed = end(entry(verdict=FAIL, verdict_before_diff=FAIL))
    assert (failed.verdict, failed.verdict_before_diff) == (FAIL, FAIL)


@pytest.mark.parametrize(("verdict", "has_failed"), [(PASS, False), (INFRASTRUCTURE, True), (ERROR, False)])
def test_pytest_changes_no_entry_that_it_has_nothing_to_add_to(verdict, has_failed):
    assert account.as_pytest_ended_it(entry(verdict=verdict), has_failed) == entry(verdict=verdict)


def test_a_test_that_was_collected_twice_has_the_worse_entry_and_all_blame():
    worse = entry(trouble(ERROR), verdict=ERROR)
    better = entry(timing(FAIL, OTHER, asserted=False), accuracy())
    for both in (account.merged(worse, better), account.merged(better, worse)):
        assert both.verdict is ERROR
        assert blame(both.checks) == [(ERROR, None, None, True), (FAIL, OTHER, "check", False)]
