"""A whole backend in one file. Its models are chains of Python functions on eight floats."""

from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import fnmatch

from pytest_qnnval import Model
from pytest_qnnval.artifacts.declarations import BuiltBinary
from pytest_qnnval.artifacts.info import BinaryInfo, GraphInfo
from pytest_qnnval.artifacts.manifest import GraphNotes, Op
from pytest_qnnval.artifacts.programs import Program
from pytest_qnnval.artifacts.tensors import TensorSpec
from pytest_qnnval.backends.protocol import Backend, Build
from pytest_qnnval.host.cache import key_of


@dataclass(frozen=True)
class Run:
    """What a toy layer may depend on, beside its input."""

    p: int
    is_twin: bool
    runtime: str
    device: str


class Toy(Model):
    """Each layer is `function(previous layer, run)`, and the last is the output. `micros(p)` is an inference's time."""

    def __init__(self, micros=lambda p: 1000, inputs="random", **layers):
        super().__init__("net.toy", inputs=inputs)
        self.micros = micros
        self.layers = {"a": lambda x, run: x + 1, "b": lambda a, run: a * 2, "y": lambda b, run: b - 3, **layers}


@dataclass(frozen=True)
class ToyProgram(Program):
    compute: Callable = None
    micros: float = 0


class ToyBackend(Backend):
    name = "toy"
    title = "the toy backend"
    compiles = True

    @classmethod
    def claims(cls, subject, site):
        return isinstance(subject.recipe.model if isinstance(subject, BuiltBinary) else subject, Toy)

    def build(self, recipe, workers=None):
        return BuiltBinary(recipe.model.path, recipe, self.name)

    def load(self, subject, with_twins=False):
        recipe, names = subject.recipe, list(subject.recipe.model.layers)
        patterns = ["*"] if recipe.layers is True else recipe.layers or []
        exposed = [name for name in names if name == names[-1] or any(fnmatch(name, each) for each in patterns)]
        twins = (self._program(recipe, exposed, True),) if with_twins and patterns else ()
        ops = tuple(Op(name, "Toy", (before,), (name,)) for before, name in zip(["x", *names], names, strict=False))
        return Build(self, subject, self._program(recipe, names[-1:], False), twins, recipe, notes=GraphNotes(ops))

    def _program(self, recipe, outputs, is_twin):
        def compute(value, runtime, device):
            run = Run(recipe.p, is_twin, runtime, device)
            return {name: (value := layer(value, run)) for name, layer in recipe.model.layers.items()}

        first, *rest = (TensorSpec(name, "float32", (8,)) for name in ("x", *outputs))
        graph = GraphInfo("net", (first,), tuple(rest))
        label = "the twin of " * is_twin + (f"net P={recipe.p}" if recipe.p else "net without P")
        digest = key_of(id(recipe.model), label, outputs, str(self.site.other_sdk))
        info, micros = BinaryInfo(0, (graph,)), recipe.model.micros(recipe.p)
        return ToyProgram(recipe.model.path, digest, info, graph, label, compute=compute, micros=micros)
