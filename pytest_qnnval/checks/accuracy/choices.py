"""Having a reference follow a device where more than one result is right, so that later layers are still judged."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ...accuracy import ties
from ...artifacts.inputs import InputSet
from ...artifacts.manifest import Op
from ...artifacts.programs import Program
from ...artifacts.tensors import Array
from ...backends.protocol import Build
from ...compile.onnx_functions import load_exposing
from ...records.kinds.closeness import Opening
from ...runners.executor import Outputs
from ..context import Context
from .interface import feeding
from .onnx_source import OnnxReference, ask_worker
from .open_nodes import OpenNode, computed_from, has_open_ops, is_random, is_ranking, open_nodes
from .references import Reference, real_tensor

_NO_SLACK = np.zeros(())


@dataclass
class Choices:
    """What ties and random draws mean for the tensors of one program."""

    indices: set[str] = field(default_factory=set)
    """The tensors of indices that were held to their scores."""
    tied: list[str] = field(default_factory=list)
    """Those in which the device broke a tie otherwise than the reference."""
    wrong: dict[str, list[int]] = field(default_factory=dict)
    """Those that the device's own scores refute, each with the numbers of the inputs."""
    drawn: dict[str, Opening] = field(default_factory=dict)
    """The tensors of random values."""
    unknown: dict[str, Opening] = field(default_factory=dict)
    """The tensors that follow from a choice which the reference could not follow."""


