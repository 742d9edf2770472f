"""What a check says of inputs and weights that their quantization clips, and what its reference is given."""

from collections.abc import Mapping, Sequence

import numpy as np

from ..artifacts.clipping import Clipping
from ..artifacts.inputs import InputSet
from ..artifacts.tensors import Array, TensorSpec
from ..wording import some

_NOTEWORTHY = 0.01


def _span(low: float, high: float) -> str:
    return f"{low:.4g} to {high:.4g}"


class ClipWatch:
    """Adds up the input values that quantization clips, over one batch of inputs after another."""

    def __init__(self, input_sets: Sequence[InputSet] = ()) -> None:
        self._totals: dict[str, Clipping] = {}
        self._spoilt: dict[str, list[str]] = {}
        """For each tensor, the labels of the inputs in which much of it is clipped."""
        self.add(input_sets)

    def add(self, input_sets: Sequence[InputSet]) -> None:
        """Count one more batch."""
        for input_set in input_sets:
            for name, clipping in input_set.clipping.items():
                self._totals[name] = self._totals[name] + clipping if name in self._totals else clipping
                if clipping.is_much:
                    self._spoilt.setdefault(name, []).append(input_set.label)

    def _finding(self, name: str) -> str:
        found = self._totals[name]
        where = f", above all in {some(self._spoilt[name], 3)}" if name in self._spoilt else ""
        return (
            f"Quantization clips {found.count:,} of the {found.total:,} non-zero values of the input {name!r}{where}: "
            f"they span {_span(*found.data_range)}, and its range is {_span(*found.kept_range)}."
        )

    def hollow_reasons(self) -> list[str]:
        """A message for each tensor that is clipped so much that a pass is hollow."""
        advice = "Such data tests little. Scale it as the model expects, or calibrate the model on data like it."
        return [f"{self._finding(name)} {advice}" for name, found in self._totals.items() if found.is_much]

    def _is_noteworthy(self, name: str) -> bool:
        found = self._totals[name]
        return name in self._spoilt or found.count > max(2, _NOTEWORTHY * found.total)

    def warnings(self) -> list[str]:
        """A message for each tensor whose clipping is more than the odd outlier, but does not make a pass hollow."""
        mild = (name for name, found in self._totals.items() if not found.is_much)
        return [self._finding(name) for name in mild if self._is_noteworthy(name)]

    def outliers(self) -> list[str]:
        """A message for each tensor whose clipping is worth no warning, unless a check has failed."""
        clipped = (name for name, found in self._totals.items() if found.count)
        return [self._finding(name) for name in clipped if not self._is_noteworthy(name)]


def clipping_warnings(input_sets: Sequence[InputSet]) -> list[str]:
    """Warnings of clipped inputs, for a check that does not judge values and so cannot be made hollow by them."""
    watch = ClipWatch(input_sets)
    return watch.hollow_reasons() + watch.warnings()


def stale_encodings(model: str, clipped_weights: Mapping[str, float]) -> list[str]:
    """A warning if the model's encodings clip much of its weights.

    A build and its reference lose the same weights, so no comparison of the two shows it.
    """
    if not clipped_weights:
        return []
    shares = ", ".join(f"{share:.0%} of {name!r}" for name, share in clipped_weights.items())
    return [
        f"The encodings of {model} clip much of its weights: {shares}. They may be stale, as when a model is trained "
        "after they were computed. Compute them again with AIMET, and export both files."
    ]


def as_reference_takes(spec: TensorSpec, input_set: InputSet, held: Array) -> Array:
    """An input's real values for a reference: those that the device holds, with what the host cut off put back."""
    clipping = input_set.clipping.get(spec.name)
    if clipping is None or clipping.original is None:
        return held
    return np.asarray(np.load(clipping.original), np.float64).reshape(spec.shape)
