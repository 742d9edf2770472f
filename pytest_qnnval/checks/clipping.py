"""What a check says of inputs and weights that their quantization clips, and what its reference is given."""

from collections.abc import Mapping, Sequence

import numpy as np

from ..artifacts.clipping import Clipping
from ..artifacts.inputs import InputSet
from ..artifacts.tensors import Array, TensorSpec
from ..wording import some

_NOTEWORTHY = 0.01


class ClipWatch:
    """Adds up what is clipped, from one batch of inputs after another."""

    def __init__(self, input_sets: Sequence[InputSet] = ()) -> None:
        self._totals: dict[str, Clipping] = {}
        self._spoilt: dict[str, list[str]] = {}
        self.add(input_sets)

    def add(self, input_sets: Sequence[InputSet]) -> None:
        for input_set in input_sets:
            for name, clipping in input_set.clipping.items():
                self._totals[name] = self._totals[name] + clipping if name in self._totals else clipping
                if clipping.is_much:
                    self._spoilt.setdefault(name, []).append(input_set.label)

    def _finding(self, name: str) -> str:
        found = self._totals[name]
        where = f", above all in {some(self._spoilt[name], 3)}" if name in self._spoilt else ""
        data, kept = (f"{low:.4g} to {high:.4g}" for low, high in (found.data_range, found.kept_range))
        return (
            f"Quantization clips {found.count:,} of the {found.total:,} non-zero values of the input {name!r}{where}: "
            f"they span {data}, and its range is {kept}."
        )

    def hollow_reasons(self) -> list[str]:
        advice = "Such data tests little. Scale it as the model expects, or calibrate the model on data like it."
        return [f"{self._finding(name)} {advice}" for name, found in self._totals.items() if found.is_much]

    def _is_noteworthy(self, name: str) -> bool:
        found = self._totals[name]
        return name in self._spoilt or found.count > max(2, _NOTEWORTHY * found.total)

    def warnings(self) -> list[str]:
        """For clipping that is more than the odd outlier, and too little to make a pass hollow."""
        mild = (name for name, found in self._totals.items() if not found.is_much)
        return [self._finding(name) for name in mild if self._is_noteworthy(name)]

    def outliers(self) -> list[str]:
        """For the clipping that is worth no warning, unless a check has failed."""
        clipped = (name for name, found in self._totals.items() if found.count)
        return [self._finding(name) for name in clipped if not self._is_noteworthy(name)]


def clipping_warnings(input_sets: Sequence[InputSet]) -> list[str]:
    """For a check that does not judge values, and whose pass clipping cannot make hollow."""
    watch = ClipWatch(input_sets)
    return watch.hollow_reasons() + watch.warnings()


def stale_encodings(model: str, clipped_weights: Mapping[str, float]) -> list[str]:
    """A build and its reference lose the same weights, so no comparison of the two shows it."""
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
