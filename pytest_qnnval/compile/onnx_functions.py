"""Replacing calls of ONNX functions with their bodies.

The tensor t inside a call of F that gives y is named y/F/t. So it has the same name when a model is built as when it
is the reference, which would not be so if ONNX Runtime expanded the calls.
"""

from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from ..artifacts.onnx_files import load_onnx
from ..errors import UsageError

_DEEPEST = 100


def _rewrite(node: Any, name_of: Callable[[str], str], arguments: dict[str, Any]) -> None:
    """Give a node of a function's body the tensors and attributes of one call."""
    node.input[:] = [name_of(name) for name in node.input]
    node.output[:] = [name_of(name) for name in node.output]
    for attribute in list(node.attribute):
        if not attribute.ref_attr_name:
            for graph in _graphs_in(attribute):
                _rewrite_graph(graph, name_of, arguments)
        elif attribute.ref_attr_name in arguments:
            name = attribute.name
            attribute.CopyFrom(arguments[attribute.ref_attr_name])
            attribute.name = name
        else:
            node.attribute.remove(attribute)


def _graphs_in(attribute: Any) -> list[Any]:
    return [attribute.g] if attribute.HasField("g") else list(attribute.graphs)


def _rewrite_graph(graph: Any, name_of: Callable[[str], str], arguments: dict[str, Any]) -> None:
    sparse = [tensor.values for tensor in graph.sparse_initializer]
    for value in (*graph.input, *graph.output, *graph.value_info, *graph.initializer, *sparse):
        value.name = name_of(value.name)
    for node in graph.node:
        _rewrite(node, name_of, arguments)


def _first_output(node: Any) -> str:
    return next(filter(None, node.output), "")


class Expander:
    """Expands the calls in a model's main graph, in place. Those in an If or a Loop are left to ONNX Runtime."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._local = {(each.domain, each.name, each.overload): each for each in model.functions}
        self._inner_names: dict[str, str] = {}  # what each result of a call is called inside that call
        self._types: dict[str, Any] = {}

    def scope(self, node: Any) -> str:
        """How the names of the tensors inside a call begin."""
        result = _first_output(node)
        return f"{self._inner_names.get(result, result)}/{node.op_type}/"

    def is_local(self, node: Any) -> bool:
        """Whether the model itself defines the node's op."""
        return (node.domain, node.op_type, node.overload) in self._local

    def expand(self, is_chosen: Callable[[Any], bool]) -> bool:
        """Expand the chosen nodes that are calls, and then those in their bodies. False if there were none."""
        for depth in range(_DEEPEST):
            if not self._expand_once(is_chosen):
                return depth > 0
        raise UsageError("The model's functions call each other without end.")

    def _expand_once(self, is_chosen: Callable[[Any], bool]) -> bool:
        graph = self._model.graph
        self._types = {}  # to be inferred anew, for the graph as it now is
        nodes = []
        has_changed = False
        for node in graph.node:
            function = self._function_of(node) if is_chosen(node) else None
            if function is None:
                nodes.append(node)
            else:
                nodes += self._body(node, function)
                self._import_opsets(function)
                has_changed = True
        if has_changed:
            del graph.node[:]
            graph.node.extend(nodes)
        return has_changed

    def _function_of(self, node: Any) -> Any:
        if self.is_local(node):
            return self._local[node.domain, node.op_type, node.overload]
        return self._standard_function(node)

    def _standard_function(self, node: Any) -> Any:
        """The body that ONNX defines for a node, if any."""
        import onnx  # it takes a second, which most models are spared

        opset = opset_of(self._model, node.domain)
        if not onnx.defs.has(node.op_type, opset, node.domain):
            return None
        schema: Any = onnx.defs.get_schema(node.op_type, opset, node.domain)
        fixed = [version for version in schema.function_opset_versions if version <= opset]
        by_type = [version for version in schema.context_dependent_function_opset_versions if version <= opset]
        if fixed:
            body = schema.get_function_with_opset_version(max(fixed))
        elif by_type:
            types = [self._type_of(name) for name in node.input]
            body = schema.get_context_dependent_function_with_opset_version(
                max(by_type), node.SerializeToString(), types
            )
        else:
            return None
        function = onnx.FunctionProto.FromString(body)
        function.attribute_proto.extend(
            each.default_value for each in schema.attributes.values() if each.default_value.name
        )
        return function if function.node else None

    def _type_of(self, tensor: str) -> bytes:
        """A tensor's inferred type, as a serialized `TypeProto`."""
        import onnx

        if not self._types:
            graph = onnx.shape_inference.infer_shapes(self._model.SerializeToString()).graph
            self._types = {value.name: value.type for value in (*graph.input, *graph.value_info, *graph.output)}
            for each in graph.initializer:
                self._types[each.name] = onnx.helper.make_tensor_type_proto(each.data_type, each.dims)
        return bytes(self._types.get(tensor, onnx.TypeProto()).SerializeToString())

    def _body(self, call: Any, function: Any) -> list[Any]:
        """Copies of a function's nodes, with the tensors and attributes of one call."""
        scope = self.scope(call)
        arguments = {each.name: each for each in (*function.attribute_proto, *call.attribute)}
        # The caller's name for each of the function's inputs and outputs. It is empty for an input that is left out.
        outer = dict.fromkeys(("", *function.input), "")
        outer.update(zip(function.input, call.input, strict=False))
        copies = []
        for inner, result in zip(function.output, call.output, strict=False):
            if not result:
                continue
            self._inner_names[result] = scope + inner
            if inner in outer:  # the function hands back an input, or one tensor twice
                copies.append(type(call)(op_type="Identity", input=[outer[inner]], output=[result]))
            else:
                outer[inner] = result
        nodes = [type(call).FromString(node.SerializeToString()) for node in function.node]
        for node in nodes:
            _rewrite(node, lambda name: outer.get(name, scope + name), arguments)
        nodes += copies
        caller = call.name or scope.rstrip("/")
        for number, node in enumerate(nodes):
            node.name = f"{caller}/{node.name or node.op_type}#{number}"
        return nodes

    def _import_opsets(self, function: Any) -> None:
        for opset in function.opset_import:
            if not opset_of(self._model, opset.domain):
                self._model.opset_import.add(domain=opset.domain, version=opset.version)


def opset_of(model: Any, domain: str) -> int:
    """The version of a domain that a model imports, or 0."""
    spellings = ("", "ai.onnx") if domain in ("", "ai.onnx") else (domain,)
    return max((opset.version for opset in model.opset_import if opset.domain in spellings), default=0)


def load_exposing(path: Path, tensors: Collection[str]) -> Any:
    """A model in which the calls that have any of these tensors inside them are expanded."""
    model = load_onnx(path)
    absent = set(tensors)
    for node in model.graph.node:
        absent.difference_update(node.output)
    scopes: set[str] = set()
    for name in absent:
        # Each beginning of the name that ends in a slash may be the scope of a call.
        scopes.update(name[: place + 1] for place, letter in enumerate(name) if letter == "/")
    expander = Expander(model)
    expander.expand(lambda node: expander.scope(node) in scopes)
    return model
