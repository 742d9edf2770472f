from pathlib import Path

import pytest

from pytest_qnnval.reports.progress import Progress
from tests.harness import eventually
from tests.large_record import write_large_record
from tests.results import comparison, write_record


@pytest.fixture
def large_record():
    return write_large_record()


def test_markdown(qnnval, large_record):
    assert qnnval("report", large_record, "-o", "summary.md").status == 0
    table, _, details = Path("summary.md").read_text().partition("###")
    assert "<script>" not in table
    assert all(line.count("|") == 5 for line in table.splitlines() if line.startswith("|"))
    assert "waiver applied" in table
    assert "````text\nFAIL: differs in <script>" in details


def test_a_step_that_goes_on_is_shown_and_a_quick_one_is_not():
    lines = []
    with Progress(lines.append, verbose=False, every_seconds=1) as progress:
        progress("quick")
        progress("slow")
        assert eventually(lambda: lines) == ["[qnn] slow"]


def test_a_test_can_be_found_by_its_name_in_the_markdown(qnnval):
    write_record("record.json", {"test_top_1": comparison({}, summary="_not_ emphasised")})
    qnnval("report", "record.json", "-o", "summary.md")
    assert "| test_top_1 | phone (SM8650) | &#95;not&#95; emphasised |" in Path("summary.md").read_text()
