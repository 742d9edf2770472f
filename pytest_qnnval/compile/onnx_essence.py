"""A new ONNX model with only what some nodes need to compute. Only the worker imports this.

No message is copied whole: each is made anew from the fields that are named here. So doc strings, metadata, the names
of files, and fields that ONNX adds later stay behind.
"""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import onnx
from onnx import AttributeProto, helper, numpy_helper

from .onnx_pieces import reads

_STANDARD_DOMAINS = ("", "ai.onnx")
_ONE_VALUE = {AttributeProto.FLOAT: "f", AttributeProto.INT: "i", AttributeProto.STRING: "s"}
_MANY_VALUES = {AttributeProto.FLOATS: "floats", AttributeProto.INTS: "ints", AttributeProto.STRINGS: "strings"}


def _type(original: Any) -> Any:
    """A copy of a `TypeProto`, without the names of axes."""
    kind = original.WhichOneof("value")
    copy = onnx.TypeProto()
    if kind in ("tensor_type", "sparse_tensor_type"):
        source, target = getattr(original, kind), getattr(copy, kind)
        target.elem_type = source.elem_type
        if source.HasField("shape"):
            target.shape.SetInParent()
        for axis in source.shape.dim:
            target.shape.dim.add(dim_value=axis.dim_value if axis.HasField("dim_value") else None)
    elif kind in ("sequence_type", "optional_type"):
        getattr(copy, kind).elem_type.CopyFrom(_type(getattr(original, kind).elem_type))
    elif kind == "map_type":
        copy.map_type.key_type = original.map_type.key_type
        copy.map_type.value_type.CopyFrom(_type(original.map_type.value_type))
    return copy


def _value(original: Any) -> Any:
    return onnx.ValueInfoProto(name=original.name, type=_type(original.type) if original.HasField("type") else None)


def _needed_nodes(nodes: Sequence[Any], outputs: Iterable[str]) -> tuple[list[Any], set[str]]:
    """The nodes that the outputs follow from, and the names of all the tensors that they follow from."""
    makers: dict[str, int] = {}
    for place, node in enumerate(nodes):
        makers |= dict.fromkeys(node.output, place)
    places: set[int] = set()
    names: set[str] = set()
    pending = list(outputs)
    while pending:
        name = pending.pop()
        if name in makers and makers[name] not in places:
            places.add(makers[name])
            pending += reads(nodes[makers[name]])
        names.add(name)
    return [nodes[place] for place in sorted(places)], names


def messages_in(message: Any, kind: str) -> Iterator[Any]:
    """All the messages of one kind, such as NodeProto, at any depth."""
    if kind == message.DESCRIPTOR.name:
        yield message
    if message.DESCRIPTOR.name == "TensorProto":
        return
    for field, value in message.ListFields():
        if field.message_type:
            inner = [value] if hasattr(value, "ListFields") else value  # one message, or a repeated field of them
            for each in inner:
                yield from messages_in(each, kind)


