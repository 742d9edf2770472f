"""Ctrl-C, also when the kernel hands it to another thread than the main one."""

import sys
from pathlib import Path

import pytest

from pytest_qnnval.host import child
from pytest_qnnval.host.parallel import in_parallel
from tests.lingering import assert_all_ended, interrupted_elsewhere, linger, lingering


def test_a_child_is_ended():
    with interrupted_elsewhere(once=lingering):
        linger()
    assert_all_ended()


def test_nested_parallel_work_is_ended_and_no_more_is_begun():
    with interrupted_elsewhere(once=lambda: len(lingering()) == 4):
        in_parallel(lambda _: in_parallel(linger, range(3), 2), range(3), 2)
    assert len(lingering()) == 4
    assert_all_ended()


def test_a_child_that_the_terminal_interrupted_first_has_not_crashed():
    with pytest.raises(KeyboardInterrupt):
        child.run_program([sys.executable, "-c", "raise KeyboardInterrupt"], 30, Path.cwd())


def test_parallel_results_keep_their_order_and_the_first_error_is_raised():
    assert in_parallel(str, range(50), 3) == list(map(str, range(50)))
    with pytest.raises(ValueError, match="'first'"):
        in_parallel(int, ["1", "first", "second", "4"], 3)
