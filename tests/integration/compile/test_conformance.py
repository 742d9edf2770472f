"""A sample of the conformance benchmark: what the QNN provider runs rightly, we build, compare and pass."""

import random

import pytest

from testbed import operator_cases
from testbed.forks import in_fork

pytestmark = pytest.mark.usefixtures("forked_workers")

# Those of ONNX's modules of cases that are quick to import.
MODULES = ("abs", "concat", "expand", "gather", "gemm", "matmul", "sigmoid", "slice", "softmax", "tile")


def require_all_pass(qnn, cases, folder):
    passed, suspects = operator_cases.try_together(qnn, cases, folder)
    for case in suspects or cases[len(passed) :]:
        operator_cases.try_case(qnn, case, folder)  # which shows why
    assert [case.name for case in passed] == [case.name for case in cases]


def test_a_seeded_sample(emulator, tmp_path):
    cases = operator_cases.collect(MODULES)  # with those of any module that another test has imported
    names = sorted(name for name in cases if name.split("_")[1] in MODULES and cases[name].opsets == {("", 13)})
    sample = [cases[name] for name in random.Random(0).sample(names, 8)]
    due = [case for case in sample if in_fork(operator_cases.ask_provider, case) == operator_cases.RIGHT]
    assert len(due) >= 4
    require_all_pass(emulator, due, tmp_path)


@pytest.mark.parametrize(
    "names",
    [["test_mod_uint16", "test_mod_mixed_sign_int64"], ["test_hardswish_expanded", "test_roialign_aligned_true"]],
    ids=["casts that a DLC loses", "a failed fusion and an op that the CPU lacks"],
)
def test_cases_that_need_a_way_round(emulator, tmp_path, names):
    cases = operator_cases.collect(["mod", "hardswish", "roialign"])
    require_all_pass(emulator, [cases[name] for name in names], tmp_path)