class _Copier:
    """Makes the parts of one model anew, with their external data taken in."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def tensor(self, original: Any, name: str | None = None) -> Any:
        return numpy_helper.from_array(numpy_helper.to_array(original, str(self._folder)), name)

    def sparse(self, original: Any, name: str | None = None) -> Any:
        values, indices = self.tensor(original.values, name), self.tensor(original.indices)
        return helper.make_sparse_tensor(values, indices, original.dims)

    def attribute(self, original: Any, is_in_function: bool) -> Any:
        kind = original.type
        copy = AttributeProto(name=original.name, type=kind)
        if original.ref_attr_name and is_in_function:
            copy.ref_attr_name = original.ref_attr_name
        elif kind in _ONE_VALUE:
            setattr(copy, _ONE_VALUE[kind], getattr(original, _ONE_VALUE[kind]))
        elif kind in _MANY_VALUES:
            getattr(copy, _MANY_VALUES[kind]).extend(getattr(original, _MANY_VALUES[kind]))
        elif kind == AttributeProto.TENSOR:
            copy.t.CopyFrom(self.tensor(original.t))
        elif kind == AttributeProto.TENSORS:
            copy.tensors.extend(map(self.tensor, original.tensors))
        elif kind == AttributeProto.SPARSE_TENSOR:
            copy.sparse_tensor.CopyFrom(self.sparse(original.sparse_tensor))
        elif kind == AttributeProto.SPARSE_TENSORS:
            copy.sparse_tensors.extend(map(self.sparse, original.sparse_tensors))
        elif kind == AttributeProto.GRAPH:
            copy.g.CopyFrom(self.graph(original.g, "body", is_in_function))
        elif kind == AttributeProto.GRAPHS:
            copy.graphs.extend(self.graph(each, "body", is_in_function) for each in original.graphs)
        elif kind == AttributeProto.TYPE_PROTO:
            copy.tp.CopyFrom(_type(original.tp))
        elif kind == AttributeProto.TYPE_PROTOS:
            copy.type_protos.extend(map(_type, original.type_protos))
        return copy

    def node(self, original: Any, is_in_function: bool) -> Any:
        copy = helper.make_node(original.op_type, original.input, original.output, name=original.name)
        _copy_domain(original, copy)
        copy.attribute.extend(self.attribute(each, is_in_function) for each in original.attribute)
        return copy

    def graph(self, original: Any, name: str, is_in_function: bool = False) -> Any:
        nodes, used = _needed_nodes(original.node, (value.name for value in original.output))
        copy = onnx.GraphProto(name=name)
        copy.node.extend(self.node(each, is_in_function) for each in nodes)
        copy.input.extend(map(_value, original.input))
        copy.output.extend(map(_value, original.output))
        used.update(value.name for value in original.input)  # an initializer may be an input's default
        for tensor in original.initializer:
            if tensor.name in used:
                copy.initializer.append(self.tensor(tensor, tensor.name))
        for sparse in original.sparse_initializer:
            if sparse.values.name in used:
                copy.sparse_initializer.append(self.sparse(sparse, sparse.values.name))
        return copy

    def function(self, original: Any) -> Any:
        copy = onnx.FunctionProto(name=original.name, input=original.input, output=original.output)
        _copy_domain(original, copy)
        nodes, _ = _needed_nodes(original.node, original.output)
        copy.node.extend(self.node(each, is_in_function=True) for each in nodes)
        copy.attribute.extend(original.attribute)
        copy.attribute_proto.extend(self.attribute(each, is_in_function=False) for each in original.attribute_proto)
        copy.opset_import.extend(_used_opsets(original.opset_import, copy))
        return copy


def _copy_domain(original: Any, copy: Any) -> None:
    """Copy the domain of a node or function, and the overload, which tells functions of one name apart."""
    if original.domain:
        copy.domain = original.domain
    if original.overload:
        copy.overload = original.overload


def _used_opsets(opsets: Iterable[Any], user: Any) -> list[Any]:
    """Copies of the standard opset, and of the others that a model's or function's nodes use."""
    domains = {*_STANDARD_DOMAINS, *(node.domain for node in messages_in(user, "NodeProto"))}
    return [helper.make_opsetid(opset.domain, opset.version) for opset in opsets if opset.domain in domains]


def model_of(graph: Any, source: Any, folder: Path) -> Any:
    """A model of a graph that was put together from parts of `source`, whose external data is in `folder`."""
    copier = _Copier(folder)
    model = onnx.ModelProto(ir_version=source.ir_version, graph=copier.graph(graph, graph.name))
    uncalled = {(each.domain, each.name, each.overload): each for each in source.functions}
    callers = [model.graph]
    while callers:
        for node in messages_in(callers.pop(), "NodeProto"):
            function = uncalled.pop((node.domain, node.op_type, node.overload), None)
            if function is not None:
                callers.append(copier.function(function))
                model.functions.append(callers[-1])
    model.opset_import.extend(_used_opsets(source.opset_import, model))
    return model


def constants_in(model: Any) -> list[tuple[str, list[int]]]:
    """The name and shape of each constant, also in subgraphs and functions.

    One in an attribute goes by its node's output.
    """
    found = []
    for graph in messages_in(model, "GraphProto"):
        found += [(tensor.name, list(tensor.dims)) for tensor in graph.initializer]
        found += [(sparse.values.name, list(sparse.dims)) for sparse in graph.sparse_initializer]
    held = [(node.output[0], node.attribute) for node in messages_in(model, "NodeProto")]
    held += [(function.name, function.attribute_proto) for function in model.functions]
    for name, attributes in held:
        for attribute in attributes:
            if not (attribute.HasField("g") or attribute.graphs):
                found += [(name, list(tensor.dims)) for tensor in messages_in(attribute, "TensorProto")]
    return found
