"""Planting a marker in every place of an ONNX model where protobuf's reflection finds room for text."""

from typing import Any, NamedTuple

from google.protobuf.descriptor import FieldDescriptor

MARKER = "unreleased_block"
# What a model computes with. A ticket's README lists these as disclosed.
DISCLOSED = {
    "NodeProto": {"input", "output", "name", "op_type", "domain", "overload", "attribute"},
    "AttributeProto": {"name", "ref_attr_name"},
    "TensorProto": {"name", "raw_data"},
    "ValueInfoProto": {"name"},
    "TensorShapeProto": {"dim"},
    "GraphProto": {"input", "output"},
    "FunctionProto": {"name", "domain", "overload", "input", "output", "attribute", "attribute_proto"},
    "OperatorSetIdProto": {"domain"},
}
_TEXT = (FieldDescriptor.TYPE_STRING, FieldDescriptor.TYPE_BYTES)
_UNKNOWN_FIELD = b"\xfa\x7f"  # number 2047, with a length
_DEPTH = 3


class Site(NamedTuple):
    message: Any
    field: Any
    """None stands for a field that the schema does not know."""

    @property
    def name(self):
        return f"{self.message.DESCRIPTOR.name}.{self.field.name if self.field else 'unknown'}"


def _is_repeated(message, field):
    return hasattr(getattr(message, field.name), "extend")


def sites_in(message):
    """Each field that can hold text, of each message in a model, apart from those that it computes with."""
    found = [Site(message, None)]
    for field in message.DESCRIPTOR.fields:
        value, is_repeated = getattr(message, field.name), _is_repeated(message, field)
        is_free = field.name not in DISCLOSED.get(message.DESCRIPTOR.name, ())
        if field.type in _TEXT:
            if is_free and not (field.containing_oneof and message.WhichOneof(field.containing_oneof.name)):
                found.append(Site(message, field))
        elif field.message_type and is_repeated:
            if is_free:
                found.append(Site(message, field))
            if field.name != "external_data":
                for each in value:
                    found += sites_in(each)
        elif field.message_type and message.HasField(field.name):
            found += sites_in(value)
        elif field.message_type and not field.containing_oneof:
            found.append(Site(message, field))
    return found


def plant(site, text=MARKER, depth=_DEPTH):
    """A field of messages gets a further one, which nothing refers to, with the text in all of its own fields."""
    message, field = site
    if field is None:
        message.MergeFromString(_UNKNOWN_FIELD + bytes([len(text.encode())]) + text.encode())
    elif field.type in _TEXT:
        value = text.encode() if field.type == FieldDescriptor.TYPE_BYTES else text
        if _is_repeated(message, field):
            getattr(message, field.name).append(value)
        else:
            setattr(message, field.name, value)
    elif field.message_type and depth:
        held = getattr(message, field.name)
        added = held.add() if _is_repeated(message, field) else held
        for inner in added.DESCRIPTOR.fields:
            plant(Site(added, inner), text, depth - 1)
