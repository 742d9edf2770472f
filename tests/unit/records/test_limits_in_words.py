"""A figure is never rounded onto or over the limit that it is judged by."""

import pytest

from pytest_qnnval import Closeness, Verdict
from pytest_qnnval.accuracy.closeness import Distance, Thresholds
from pytest_qnnval.latency.verdicts import Budget
from pytest_qnnval.records.kinds.closeness import LayerDistance
from pytest_qnnval.records.kinds.latency import _line
from pytest_qnnval.wording import beside


@pytest.mark.parametrize(
    ("number", "limit", "text"),
    [(14.96, 15, "14.96"), (15.04, 15, "15.04"), (15.04, 15.02, "15.04"), (15, 15, "15.0"), (14.96, None, "15.0")],
)
def test_digits_are_added_only_where_they_decide(number, limit, text):
    assert beside(number, ".1f", limit) == text


def test_a_cosine_just_under_a_strict_threshold():
    asked = Thresholds(min_sqnr_db=15, min_cosine=0.9999995)
    result = Closeness(verdict=Verdict.FAIL, summary="", reference="net.onnx", thresholds=asked)
    distance = Distance(14.96, 0.999996, None)
    row = LayerDistance(
        layer="y", pair="layers", position=0, reference="y", source=None, distance=distance, within=False
    )
    assert result.how_far(row) == "SQNR 14.96 dB, cosine 0.999996"
    assert result.asked == "min_sqnr_db 15, min_cosine 0.9999995"


def test_a_median_just_over_its_budget():
    budget = Budget(name="median", observed=4.0004, lower=4.00002, upper=4.2, limit=4, verdict=Verdict.FAIL)
    assert _line(budget, False) == "median 4.0004 ms (4.00002 to 4.2), budget 4 ms: fail"
