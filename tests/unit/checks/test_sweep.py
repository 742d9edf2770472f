from dataclasses import replace
from types import SimpleNamespace

import pytest

from pytest_qnnval.checks.timing import sweep, sweep_journal
from testbed.timings import DEVICES, Trials
from tests.in_memory.toy_backend import Toy, ToyBackend


def test_a_finding_serves_only_its_own_bytes_and_no_concurrent_sweep(tmp_path):
    def build(shipped, twin):
        return SimpleNamespace(shipped=SimpleNamespace(sha256=shipped), twins=[SimpleNamespace(sha256=twin)])

    finding = sweep_journal.Finding(sweep.Point(p=6, status="bit-accurate"))
    with sweep_journal.open_journal(tmp_path, "same") as journal:
        journal.keep(build("a", "b"), finding)
        with sweep_journal.open_journal(tmp_path, "same") as concurrent:
            assert concurrent.recall(6, build("a", "b")) is None
        assert [journal.recall(6, build(*each)) for each in ("ab", "xb", "ax")] == [finding, None, None]
    assert not list(tmp_path.glob("*.json"))


def test_builds_with_the_same_bytes_run_once(in_memory, monkeypatch):
    def program(self, recipe, outputs, is_twin):
        """As if the compiler ignored hvx_threads."""
        made = real(self, recipe, outputs, is_twin)
        return replace(made, sha256=f"{made.label} {recipe.model.vtcm_mb}")

    real = ToyBackend._program
    monkeypatch.setattr(ToyBackend, "_program", program)
    qnn = in_memory()
    result = qnn.sweep(Toy(), p=[6], hvx_threads=[2, 4], plan={"samples": 20})
    assert [(point.status, point.same_as, bool(point.launch_medians_us)) for point in result.points] == [
        ("baseline", None, True),
        ("same as baseline", None, False),
        ("bit-accurate", None, True),
        ("same as baseline", None, False),
        ("duplicate", 2, False),
    ]


@pytest.mark.parametrize("faster", [None, 7])
def test_a_search_of_68_builds_takes_at_most_twice_the_launches_of_17(faster):
    assert Trials(DEVICES[1]).search(faster) == (faster, 291)
