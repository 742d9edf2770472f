"""Searches in both directions: huge values hide no wrong output, and no sound output is failed for its range."""

from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from pytest_qnnval.accuracy.closeness import Thresholds
from pytest_qnnval.accuracy.difference import measure_difference
from pytest_qnnval.artifacts.quantize import quantize
from pytest_qnnval.artifacts.tensors import Quantization, TensorSpec
from pytest_qnnval.checks.accuracy.references import Reference
from pytest_qnnval.checks.accuracy.scoring import scores

LOWEST = float(np.finfo(np.float32).min)
LEVELS = [-100, -1e3, -1e4, -65504, -1e9, LOWEST, -np.inf, np.inf, 255, 9999, 30000]
FAULTS = {
    "negated": lambda values, random: -values,
    "zeroed": lambda values, random: 0 * values,
    "doubled": lambda values, random: 2 * values,
    "noisy": lambda values, random: values + random.choice([-1, 1], values.size) * np.sqrt(np.mean(values**2)),
}
ASKED = [Thresholds(min_sqnr_db=20), Thresholds(min_sqnr_db=40, min_cosine=0.999)]
seeds, sizes = st.integers(0, 2**32), st.sampled_from([4, 16, 64, 1000, 20000])


def held_as(kind, reference, values):
    """The description and elements of a device's tensor. A quantized one has room for both sides."""
    if kind == "fp16":
        rounded = np.clip(values, -65504, 65504).astype(np.float16)
        return TensorSpec("y", "float32", values.shape), rounded.astype(np.float32)
    if kind == "int32":
        return TensorSpec("y", kind, values.shape), values.astype(np.int32)
    low, high = min(reference.min(), values.min(), 0), max(reference.max(), values.max(), 1e-3)
    scale = float(high - low) / (2 ** int(kind.removeprefix("ufixed")) - 1)
    spec = TensorSpec("y", kind, values.shape, Quantization((scale,), (round(low / scale),)))
    return spec, quantize(spec, values)


def outcome(kind, expected, observed, thresholds):
    spec, elements = held_as(kind, expected, observed)
    program = SimpleNamespace(graph=SimpleNamespace(outputs=[spec]))
    build = SimpleNamespace(shipped=program, twins=(), notes=SimpleNamespace(ops=()))
    outputs = SimpleNamespace(hashes=[{}], files={(0, "y"): SimpleNamespace(read_bytes=elements.tobytes)})
    score = scores(build, program, Reference("", {"y": "y"}, lambda *_: expected, set()), outputs)["y"]
    if not thresholds.met_by(score.distance):
        return "fails"
    if (rest := score.hidden(thresholds)) is None:
        return "passes"
    return "warns" if rest.standing == "drowned" else "is hollow"


@st.composite
def masked_outputs(draw, levels=LEVELS):
    """An output with huge values, as it should be and with all its other values wrong."""
    random, size = np.random.default_rng(draw(seeds)), draw(sizes)
    real = random.normal(size=size) * draw(st.sampled_from([0.05, 1, 4]))
    count = int(np.clip(size * draw(st.sampled_from([0, 0.1, 0.5, 0.9, 1])), 1, size - 2))
    is_huge = random.permutation(size) < count
    huge = random.choice(draw(st.lists(st.sampled_from(levels), min_size=1, max_size=3)), size)
    style = draw(st.sampled_from(["filled", "added", "channel"]))
    if style == "added":
        huge = huge + real
    if style == "channel":
        assume(size - count >= max(16, size / 2))
        huge = random.normal(size=size) * draw(st.sampled_from([1e3, 1e4]))
        assume(np.abs(huge[is_huge]).max() >= 100)
    wrong = real.copy()
    wrong[~is_huge] = FAULTS[draw(st.sampled_from(list(FAULTS)))](real[~is_huge], random)
    return SimpleNamespace(right=np.where(is_huge, huge, real), wrong=np.where(is_huge, huge, wrong))


@settings(max_examples=500)
@given(masked_outputs(), st.sampled_from(ASKED))
def test_huge_values_hide_no_wrong_float_output(output, thresholds):
    assert outcome("fp16", output.right, output.wrong, thresholds) != "passes"


@settings(max_examples=300)
@given(masked_outputs([-100, -1e3, -1e4, 9999]), st.sampled_from(["ufixed8", "ufixed16"]), st.sampled_from(ASKED))
def test_huge_values_hide_no_wrong_quantized_output(output, kind, thresholds):
    step = held_as(kind, output.right, output.wrong)[0].quantization.scales[0]
    errors = np.abs(output.wrong - output.right)
    assume(np.count_nonzero(errors) >= 8 or errors.max() > 4 * step)  # a few values that are a step off are noise
    assert outcome(kind, output.right, output.wrong, thresholds) != "passes"


