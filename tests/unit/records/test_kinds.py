from typing import get_args

import pytest

from pytest_qnnval.records.results import AnyResult, Hashed, Result, Run


def kinds(base=Result):
    return [each for kind in base.__subclasses__() for each in (kind, *kinds(kind)) if each is not Hashed]


@pytest.mark.parametrize("kind", kinds(), ids=lambda kind: kind.__name__)
def test_a_kind_has_a_diff_and_words_or_says_why_not(kind):
    assert ("diff" in vars(kind)) != bool(kind.has_no_diff_because)
    assert kind.has_no_diff_because or any(name.startswith("describe") for name in vars(kind))
    assert kind is Run or kind in get_args(AnyResult), "a record could not hold it"
