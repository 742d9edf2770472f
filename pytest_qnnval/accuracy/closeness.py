"""How close layers are to a reference that they need not equal, and where the error enters."""

from collections.abc import Collection, Mapping, Sequence

import msgspec
import numpy as np

from ..artifacts.manifest import Op, layers_of
from ..artifacts.quantize import in_steps
from ..artifacts.tensors import Array, TensorSpec
from .difference import SQNR_LIMIT_DB, UNBOUNDED, Similarity
from .huge_values import WRONG_DB, Standing, has_huge, rests_of
from .ranges import Excess

_HARMLESS_DB = 40.0


class Distance(msgspec.Struct, frozen=True):
    """How far a tensor is from the reference's."""

    sqnr_db: float
    cosine: float
    steps: float | None
    """The largest error in the layer's own quantization steps, if it is quantized."""

    @property
    def has_zero_reference(self) -> bool:
        """Whether the reference is all zeros and the tensor is not. Only that or infinity gives the lowest SQNR."""
        return self.sqnr_db == -SQNR_LIMIT_DB and self.cosine > -1


class Thresholds(msgspec.Struct, frozen=True, omit_defaults=True):
    """The limits on a tensor's distance. One that is None does not apply."""

    min_sqnr_db: float | None = None
    min_cosine: float | None = None
    max_steps: float | None = None

    def met_by(self, found: Distance) -> bool | None:
        """Whether a distance is within every threshold that applies to it. None if none does."""
        held = []
        if self.min_sqnr_db is not None:
            held.append(found.sqnr_db >= self.min_sqnr_db)
        if self.min_cosine is not None:
            held.append(found.cosine >= self.min_cosine)
        if self.max_steps is not None and found.steps is not None:
            held.append(found.steps <= self.max_steps)
        return all(held) if held else None

    @property
    def cannot_fail(self) -> bool:
        """Whether even the worst possible distance meets them."""
        return bool(self.met_by(Distance(-SQNR_LIMIT_DB, -1.0, UNBOUNDED)))


def distance(spec: TensorSpec, expected: Array, observed: Array) -> Distance:
    """The distance between two flat arrays of real values, both in the layer's layout."""
    similarity = Similarity()
    similarity.add(expected, observed)
    steps = None
    if spec.quantization:
        errors = np.nan_to_num(in_steps(spec, np.abs(observed - expected)), nan=UNBOUNDED, posinf=UNBOUNDED)
        steps = round(float(errors.max()), 2)
    return Distance(similarity.sqnr_db, similarity.cosine, steps)


class RestDistance(msgspec.Struct, frozen=True):
    """How far those values of a tensor are from the reference's that lie far below its huge ones, such as a mask."""

    huge: float
    """How large the huge values are."""
    count: int
    distance: Distance
    standing: Standing

    @property
    def can_fail(self) -> bool:
        """Whether it counts towards the verdict, and not only towards a warning."""
        return self.standing == "judged"

    def misses(self, thresholds: Thresholds) -> bool:
        """Whether it is out of bounds or, if no threshold applies to it, plainly wrong."""
        is_met = thresholds.met_by(self.distance)
        # Steps alone say nothing here, because the huge values set their size.
        return self.distance.sqnr_db < WRONG_DB if is_met is None else not is_met


def rest_distances(spec: TensorSpec, expected: Array, observed: Array) -> list[RestDistance]:
    """The distance of each of a tensor's rests that is not sound."""
    if not has_huge(expected):
        return []
    found = []
    for rest in rests_of(spec, [(expected, observed)]):
        if rest.standing != "sound":
            similarity = Similarity.of(rest.sums)
            apart = Distance(similarity.sqnr_db, similarity.cosine, None)
            found.append(RestDistance(rest.huge, int(rest.sums.count), apart, rest.standing))
    return found


def worst_of(found: Sequence[Distance]) -> Distance:
    """The worst of each measure, which need not come from one distance."""
    steps = [each.steps for each in found if each.steps is not None]
    return Distance(
        sqnr_db=min(each.sqnr_db for each in found),
        cosine=min(each.cosine for each in found),
        steps=max(steps, default=None),
    )


def entry_point(ops: Sequence[Op], sqnr_db: Mapping[str, float], first_failing: str, floor_db: float | None) -> str:
    """Among the first failing layer and its ancestors, the one whose SQNR lies furthest below that of its inputs.

    Error grows with depth, so neither the worst layer nor the first to cross a threshold need be its source.
    """
    ceiling = max(_HARMLESS_DB, (floor_db or 0) + 10)
    inherited: dict[str, float] = {}
    drops: dict[str, float] = {}
    for op in ops:
        before = min((inherited.get(name, ceiling) for name in op.inputs), default=ceiling)
        for name in op.outputs:
            inherited[name] = min(ceiling, sqnr_db.get(name, before))
            drops[name] = before - inherited[name]
    lineage = {first_failing}
    for op in reversed(ops):
        if lineage.intersection(op.outputs):
            lineage.update(op.inputs)
    steepest = max((name for name in drops if name in lineage), key=drops.__getitem__, default=first_failing)
    return steepest if drops.get(steepest, 0) > 0 else first_failing


def harmful_excess(
    ops: Sequence[Op], excess: Mapping[str, Excess], scored: Collection[str], failing: str
) -> str | None:
    """The tensor whose values beyond range explain a failing one: itself, or the start of a chain that leads to it.

    A chain ends at a scored tensor that holds no such values, since whatever lay before that did no harm.
    """
    chain, found = {failing}, None
    for op in reversed(ops):
        for name in chain.intersection(op.outputs):
            is_harmful = name in excess and excess[name].harm
            if is_harmful:
                found = name
            if is_harmful or name == failing or name not in scored:
                chain.update(op.inputs)
    produced = set(layers_of(ops))
    for name in excess:
        # An input of the graph comes before any layer. Without recorded ops, any tensor may start the chain.
        starts_chain = name not in produced and (name in chain or not ops)
        if starts_chain and excess[name].harm:
            return name
    return found
