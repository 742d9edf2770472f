"""What a closeness check leaves out, and whom it blames."""

import ast
import re

import numpy as np
import pytest

from pytest_qnnval import CheckFailed, UsageError
from pytest_qnnval.artifacts.manifest import Op
from pytest_qnnval.checks.accuracy import closeness, scoring
from pytest_qnnval.checks.accuracy.choices import Choices, Follower
from pytest_qnnval.records.kinds.closeness import Opening
from pytest_qnnval.reports.charts import plots_of
from tests.in_memory import toy_backend
from tests.in_memory.toy_backend import Toy


def on_device(function):
    """A layer that differs on the device under test, and passes its input on in the reference."""
    return lambda value, run: function(value, run) if run.device == "first" else value


def in_fp16(function):
    return lambda value, run: np.clip(function(value), -65536, 65536) if run.device == "first" else function(value)


@pytest.fixture
def close(in_memory):
    qnn = in_memory()

    def check(model, **options):
        try:
            return qnn.assert_close(qnn.build(model), reference="second", **{"min_sqnr_db": 20, **options})
        except CheckFailed:
            return qnn.test_run.results[-1]

    return check


@pytest.mark.parametrize("mask", [-np.inf, np.finfo(np.float32).min, -1e9])
def test_a_mask_is_left_out_and_hides_no_fault(close, mask):
    def masked(gain):
        def layer(a, run):
            held, scale = (-65536, gain) if run.device == "first" else (mask, 1)
            return np.where(np.arange(8) < 3, held, a * scale)

        return Toy(b=layer, y=lambda b, run: np.exp(b))

    healthy = close(masked(1))
    assert healthy
    assert "12 values beyond the device's range, saturated with the right sign, in b" in str(healthy)
    faulty = close(masked(2))
    assert (faulty.entry, faulty.cause) == ("b", None)


def test_nan_in_a_layer_of_the_reference_is_left_out_and_hides_no_fault(close):
    def undefined(gain):
        def layer(a, run):
            held, scale = (0.5, gain) if run.device == "first" else (np.nan, 1)
            return np.where(np.arange(8) < 3, held, a * scale)

        return Toy(b=layer, y=lambda b, run: np.where(np.arange(8) < 3, 0, b))

    healthy = close(undefined(1))
    assert healthy
    assert "12 values for which the reference has NaN, in b" in str(healthy)
    assert close(undefined(2)).entry == "b"


def beside(huge, gain):
    def layer(value, run):
        return np.where(np.arange(8) < 3, huge, value * (gain if run.device == "first" else 1))

    return layer


def test_values_beside_a_large_mask_are_judged_and_their_layer_is_named(close):
    healthy = close(Toy(b=beside(-1e4, 1)))
    assert (bool(healthy), healthy.warnings) == (True, [])
    faulty = close(Toy(b=beside(-1e4, -1)))
    assert (bool(faulty), faulty.entry, round(faulty.ranking[0].distance.sqnr_db)) == (False, "b", -6)
    assert "scored apart from a mask or other huge values, which would hide the error: 'b' (about 10,000)" in str(
        faulty
    )


def test_wrong_values_beside_a_mild_mask_make_the_pass_hollow(close):
    result = close(Toy(y=beside(-300, -1)))
    assert result
    assert result.hollow == result.warnings
    assert "A mask or other huge values carry the score" in result.hollow[0]
    assert "'y' (SQNR -6.0 dB and cosine -1.00000 in 5 values, beside those of about 300)" in result.hollow[0]


def test_a_mild_mask_in_an_inner_layer_only_draws_a_warning(close):
    result = close(Toy(b=beside(-300, -1), y=lambda b, run: np.abs(b)))
    assert (bool(result), result.hollow) == (True, [])
    assert "are not close: 'b'" in result.warnings[0]


def test_a_layer_with_nothing_to_score_is_not_judged(close):
    result = close(Toy(b=in_fp16(lambda a: np.full(8, -np.inf)), y=lambda b, run: np.exp(b) + np.arange(8)))
    assert "2 of 3 layers" in result.summary
    assert "not judged, with no value left to score: b" in result.details
    assert len(list(plots_of(result))) == 1


def test_overflow_that_does_harm_is_named(close):
    result = close(Toy(b=in_fp16(lambda a: a + np.arange(8) * 1e5), y=lambda b, run: b / 1e4))
    assert (result.entry, result.cause.tensor) == ("y", "b")
    assert ("'b' overflows fp16" in result.summary, "quantization" in str(result)) == (True, False)


def test_overflow_in_a_final_output_fails(close):
    assert "'y' overflows fp16" in close(Toy(y=in_fp16(lambda b: b + np.arange(8) * 1e5))).summary


def test_underflow_that_does_harm_is_named(close):
    def tiny(a, run):
        return (a * 1e-9).astype(np.float16 if run.device == "first" else np.float32)

    assert "at 'b' (tensor b, node b), because 'b' underflows fp16" in close(Toy(b=tiny)).summary
    squares = Toy(
        a=lambda x, run: np.where(np.arange(8) < 2, 1e-4, x),
        b=lambda a, run: np.square(a).astype(np.float16 if run.device == "first" else np.float32),
        y=lambda b, run: np.log(np.float32(b) + 1e-30),
    )
    assert "at 'y' (tensor y, node y), because 'b' underflows fp16" in close(squares).summary
    assert close(Toy(b=lambda a, run: a * (-1e-5 if run.device == "first" else 1e-5))).underflow is None


