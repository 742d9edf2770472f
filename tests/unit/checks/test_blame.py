import pytest

from pytest_qnnval import CheckFailed, InfrastructureError
from pytest_qnnval.errors import LaunchError
from tests.in_memory.toy_backend import Toy


def crashing(when):
    def layer(value, run):
        if when(run):
            raise LaunchError("It crashed with SIGSEGV.")
        return value * 2

    return Toy(b=layer)


@pytest.mark.parametrize("layers", [True, "a"])
@pytest.mark.parametrize(
    ("when", "error", "words"),
    [
        (lambda run: run.is_twin and run.p, CheckFailed, "the twin of net without P runs, and the candidate does not"),
        (lambda run: run.is_twin and run.device == "first", InfrastructureError, "The baseline fails too"),
        (lambda run: run.device == "second", InfrastructureError, "The reference does not run"),
    ],
    ids=["candidate", "both", "reference"],
)
def test_a_twin_is_blamed_only_if_the_baselines_survives(in_memory, layers, when, error, words):
    qnn = in_memory()
    with pytest.raises(error, match=words):
        qnn.assert_close(qnn.build(crashing(when), p=6, layers=layers), reference="second", min_sqnr_db=40)


@pytest.mark.parametrize(
    ("runtime", "verdict", "words"),
    [
        ("v2.2.0", "fail", "runs on runtime v2.1.0, and the candidate does not on v2.2.0"),
        ("v2.1.0", "infrastructure", "The baseline does not run"),
    ],
)
def test_a_crash_on_one_of_two_runtimes(in_memory, runtime, verdict, words):
    qnn = in_memory(old=True)
    qnn.compare(qnn.build(crashing(lambda run: run.runtime == runtime)))
    [problem] = (result for result in qnn.test_run.results if result.kind == "problem")
    assert (problem.verdict, words in problem.summary) == (verdict, True)
