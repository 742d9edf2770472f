from hypothesis import given
from hypothesis import strategies as st

from pytest_qnnval.targets.wakefulness import Wakefulness


def after_answers(round_trip, delays):
    """One heartbeat every 2 s, of which the first is answered as quickly as the link allows."""
    watch = Wakefulness(longest_delay=2)
    for number, delay in enumerate([0, *delays]):
        watch.take_answer(2 * number, round_trip + delay)
    return watch


@given(st.floats(0, 1), st.lists(st.floats(0, 0.4), min_size=1, max_size=300))
def test_a_slow_link_or_a_busy_board_is_awake(round_trip, delays):
    assert not after_answers(round_trip, delays).stood_still(0, 2 * len(delays))


@given(st.floats(0, 0.1), st.lists(st.floats(0.6, 1.8), min_size=4, max_size=300))
def test_many_short_pauses_add_up_but_only_for_their_own_time(round_trip, delays):
    watch, end = after_answers(round_trip, delays), 2 * len(delays)
    assert watch.stood_still(0, end)
    assert not watch.stood_still(end, end + 1)
