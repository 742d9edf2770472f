import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom

from pytest_qnnval.errors import Verdict
from pytest_qnnval.latency.bounds import bounds, fewest_samples, ranks
from pytest_qnnval.latency.plan import Plan, fit
from pytest_qnnval.latency.ranking import pareto, race, slowdown_in_looks
from pytest_qnnval.latency.steady import analyse
from pytest_qnnval.latency.verdicts import measure_in_looks, overall
from testbed.timings import Device, Trials


def noisy(count=320, seed=0):
    return 1000 * np.exp(0.02 * np.random.default_rng(seed).standard_normal(count))


def measure(shape, limits, count=20):
    return measure_in_looks(
        lambda earlier: analyse(list(noisy(seed=len(earlier)) * shape(len(earlier))), earlier), count, limits
    )


@given(st.integers(1, 20_000), st.sampled_from([0.5, 0.9, 0.99]), st.sampled_from([0.05, 0.025, 0.05 / 3]))
def test_ranks_agree_with_scipy(count, quantile, alpha):
    lower, upper = int(binom.ppf(alpha, count, quantile)), int(binom.ppf(1 - alpha, count, quantile)) + 1
    assert ranks(count, quantile, alpha) == (lower or None, upper if upper <= count else None)


def test_the_fewest_samples_for_a_bound():
    fewest = fewest_samples(0.99)
    assert (bounds(range(fewest - 1), 0.99).upper, bounds(range(fewest), 0.99).upper) == (None, fewest - 1)


def test_a_slow_start_is_found_from_the_data():
    series = analyse(list(noisy() * np.where(np.arange(320) < 60, 2, 1)))
    assert (series.warmup, series.unsteady) == (60, None)


@pytest.mark.parametrize("slow", [slice(40, None), slice(280, None), slice(40, 110)])
def test_a_slowdown_is_never_cut_away_as_warm_up(slow):
    samples = noisy()
    samples[slow] *= 1.8
    series = analyse(list(samples))
    assert (series.warmup <= 15, series.unsteady) == (True, "throttling")


def test_drift_within_and_across_launches():
    assert analyse(list(noisy() * np.linspace(1, 1.12, 320))).unsteady == "drift"
    assert measure(lambda number: 1 + 0.006 * number, {})[0][-1].unsteady == "drift"


def test_throttling_blocks_a_pass_only_where_it_threatens_the_budget():
    def late_step(number):
        return np.where(np.arange(320) < 250, 1, 1.8)

    assert overall(measure(late_step, {"median": 2})[1]) is Verdict.PASS
    launches, budgets = measure(late_step, {"median": 1.5})
    assert (len(launches), budgets[0].verdict) == (40, Verdict.INCONCLUSIVE)
    assert "soak_s" in budgets[0].note


def test_a_budget_on_the_boundary_gets_one_second_look_and_says_what_would_settle_it():
    launches, budgets = measure(lambda number: 1.02 if number % 2 else 0.98, {"median": 1})
    assert (len(launches), overall(budgets)) == (40, Verdict.INCONCLUSIVE)
    assert f"one of {budgets[0].upper:.4g} ms would pass" in budgets[0].note


def test_outliers_are_never_trimmed():
    assert overall(measure(lambda number: np.where(np.arange(320) % 30 == 29, 9, 1), {"p99": 2})[1]) is Verdict.FAIL


def test_stalls_in_a_long_warm_up_block_a_p99_that_they_threaten():
    def stalls(number):
        place = np.arange(320)
        return np.where((place >= 30) & (place <= 130) & (place % 10 == 0), 10, np.where(place < 150, 1.2, 1))

    launches, budgets = measure(stalls, {"median": 1.3, "p99": 3})
    assert (len(launches), budgets[0].verdict, budgets[1].verdict) == (40, Verdict.PASS, Verdict.INCONCLUSIVE)
    assert "of long warm-up counted, the p99 may be 10" in budgets[1].note
    assert overall(measure(stalls, {"p99": 11})[1]) is Verdict.PASS


def test_a_few_launches_cannot_hide_a_tail_in_their_warm_up():
    def two_slow_starts(number):
        return np.where(np.arange(320) < (30 if number < 2 else 0), 5, 1)

    assert "2 launches is clearly over" in measure(two_slow_starts, {"p99": 2})[1][1].note


def slow_starter(scale=1.0):
    """Its steady median is `scale` ms, and that of the whole launch is 8% more."""
    return analyse([scale * time for time in [2000] * 45 + [920, 1000, 1000, 1080, 1080] * 11])


def test_a_long_warm_up_blocks_a_median_a_slowdown_and_a_gain_that_rest_on_dropping_it():
    def verdict(limit):
        return overall(measure_in_looks(lambda earlier: slow_starter(), 6, {"median": limit})[1])

    assert (verdict(1.05), verdict(1.1)) == (Verdict.INCONCLUSIVE, Verdict.PASS)
    flat = analyse([1000] * 100)
    assert slowdown_in_looks(lambda mine: slow_starter() if mine else flat, 6, 0.05)[0] is Verdict.INCONCLUSIVE
    assert slowdown_in_looks(lambda mine: flat if mine else slow_starter(), 6, 0.05)[0] is Verdict.PASS
    outcome = race(lambda p: slow_starter(0.95) if p else flat, [6], [6])
    assert (outcome.winner, outcome.slow_starters) == (None, (6,))
    assert race(lambda p: slow_starter(0.8) if p else flat, [6], [6]).winner == 6


def test_plans_scale_to_their_time_limit():
    assert fit(Plan(), 0.001, 0.3) == (20, 320)
    assert fit(Plan(), 0.05, 1) == (20, 100)
    assert fit(Plan(), 1, 1) == (6, 19)
    assert fit(Plan(launches=9, samples=500), 1, 1) == (9, 500)


def test_turns_cancel_drift():
    clock = iter(np.linspace(1, 1.2, 80))
    assert slowdown_in_looks(lambda is_candidate: analyse([next(clock)] * 4), 20, 0.01)[0] is Verdict.PASS
    assert (
        slowdown_in_looks(lambda is_candidate: analyse([1.02 if is_candidate else 1] * 4), 20, 0.01)[0] is Verdict.FAIL
    )


def test_pareto():
    assert pareto({0: (2, 2), 1: (1, 3), 2: (3, 1), 3: (2, 3), 4: (2, 2)}) == {0, 1, 2, 4}


def test_a_sample_of_the_simulation():
    trials = Trials(Device(0.05, 0.5, 0.02))
    for should_hold in (
        trials.healthy_passes,
        trials.throttling_is_reported,
        trials.gain_is_found,
        trials.harmless_warmup_passes,
    ):
        assert sum(should_hold() for _ in range(20)) >= 19
    for should_not in (
        trials.slow_median_passes,
        trials.wide_tail_passes,
        trials.spiky_tail_passes,
        trials.tail_in_warmup_passes,
    ):
        assert not any(should_not() for _ in range(20))
