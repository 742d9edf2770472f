"""Whether the indices of a TopK, ArgMax or ArgMin are right, although equal scores leave them open.

Scores and indices have the ranked axis last. The best score is the largest.
"""

import numpy as np

from ..artifacts.tensors import Array
from .ranges import FP16_MAX

_FP16_STEP, _FP16_SMALLEST = 2.0**-10, 2.0**-24
_UNSEEN_STEPS = 4


def comparable(scores: Array) -> Array:
    """Scores as float64. Floats are clipped to fp16's range, beyond which they tie with each other."""
    if scores.dtype.kind != "f":
        return scores.astype(np.float64)
    return np.clip(scores.astype(np.float64), -FP16_MAX, FP16_MAX)


def best_indices(scores: Array, count: int) -> Array:
    """The indices of each row's `count` best scores, the best first, and the earlier of equal ones."""
    return np.argsort(-scores, axis=-1, kind="stable")[..., :count]


def rounding(scores: Array) -> Array:
    """How far from each score another may be that is the same in fp16."""
    return np.asarray(np.abs(scores) * _FP16_STEP + _FP16_SMALLEST)


def unseen_error(scores: Array, count: int, step: float, seen: Array | None = None) -> Array:
    """For each row, how far apart two scores may be that a device ranks either way, where its own are not exposed.

    `step` is that of quantized scores, and `seen` are the scores in a twin.
    """
    best = best_indices(scores, count + 1)
    sizes = np.take_along_axis(scores, best, -1)
    sizes = np.where(np.abs(sizes) < FP16_MAX, sizes, 0)  # a mask says nothing of the other scores' error
    slack = _UNSEEN_STEPS * rounding(sizes).max(-1, keepdims=True) + 1.01 * step
    if seen is not None:
        errors = np.take_along_axis(np.abs(seen - scores), best, -1)
        slack = slack + 2 * np.where(sizes != 0, errors, 0).max(-1, keepdims=True)
    return np.asarray(slack)


def right_rows(scores: Array, picked: Array, slack: Array, is_sorted: bool = True) -> Array:
    """For each row, whether its indices are distinct and lead to the best scores, each within `slack`.

    `slack` is for each row or for each score.
    """
    inside = np.clip(picked, 0, scores.shape[-1] - 1)
    best = best_indices(scores, picked.shape[-1])
    found = np.take_along_axis(scores, inside, -1)
    if not is_sorted:
        found = -np.sort(-found, axis=-1)
    allowed = np.take_along_axis(np.broadcast_to(slack, scores.shape), best, -1)
    is_best = np.abs(found - np.take_along_axis(scores, best, -1)) <= allowed
    is_distinct = (np.diff(np.sort(picked, axis=-1), axis=-1) != 0).all(-1)
    return np.asarray((is_best & (inside == picked)).all(-1) & is_distinct)


def has_ties(scores: Array, count: int, slack: Array) -> bool:
    """Whether other indices than the best would be right too."""
    top = np.take_along_axis(scores, best_indices(scores, count + 1), -1)
    return bool((np.abs(np.diff(top, axis=-1)) <= slack).any())
