from types import SimpleNamespace

from pytest_qnnval.checks.timing import sweep, sweep_journal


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
