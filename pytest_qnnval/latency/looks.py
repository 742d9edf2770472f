"""The rule by which every timing check takes its data: one look and, only if that is inconclusive, one more.

A look is a planned number of measurements, followed by a verdict on all that have been taken so far.
"""

from collections.abc import Callable
from typing import TypeVar

from ..errors import Verdict

T = TypeVar("T")
J = TypeVar("J")


def in_two_looks(
    take: Callable[[list[T]], T], count: int, judge: Callable[[list[T], bool], tuple[Verdict, J]]
) -> tuple[list[T], Verdict, J]:
    """Take `count` measurements and judge them, and if need be as many again. A third look would add false passes.

    `take` is given the measurements so far, and `judge` all of them and whether this is the second look.
    """
    taken: list[T] = []
    for is_second in (False, True):
        for _ in range(count):
            taken.append(take(taken))
        verdict, judged = judge(taken, is_second)
        if verdict is not Verdict.INCONCLUSIVE:
            break
    return taken, verdict, judged