def test_the_advice_for_underflow_works_as_printed(close):
    def model(scale, epsilon):
        return Toy(
            a=lambda x, run: np.square(x * scale).astype(np.float16 if run.device == "first" else np.float32),
            b=lambda a, run: np.float32(a) * 2,
            y=lambda b, run: (1 + np.arange(8)) / np.sqrt(b + epsilon),
        )

    harmful, harmless = close(model(1e-4, 1e-12)), close(model(1e-4, 1e-4))
    assert "next: scale the model's values up before that tensor" in harmful.details
    assert close(model(10, 1e-12))
    advised = ast.literal_eval(re.search(r"add exclude=(\[.*\])", str(harmless))[1])
    assert advised == ["a", "b"]
    assert close(model(1e-4, 1e-4), exclude=advised)


@pytest.mark.parametrize(
    ("kind", "scores", "verdict", "words"),
    [
        ("TopK", np.sign, "inconclusive", "at 'b', because scores tie in the TopK 'b'"),
        ("TopK", np.argsort, "fail", "the error enters at 'b'"),
        ("RandomUniformLike", np.sign, "pass", "The output 'y' was not judged, because the RandomUniformLike 'b' is"),
    ],
)
def test_a_reference_device_cannot_follow_a_choice(close, monkeypatch, kind, scores, verdict, words):
    monkeypatch.setattr(toy_backend, "Op", lambda name, _, *ends: Op(name, kind if name == "b" else "Toy", *ends))
    result = close(Toy(a=lambda x, run: scores(x), b=on_device(lambda a, run: -a)))
    assert (result.verdict, words in str(result)) == (verdict, True)
    if kind != "TopK":
        assert close(Toy(b=on_device(lambda a, run: -a)), layers=False).verdict == "not_judged"


def test_an_output_that_fails_in_the_twin_is_unjudged_only_in_the_shipped_binary(close, monkeypatch):
    def follow(self, program, outputs):
        opening = Opening("the draw", is_random=True)
        if "b" in {spec.name for spec in program.graph.outputs}:
            return Choices(drawn={"b": opening})
        return Choices(unknown={"y": opening})

    monkeypatch.setattr(Follower, "follow", follow)
    result = close(Toy(y=on_device(lambda b, run: -b)))
    assert "the error enters at 'y'" in result.summary
    assert "not judged, because the draw is random: b, y in the shipped binary" in result.details


def test_no_layer_is_blamed_if_only_the_shipped_binary_fails(close):
    result = close(Toy(y=on_device(lambda b, run: b if run.is_twin else b * 2)))
    assert "only the shipped binary fails, in its output 'y'" in result.summary
    assert (result.entry, round(result.twin_gaps["y"].sqnr_db)) == (None, 6)
    assert result.twin_gap_line in result.details


def test_a_layer_that_passes_is_not_blamed(close):
    result = close(Toy(a=on_device(lambda x, run: x * 1.09), y=on_device(lambda b, run: b * 1.05)))
    assert (result.entry, result.steepest_drop) == ("y", "a")
    assert ("enters" in result.summary, "most is lost earlier, at 'a'" in str(result)) == (False, True)


@pytest.mark.parametrize(("unmapped", "doubted"), [("b", ["b"]), ("a", [])])
def test_the_error_is_not_said_to_enter_behind_an_unmapped_layer(close, monkeypatch, unmapped, doubted):
    def without_one(*arguments):
        return {name: score for name, score in scoring.scores(*arguments).items() if name != unmapped}

    monkeypatch.setattr(closeness, "scores", without_one)
    result = close(Toy(y=on_device(lambda b, run: -b)))
    assert (result.entry, result.unmapped, result.unmapped_before) == ("y", [unmapped], doubted)
    assert ("enters at 'y'" in result.summary) != bool(doubted)
    assert ("after 1 unmapped layer" in result.summary) == bool(doubted)


def test_without_a_twin_no_layer_is_blamed(close):
    result = close(Toy(a=on_device(lambda x, run: -x)), layers=False)
    assert (result.entry, "its output 'y'" in result.summary) == (None, True)


UNDONE = Toy(b=on_device(lambda a, run: -a), y=on_device(lambda b, run: -b))


@pytest.mark.parametrize("choice", [{"exclude": "b"}, {"exclude": ["[b]"]}, {"layers": "a"}])
def test_what_patterns_leave_out_is_stated(close, choice):
    assert close(UNDONE).entry == "b"
    result = close(UNDONE, **choice)
    assert (bool(result), result.excluded, result.hollow) == (True, ["b"], [])
    assert "2 of 3 layers, 4 inputs, 1 shipped output, 1 left out as asked (b)" in result.summary


@pytest.mark.parametrize(
    ("choice", "words"),
    [
        ({"exclude": "c"}, "exclude pattern 'c' matches no layer"),
        ({"layers": ["a", "c"]}, "layers pattern 'c' matches no layer"),
        ({"exclude": "*"}, "nothing to judge"),
        ({"exclude": "y", "layers": False}, "nothing to judge"),
        ({"exclude": 3}, "exclude must be"),
        ({"layers": []}, "layers must be"),
    ],
)
def test_patterns_that_are_refused(close, choice, words):
    with pytest.raises(UsageError, match=words):
        close(Toy(), **choice)


def test_leaving_out_all_outputs_or_all_inner_layers_is_hollow(close):
    assert "only its twin was judged" in close(Toy(), exclude="y").hollow[0]
    assert "No inner layer" in close(Toy(), exclude=["a", "b"]).hollow[0]
