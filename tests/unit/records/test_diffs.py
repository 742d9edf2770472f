"""Choosing the reference, and diffs that cannot be dodged."""

import os
from pathlib import Path

import pytest

from pytest_qnnval.accuracy.closeness import Thresholds
from pytest_qnnval.errors import UsageError, Verdict
from pytest_qnnval.records.lookup import Stored, choose_reference, find_record
from pytest_qnnval.records.results import Change, Closeness, Delegation, Problem, Relative, Run
from tests.harness import last_record
from tests.results import PHONE, SETUP, binary, changed, comparison, latency, write_record

GOOD = comparison({"a": "1"})
USUAL = {"verdict": Verdict.PASS, "summary": "fine", "binary": binary(), "setup": SETUP}
KINDS = {
    "closeness": lambda **fields: Closeness(reference="m.onnx", thresholds=Thresholds(), **USUAL, **fields),
    "run": lambda **fields: Run(**USUAL, **fields),
    "not slower": lambda **fields: Relative(margin=0.05, **USUAL, **fields),
    "latency": lambda **fields: latency(1, **fields),
    "delegation": lambda **fields: Delegation(islands=1, delegated=3, nodes=3, **USUAL, **fields),
}


def hashed(kind, digest):
    return KINDS[kind](hashes={"outputs": {"y": digest}}, hash_algorithm="sha256")


@pytest.fixture
def diff(qnnval):
    def run(old, new, **fields):
        tests = [side if isinstance(side, dict) else {"t": side} for side in (old, new)]
        done = qnnval("diff", write_record("old.json", tests[0], **fields), write_record("new.json", tests[1]))
        assert (done.status == 0) == (last_record(Path.cwd()).verdict is Verdict.PASS)
        return done

    return run


@pytest.mark.parametrize("kind", KINDS)
def test_every_result_that_ran_a_binary_is_held_to_its_hashes(diff, kind):
    same, other = diff(hashed(kind, "1"), hashed(kind, "1")), diff(hashed(kind, "1"), hashed(kind, "2"))
    assert (same.status, "unchanged in 1 tensor" in same.out) == (0, True)
    assert (other.status, "1 of 1 tensors changed" in other.out) == (1, True)


@pytest.mark.parametrize("kind", KINDS)
def test_what_an_older_record_cannot_answer_is_a_warning(diff, kind):
    done = diff([GOOD, *([] if kind == "run" else [KINDS[kind]()])], [GOOD, hashed(kind, "2")])
    assert (done.status, done.out.count("unchanged")) == (0, 1)
    assert "not comparable" in done.out
    assert "warning:" in done.out


@pytest.mark.parametrize(
    ("other", "words"),
    [
        ({"p": 13}, "P=6 before, P=13 now"),
        ({"vtcm_mb": 4}, "VTCM MB=unknown before, VTCM MB=4 now"),
        ({}, "000000000000 before, ffffffffffff now"),
    ],
)
def test_another_binary_is_said(diff, other, words):
    done = diff(GOOD, changed(GOOD, binary=changed(binary(), sha256="f" * 64, **other)))
    assert (done.status, f"the binary is another: {words}" in done.out) == (0, True)


@pytest.mark.parametrize(
    ("old", "new", "status"),
    [
        (GOOD, changed(GOOD, asserted=False, verdict=Verdict.FAIL), 1),
        (latency(1), latency(1, asserted=False, verdict=Verdict.NOT_JUDGED), 1),
        ({"t": GOOD}, {"t": GOOD, "new": changed(GOOD, verdict=Verdict.FAIL)}, 1),
        (GOOD, Problem(verdict=Verdict.ERROR, summary="misspelt"), 2),
        ({"t": GOOD, "never ran": Problem(verdict=Verdict.NOT_JUDGED, summary="skipped")}, {"t": GOOD}, 0),
        ({"test_a.py::t": GOOD}, {"tests/test_a.py::t": GOOD}, 0),
        ({"test_a.py::t": GOOD}, {"test_b.py::t": GOOD}, 1),
    ],
    ids=["unasserted", "budget gone", "new failure", "misuse", "old skip", "other root", "other file"],
)
def test_the_verdict_is_that_of_the_whole_run(diff, old, new, status):
    assert diff(old, new).status == status


def test_a_named_record_that_did_not_finish_says_what_it_cannot_answer(diff):
    done = diff({"t": GOOD}, {"t": GOOD, "u": GOOD}, complete=False)
    assert (done.status, "did not finish" in done.out, "lacks 1 test of this run: u" in done.out) == (0, True, True)


def write_run(name, moment, tests=None, **fields):
    path = write_record(f"results/{name}/record.json", tests or {"t": GOOD}, started_ns=moment, **fields)
    os.utime(path, (1000 - moment, 1000 - moment))  # as a checkout or a download may leave them
    return Path(path)


@pytest.mark.parametrize(
    "later",
    [
        {"complete": False},
        {"tests": {"t": [GOOD, Change(verdict=Verdict.FAIL, summary="changed")]}},
        {"findings": [Change(verdict=Verdict.FAIL, summary="vanished")]},
        {"tests": {"t": Problem(verdict=Verdict.INFRASTRUCTURE, summary="away")}},
        {"tests": {"qnnval compare p6.bin": GOOD}},
        {"device": changed(PHONE, name="emulator")},
    ],
    ids=["interrupted", "changed", "vanished", "lab failed", "a command", "another device"],
)
def test_the_reference_is_chosen_by_what_the_records_say(later):
    write_run("c", 1)
    expected, last = write_run("b", 2), write_run("a", 3, **later)
    chosen = choose_reference(Path("results"), ["phone"])
    assert chosen.path.samefile(expected)
    assert "passed over: a " in str(chosen)
    assert find_record(Path("results")) == last
    assert choose_reference(last.parent, ["phone"]).path.samefile(last)


def test_a_folder_without_a_fit_run_is_refused():
    write_run("a", 1, complete=False)
    write_run("b", 2).write_text("{")
    with pytest.raises(UsageError, match="a did not finish, b cannot be read"):
        choose_reference(Path("results"), ["phone"])


def test_a_run_is_not_held_to_itself_or_to_a_later_one(qnnval):
    first, second, _ = (write_run(str(n), n, {"t": comparison({"a": str(n > 1)})}) for n in (1, 2, 3))
    assert choose_reference(Path("results"), ["phone"], Stored.at(second)).path.samefile(first)
    for _ in range(2):
        assert qnnval("diff", "results", second, "--results", "results").status == 1


def random_run(data, fitted, plain):
    """`data` is what "random" gave, and the others are the output's hashes. An earlier release had only plain data."""
    if data == "plain":
        return comparison({"a": plain})
    setup = changed(SETUP, inputs_digest=data, plain_digest=SETUP.inputs_digest)
    return comparison({"a": fitted}, setup=setup, plain_hashes=comparison({"a": plain}).hashes)


@pytest.mark.parametrize("old", ["plain", "fitted", "fitted to other ranges"])
@pytest.mark.parametrize("new", ["plain", "fitted"])
@pytest.mark.parametrize("is_changed", [False, True])
def test_records_with_other_random_data_are_compared_on_what_both_ran(diff, old, new, is_changed):
    after = random_run(new, "other", "other") if is_changed else random_run(new, new, "same")
    done = diff(random_run(old, old, "same"), after)
    assert (done.status, "1 of 2 tensors changed" in done.out) == (is_changed, is_changed)
    assert ("on plain random data" in done.out) == (old != new)