@given(seeds, sizes, st.sampled_from([-100, 9999, 50256, 2**31 - 1]), st.sampled_from(ASKED))
def test_padding_hides_no_wrong_ids(seed, size, padding, thresholds):
    ids, is_padding = np.random.default_rng(seed).integers(1, 10, size), np.arange(size) >= size // 2
    right, wrong = (np.where(is_padding, padding, each).astype(float) for each in (ids, ids + 5))
    assert outcome("int32", right, wrong, thresholds) != "passes"


@settings(max_examples=500)
@given(masked_outputs())
def test_huge_values_carry_no_figure_that_a_waiver_rests_on(output):
    spec = TensorSpec("y", "float32", output.right.shape)
    found = measure_difference(spec, *(side.astype(np.float32).tobytes() for side in (output.right, output.wrong)))
    assert found.sqnr_db < 20
    assert found.fp16_steps > 100


@settings(max_examples=300)
@given(masked_outputs([-100, -1e3, -1e4, -65504, -1e9, -np.inf, 9999]), st.sampled_from(ASKED))
def test_a_sound_masked_output_passes_without_a_word(output, thresholds):
    assert outcome("fp16", output.right, output.right, thresholds) == "passes"


def softmax(logits):
    powers = np.exp(logits - logits.max())
    return powers / powers.sum()


def boxes_and_scores(logits):
    is_box = np.arange(logits.size) % 4 > 0
    return np.where(is_box, 1920, 1) / (1 + np.exp(np.where(is_box, -logits, 4 - 2 * logits)))


HEADS = {
    "linear": lambda x, scale: x * scale,
    "relu": lambda x, scale: np.maximum(x, 0) * scale,
    "sparse": lambda x, scale: np.maximum(x - 1.5, 0) * scale,
    "silu": lambda x, scale: x * scale / (1 + np.exp(np.clip(-x * scale, -50, 50))),
    "softmax": lambda x, scale: softmax(8 * x),
    "scaled softmax": lambda x, scale: softmax(8 * x) * scale,
    "heavy tail": lambda x, scale: np.exp(2 * x) * np.sqrt(scale) / 10,
    "cubic": lambda x, scale: x**3 * scale / 20,
    "boxes": lambda x, scale: boxes_and_scores(x),
}


@settings(max_examples=1500)
@given(
    seeds,
    sizes,
    st.sampled_from(list(HEADS)),
    st.sampled_from([1, 100, 3000, 10000]),
    st.sampled_from(["fp16", "ufixed8", "ufixed16"]),
    st.sampled_from(ASKED),
)
def test_a_sound_output_of_wide_range_is_never_failed(seed, size, head, scale, kind, thresholds):
    """The device's error enters before the last op, so it is not in proportion to each value."""
    random = np.random.default_rng(seed)
    logits = random.normal(size=size)
    noise = random.normal(size=size) * (0.02 if kind == "ufixed8" else 0.001)
    expected, observed = HEADS[head](logits, scale), HEADS[head](logits + noise, scale)
    assume(1e-3 < np.abs(expected).max() < 60000)
    spec, elements = held_as(kind, expected, observed)
    held = (
        (elements + float(spec.quantization.offsets[0])) * spec.quantization.scales[0]
        if spec.quantization
        else elements
    )
    assume(np.sum((expected - held) ** 2) < np.sum(expected**2) / 10 ** (thresholds.min_sqnr_db / 10 + 0.1))
    assert outcome(kind, expected, observed, thresholds) != "fails"


@given(seeds, st.sampled_from([64, 1000]), st.sampled_from([2, 6, 30]), st.sampled_from([255, 1920, 10000]))
def test_a_scaled_sigmoid_is_not_failed_for_an_error_of_one_size_throughout(seed, size, gain, scale):
    """The HTP's fp16 Sigmoid is off by about 0.002, however small its result."""
    random = np.random.default_rng(seed)
    exact = 1 / (1 + np.exp(gain * random.normal(size=size)))
    computed = exact + random.normal(size=size) * 0.002
    assert outcome("fp16", exact * scale, computed * scale, ASKED[1]) in ("passes", "warns")


@pytest.mark.parametrize(("mask", "verdict"), [(-100, "is hollow"), (-1e3, "fails"), (-1e4, "fails"), (30000, "fails")])
def test_a_mask_of_a_thousand_or_more_lets_the_rest_fail(mask, verdict):
    real = np.linspace(-1, 1, 16)
    right, wrong = (np.append(side, [mask] * 16) for side in (real, -real))
    assert outcome("fp16", right, wrong, Thresholds(min_sqnr_db=30)) == verdict
