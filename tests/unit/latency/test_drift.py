"""A search of seeded series: a step or a creep is found and dated, and noise alone raises no alarm."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from pytest_qnnval.latency.drift import Reading, find_growth


def growth(values, fraction=0.1, is_noisy=True):
    return find_growth([Reading(value, value, value) for value in values], fraction, is_noisy)


def noisy(seed, levels, noise):
    return np.asarray(levels) * np.exp(noise * np.random.default_rng(seed).standard_normal(len(levels)))


def test_flat_series_rarely_alarm_and_creeping_ones_nearly_always_do():
    for noise in (0.005, 0.02):
        flat = [growth(noisy(seed, np.ones(30), noise)) for seed in range(300)]
        creeping = [growth(noisy(seed, 1.01 ** np.arange(30), noise)) for seed in range(300)]
        assert sum(map(bool, flat)) <= 3
        assert sum(map(bool, creeping)) >= 285


@given(st.integers(0, 1000), st.integers(2, 40), st.data())
def test_a_step_is_dated_however_late_it_comes(seed, nights, data):
    began = data.draw(st.integers(1, nights - 1))
    found = growth(noisy(seed, np.where(np.arange(nights) < began, 1, 1.3), 0.005))
    assert (found.began, round(found.now / found.before, 1)) == (began, 1.3)


@given(st.integers(0, 1000), st.integers(5, 20))
def test_a_creep_is_dated_within_a_few_runs(seed, began):
    found = growth(noisy(seed, 1.04 ** np.maximum(0, np.arange(30) - began + 1), 0.005))
    assert (abs(found.began - began) <= 3, found.is_step) == (True, False)


@given(st.lists(st.floats(0.1, 100), min_size=2, max_size=20))
def test_an_exact_figure_alarms_just_if_it_is_above_its_best(values):
    best = min(values[:-1])
    assert bool(growth(values, is_noisy=False)) == (values[-1] - best > 0.1 * best)


def test_what_came_back_or_improved_is_no_growth():
    assert not growth(noisy(0, [1] * 10 + [2] * 10 + [1], 0.005))
    assert not growth(noisy(0, [2] * 10 + [1] * 10, 0.005))
    assert growth(noisy(0, [2] * 10 + [1] * 10 + [1.5], 0.005)).began == 20


def test_one_lucky_night_is_no_level_and_flapping_hides_no_doubling():
    assert not growth(noisy(0, [4] * 11 + [3.5] + [4] * 18, 0.005))
    assert growth([4, 4, 8, 4, 8, 4, 8, 8, 8, 8])


def test_a_short_series_goes_by_its_bounds():
    assert not find_growth([Reading(1, 0.9, 1.1), Reading(1.2, 1.1, 1.3)], 0.1, is_noisy=True)
    assert find_growth([Reading(1, 0.99, 1.01), Reading(1.2, 1.19, 1.21)], 0.1, is_noisy=True)
