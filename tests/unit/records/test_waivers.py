"""Sizes of float changes, the waiver that a failure prints, and what a report says of waivers."""

from pathlib import Path

import numpy as np
import pytest

from pytest_qnnval import UsageError
from pytest_qnnval.accuracy.difference import measure_difference
from pytest_qnnval.artifacts.tensors import TensorSpec
from pytest_qnnval.records.record import read_record
from pytest_qnnval.records.results import Divergence, Waiver, WaiverUse
from pytest_qnnval.records.tightest_waiver import tightest_waiver
from pytest_qnnval.records.waivers import apply_waivers, read_waivers
from pytest_qnnval.reports.html import render_html
from pytest_qnnval.reports.markdown import render_markdown
from pytest_qnnval.reports.terminal import summary_lines
from tests.results import comparison, write_record

SDK = "v2.51.0.1"


def difference(before, after, dtype="float32"):
    arrays = (np.array(side, dtype).tobytes() for side in (before, after))
    return measure_difference(TensorSpec("t", dtype, (len(before),)), *arrays)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize(
    ("before", "after", "steps"),
    [
        ([2, 2, 2**-12], [2, 2, -(2**-12)], 0.5),
        ([1, 1, 1], [1, 1, 1 + 2**-10], 1),
        ([0, 0, 64], [0, 0, 64.125], 2),
        ([-65504, -65504, 1], [-65504, -65504, 1.5], 512),
        ([np.nan, np.inf, 1], [np.nan, np.inf, 1 + 2**-9], 2),
        ([1, 2, 3], [1, np.nan, 3], 1e18),
        ([np.inf, 2, 3], [1, 2, 3], 1e18),
    ],
)
def test_fp16_steps(dtype, before, after, steps):
    assert difference(before, after, dtype).fp16_steps == steps


def test_a_tiny_change_across_zero_keeps_its_ulps_and_reads_as_tiny():
    found = difference([2, 2, 2**-12], [2, 2, -(2**-12)])
    assert (found.largest, found.extent) == (1_929_379_841, "0.50 fp16 steps")


def suggested(model, sizes):
    divergences = [Divergence(layer=name, pair="layers", position=1) for name in sizes]
    return tightest_waiver(model, SDK, divergences, lambda d: sizes[d.layer])


def accepts(model, sizes, sdk=SDK):
    divergences = [Divergence(layer=name, pair="layers", position=1) for name in sizes]
    apply_waivers(read_waivers(Path("w.toml")), model, sdk, divergences, lambda d: sizes[d.layer])
    return all(divergence.waiver for divergence in divergences)


def test_the_printed_waiver_accepts_this_change_and_no_more_once_it_has_a_reason():
    model, slight = 'net [v2] "é"', difference([1, 1, 1], [1, 1, 1.003])
    sizes = {"enc[0]/q_out": [slight], "enc[0]/k_out": [difference([100, 200], [100, 202], "uint8")]}
    text = "\n".join(suggested(model, sizes)[1:])
    Path("w.toml").write_text(text, encoding="utf-8")
    with pytest.raises(UsageError, match="has no reason"):
        read_waivers(Path("w.toml"))
    Path("w.toml").write_text(text.replace('""  #', '"checked"  #'), encoding="utf-8")
    assert accepts(model, sizes)
    assert not accepts(model, sizes, "v2.52.0.1")
    assert not accepts("net v", sizes)
    assert not accepts(model, {"dec[0]/q_out": [slight]})
    assert not accepts(model, {"enc[0]/q_out": [slight, difference([1, 1, 1], [1, 1, 1.0031])]})
    assert not accepts(model, {"enc[0]/k_out": [difference([250, 250], [250, 253], "uint8")]})


def test_no_waiver_is_printed_for_nan_or_for_a_change_of_unknown_size():
    assert suggested("net", {"y": [difference([1, 2], [1, np.nan])]})[0].startswith("no waiver is suggested")
    assert suggested("net", {"y": []}) == []


def test_a_waiver_that_one_test_needs_is_not_called_unneeded():
    needed, spare = (Waiver(model="net", sdk="2.51", reason=reason, max_ulps=1) for reason in ("first", "second"))
    tests = {
        state: comparison({}, waivers=[WaiverUse(needed, state, "-"), WaiverUse(spare, "unneeded", "-")])
        for state in ("applied", "unneeded")
    }
    record = read_record(
        Path(write_record("record.json", {f"test_{n}": each for n, each in enumerate(tests.values())}))
    )
    terminal = "\n".join(line for _, line in summary_lines(record, None))
    for text in (terminal, render_markdown(record), render_html(record)):
        assert ["second" in line for line in text.splitlines() if "unneeded" in line] == [True]
        assert "applied" in text