class Follower:
    """Makes a reference break ties and draw random values as the device did, in one program after another.

    A choice that a program does not expose stays as its twin made it.
    """

    def __init__(self, context: Context, build: Build, reference: Reference, input_sets: Sequence[InputSet]) -> None:
        self._context, self._build, self._reference, self._input_sets = context, build, reference, input_sets
        self._numbers = range(len(input_sets))
        self._nodes: list[OpenNode] = []
        self._given: list[str] = []
        """The tensors of the reference that are replaced by the device's values."""
        self._twin_scores: dict[OpenNode, list[Array]] = {}
        if not isinstance(reference, OnnxReference):
            return
        if build.notes.ops and not has_open_ops(build.notes.ops):
            return
        self._request = reference.request
        judged, given = self._request["outputs"], self._request["inputs"]
        graph = load_exposing(Path(self._request["model"]), judged).graph
        computed = feeding(graph, judged, given).difference(given)
        self._nodes = [node for node in open_nodes(graph) if node.result in computed]
        needed = []
        for node in self._nodes:
            needed += [name for name in (node.result, node.scores) if name]
        # Further tensors come last, so that the reference finds its own where they were.
        self._wanted = list(dict.fromkeys([*judged, *needed]))
        if self._wanted != judged:
            self._run()

    def follow(self, program: Program, outputs: Outputs) -> Choices:
        """Compute the reference again with the choices that one run made, and say what they mean for its tensors."""
        if not isinstance(self._reference, OnnxReference):
            return Choices(unknown=self._left_open_by_ops())
        found = Choices()
        for node in self._nodes:
            layers = self._layers_of(program, self._mapped_to(node.copies))
            held = self._on_device(program, outputs, layers, node.result)
            scores = self._own_scores(program, outputs, node)
            is_drawn = node.scores is None
            if held is None:
                if is_drawn or self._may_tie(node):
                    found.unknown |= dict.fromkeys(self._mapped_to(node.later), Opening(node.label, is_random=is_drawn))
            elif is_drawn:
                found.drawn |= dict.fromkeys(layers, Opening(node.label, is_random=True))
                self._give(node, held)
            else:
                self._follow_ranking(node, layers, held, scores, found)
        return found

    def _mapped_to(self, tensors: Collection[str]) -> list[str]:
        """The layers that stand for these tensors of the reference."""
        return [layer for layer, origin in self._reference.origins.items() if origin in tensors]

    def _run(self) -> None:
        """Compute the reference again, with the device's values for the tensors that are given."""
        ask_worker(self._context, {**self._request, "outputs": self._wanted, "given": self._given})

    def _tensor(self, name: str, number: int) -> Array:
        """A tensor of the reference for one input, as it was last computed."""
        return np.asarray(np.load(Path(self._request["folder"], f"out-{number}-{self._wanted.index(name)}.npy")))

    def _give(self, node: OpenNode, values: Sequence[Array]) -> bool:
        """Compute the reference again with these results of a node. False if it has them already."""
        own = [self._tensor(node.result, number) for number in self._numbers]
        values = [new.reshape(old.shape).astype(old.dtype) for new, old in zip(values, own, strict=True)]
        if all(map(np.array_equal, values, own)):
            return False
        if node.result not in self._given:
            self._given.append(node.result)
        for number, each in enumerate(values):
            np.save(Path(self._request["folder"], f"given-{number}-{self._given.index(node.result)}.npy"), each)
        self._run()
        return True

    def _layers_of(self, program: Program, names: Sequence[str]) -> list[str]:
        """Those of these layers that a program exposes, in graph order."""
        exposed = {spec.name for spec in program.graph.outputs}.intersection(names)
        return [name for name in self._build.layer_order() if name in exposed]

    def _on_device(self, program: Program, outputs: Outputs, layers: Sequence[str], tensor: str) -> list[Array] | None:
        """The device's values of a reference's tensor, by input, from the first of these layers with a known layout."""
        specs = {spec.name: spec for spec in program.graph.outputs}
        own = self._tensor(tensor, 0)
        for layer in layers:
            spec, expected = specs[layer], self._reference.values(0, layer, True)
            has_shape = expected.shape == spec.shape or expected.size == 1
            if spec.size != own.size or not has_shape or (spec.quantization and own.dtype.kind != "f"):
                continue
            held = [real_tensor(spec, outputs.files[number, layer]) for number in self._numbers]
            source = self._build.notes.sources.get(layer)
            if source:
                shape = self._tensor(self._reference.origins[layer], 0).shape
                return [source.restore(each, shape).reshape(own.shape) for each in held]
            if np.array_equal(expected.ravel(), own.ravel()):
                return [each.reshape(own.shape) for each in held]
        return None

    def _own_scores(self, program: Program, outputs: Outputs, node: OpenNode) -> list[Array] | None:
        """The very scores that the device ranked, if the program exposes them or takes them as an input."""
        if node.scores is None:
            return None
        sources = self._build.notes.sources
        ranked = [op.inputs[0] for op in self._build.notes.ops if op.inputs and is_ranking(op.type)]
        ranked = [name for name in ranked if name in sources and node.scores in sources[name].names]
        if any(spec.name in ranked and not spec.quantization for spec in program.graph.inputs):
            return [self._tensor(node.scores, number) for number in self._numbers]
        layers = self._layers_of(program, [name for name in ranked if name in self._reference.origins])
        scores = self._on_device(program, outputs, layers, node.scores)
        if scores:
            self._twin_scores[node] = scores
        return scores

    def _rows(self, node: OpenNode, scores: Array) -> Array:
        """Scores with the ranked axis last, and signed so that the largest is the best."""
        return node.sign * node.in_rows(ties.comparable(scores), scores.shape)

    def _slack(self, node: OpenNode, number: int, scores: Array, count: int) -> Array:
        """How far apart two scores may be that the device ranks either way, if it does not expose its own."""
        if scores.dtype.kind != "f":
            return _NO_SLACK
        seen = None
        if node in self._twin_scores:
            seen = self._rows(node, self._twin_scores[node][number])
        return ties.unseen_error(self._rows(node, scores), count, node.step, seen)

    def _may_tie(self, node: OpenNode) -> bool:
        """Whether, for any input, other indices than the reference's would be right too."""
        assert node.scores
        for number in self._numbers:
            scores = self._tensor(node.scores, number)
            count = node.in_rows(self._tensor(node.result, number), scores.shape).shape[-1]
            is_shuffled = count > 1 and not node.is_sorted
            if is_shuffled or ties.has_ties(self._rows(node, scores), count, self._slack(node, number, scores, count)):
                return True
        return False

    def _follow_ranking(
        self, node: OpenNode, layers: list[str], held: list[Array], own_scores: list[Array] | None, found: Choices
    ) -> None:
        """Give the reference each row of the device's indices that is right. It keeps its own best for the others."""
        assert node.scores
        taken = []
        is_tied = False
        for number in self._numbers:
            scores = self._tensor(node.scores, number)
            picked = node.in_rows(held[number], scores.shape).astype(np.int64)
            best = ties.best_indices(self._rows(node, scores), picked.shape[-1])
            is_best = (picked == best).all(-1)
            if own_scores:
                is_right = self._right_by_own_scores(node, own_scores[number].astype(scores.dtype), picked)
                if not (is_right | is_best).all():
                    found.wrong.setdefault(layers[0], []).append(number)
            else:
                is_right = self._right_by_other_scores(node, number, scores, picked)
            if (is_right & ~is_best).any():
                is_tied = True
            followed = np.where(is_right[..., None], picked, best)
            taken.append(np.moveaxis(followed, -1, node.axis))
        found.indices.update(layers)
        has_changed = self._give(node, taken)
        if has_changed and is_tied:
            found.tied.append(layers[0])

    def _right_by_own_scores(self, node: OpenNode, scores: Array, picked: Array) -> Array:
        """For each row, whether the picked indices are right for the very scores that the device ranked."""
        rows = self._rows(node, scores)
        slack = ties.rounding(rows) if scores.dtype.kind == "f" else _NO_SLACK
        return ties.right_rows(rows, picked, slack, node.is_sorted)

    def _right_by_other_scores(self, node: OpenNode, number: int, scores: Array, picked: Array) -> Array:
        """For each row, whether the picked indices are right for the reference's `scores`, or for a twin's."""
        slack = self._slack(node, number, scores, picked.shape[-1])
        is_right = ties.right_rows(self._rows(node, scores), picked, slack, node.is_sorted)
        if node in self._twin_scores:
            in_twin = self._rows(node, self._twin_scores[node][number])
            is_right |= ties.right_rows(in_twin, picked, _NO_SLACK, node.is_sorted)
        return is_right

    def _left_open_by_ops(self) -> dict[str, Opening]:
        """The layers that follow from a random op or a tie, found from the build's ops.

        This serves a reference that cannot be computed again here: another device, or a result from the build host.
        """
        ops = self._build.notes.ops
        unknown: dict[str, Opening] = {}
        for op in ops:
            if is_random(op.type) or (is_ranking(op.type) and self._has_ties(op)):
                later = computed_from([(each.inputs, each.outputs) for each in ops], op.outputs[-1])
                name = op.source or op.name
                unknown |= dict.fromkeys(later, Opening(f"the {op.type} {name!r}", is_random(op.type)))
        return unknown

    def _has_ties(self, op: Op) -> bool:
        """Whether the reference's scores for an op are known, and tie. The shapes tell which axis is ranked."""
        specs = {}
        for program in (self._build.shipped, *self._build.twins):
            for spec in (*program.graph.inputs, *program.graph.outputs):
                specs[spec.name] = spec
        scores, indices = specs.get(op.inputs[0]), specs.get(op.outputs[-1])
        if not (scores and indices):
            return False
        kept = (*indices.shape, 0)  # the 0 differs from any size, for indices that drop the last axis
        axis = next((axis for axis, size in enumerate(scores.shape) if size != kept[axis]), -1)
        count = indices.size * scores.shape[axis] // scores.size
        step = max(scores.quantization.scales) if scores.quantization else 0.0
        for number, input_set in enumerate(self._input_sets):
            if scores.name in input_set.files:
                values = real_tensor(scores, input_set.files[scores.name])
            elif scores.name in self._reference.origins:
                values = self._reference.values(number, scores.name, False)
            else:
                return False
            if op.type.lower() == "argmin":
                values = -values
            rows = np.moveaxis(ties.comparable(values), axis, -1)
            if ties.has_ties(rows, count, ties.unseen_error(rows, count, step)):
                return True
        return False
