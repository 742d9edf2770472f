"""Seeded searches: any way to break a tie is right and no other index is; underflow is named only where it did harm."""

import numpy as np

from pytest_qnnval.accuracy import ties
from pytest_qnnval.accuracy.underflow import explains, is_ruined, underflowed


def in_fp16(values):
    return values.astype(np.float16).astype(np.float64)


def test_every_way_to_break_a_tie_is_right_and_no_other_index_is():
    rng = np.random.default_rng(0)
    for _ in range(500):
        size = int(rng.integers(3, 200))
        count, is_sorted = int(rng.integers(1, size - 1)), rng.random() < 0.7
        levels = rng.integers(0, rng.integers(2, 9), size)
        levels[:2] = -1
        scale = 10 ** rng.uniform(-3, 3)
        scores = (levels - rng.integers(5)) * scale * (1 + rng.uniform(-1e-4, 1e-4, size))
        scores[0] = rng.choice([scores[0], -np.inf, -1e9])
        scores = ties.comparable(scores)
        picked = np.lexsort((rng.random(size), -in_fp16(scores)))[:count]
        picked = picked if is_sorted else rng.permutation(picked)
        place = rng.integers(count)
        faults = [0, 1, size, -1, *([picked[place - 1]] if count > 1 else [])]
        wrong = np.where(np.arange(count) == place, rng.choice(faults), picked)
        for slack in (ties.rounding(scores), ties.unseen_error(scores, count, 0)):
            assert ties.right_rows(scores, picked, slack, is_sorted)
            assert not ties.right_rows(scores, wrong, slack, is_sorted)
        is_open = len(set(np.sort(levels)[-count - 1 :])) <= count
        assert ties.has_ties(scores, count, ties.unseen_error(scores, count, 0)) == is_open


def test_the_best_indices_in_the_wrong_order_are_wrong_if_they_should_be_sorted():
    arguments = (np.array([1.0, 3, 2]), np.array([2, 1]), np.zeros(()))
    assert (ties.right_rows(*arguments), ties.right_rows(*arguments, is_sorted=False)) == (False, True)


def is_named(tensor, held, errors):
    lost = underflowed(tensor, held)
    return lost.any() and (explains(lost, errors) or is_ruined(tensor, held, lost))


def test_underflow_is_named_where_it_did_the_harm_and_nowhere_else():
    rng = np.random.default_rng(1)
    for _ in range(300):
        x = rng.standard_normal((int(rng.integers(2, 9)), 64))
        x[: rng.integers(1, len(x) + 1)] *= 10 ** rng.uniform(-7, -4.2)
        power = np.square(x).mean(-1, keepdims=True)
        with np.errstate(divide="ignore"):
            assert is_named(power, in_fp16(power), x / np.sqrt(in_fp16(power)) - x / np.sqrt(power))

        weights = np.exp(rng.standard_normal(x.shape) * rng.uniform(1, 12))
        weights /= weights.sum(-1, keepdims=True)
        for fault in (weights * 0.5, np.full(x.shape, 0.1), rng.standard_normal(x.shape), np.ones((3, 5))):
            assert not is_named(weights, in_fp16(weights), fault)

        tiny = rng.uniform(1e-5, 3e-5, 64)
        assert not is_named(tiny, in_fp16(2 * tiny), tiny)
