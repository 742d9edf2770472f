"""Layouts and constants of the QNN C API on 64-bit platforms. Only the fields that are used have names."""

from __future__ import annotations

from ctypes import POINTER, Structure, c_char, c_char_p, c_float, c_int32, c_uint32, c_uint64, c_void_p

BACKEND_SLOTS = {
    "backendCreate": 1,
    "backendGetBuildId": 4,
    "backendFree": 8,
    "contextCreate": 9,
    "contextGetBinarySize": 11,
    "contextGetBinary": 12,
    "contextCreateFromBinary": 13,
    "contextFree": 14,
    "graphCreate": 15,
    "graphAddNode": 18,
    "graphFinalize": 19,
    "graphRetrieve": 20,
    "graphExecute": 21,
    "tensorCreateGraphTensor": 24,
    "logCreate": 25,
    "logFree": 27,
    "profileCreate": 28,
    "profileGetEvents": 30,
    "profileGetSubEvents": 31,
    "profileGetEventData": 32,
    "profileFree": 34,
    "deviceGetInfrastructure": 39,
    "deviceCreate": 40,
    "deviceFree": 43,
}
SYSTEM_SLOTS = {
    "systemContextCreate": 0,
    "systemContextGetBinaryInfo": 1,
    "systemContextFree": 3,
    "dlcCreateFromFile": 8,
    "dlcComposeGraphs": 10,
    "dlcFree": 12,
}
POWER_SLOTS = {"createPowerConfigId": 0, "destroyPowerConfigId": 1, "setPowerConfig": 2}
BACKEND_TABLE_OFFSET = 40
HEADER_WORDS = BACKEND_TABLE_OFFSET // 8
KNOWN_WORDS = HEADER_WORDS + 71  # every release that can compose a DLC has at least 71 functions
SYSTEM_TABLE_OFFSET = 32
POWER_TABLE_OFFSET = 8

CPU_BACKEND, HTP_BACKEND = 3, 6
TENSOR_INPUT, TENSOR_OUTPUT, TENSOR_INTERNAL, TENSOR_STATIC, TENSOR_NULL = 0, 1, 3, 4, 5
DEFINED, UNDEFINED = 1, 0x7FFFFFFF
PER_TENSOR, PER_AXIS, PER_TENSOR_BITS, PER_AXIS_BITS = 0, 1, 2, 3
PER_BLOCK, BLOCK_EXPANSION, PER_FLOAT_BLOCK, PER_FLOAT_BLOCK_BITS = 4, 5, 7, 11
PARAM_TENSOR = 1
UINT_32 = 0x0132
HTP_WEIGHT_SHARING = 1  # the option of a context's custom config, which a bool follows
LOG_ERROR = 1
POWER_INFRASTRUCTURE = 0
DCVS_V3, RPC_POLLING_TIME = 1, 3
PROFILE_LEVELS = {"basic": 1, "detailed": 2}


class ScaleOffset(Structure):
    """The quantization of a whole tensor, or of one channel."""

    _fields_ = (("scale", c_float), ("offset", c_int32))


class PerAxis(Structure):
    """A scale and an offset for each index along one axis."""

    _fields_ = (("axis", c_int32), ("count", c_uint32), ("pairs", POINTER(ScaleOffset)))


class WithBitWidth(Structure):
    """A scale and an offset for a tensor that uses fewer bits than its type has."""

    _fields_ = (("bits", c_uint32), ("scale", c_float), ("offset", c_int32))


class PerAxisWithBitWidth(Structure):
    """Like `PerAxis`, with a number of bits. `offsets` may be null, which means zeros."""

    _fields_ = (
        ("bits", c_uint32),
        ("axis", c_int32),
        ("count", c_uint32),
        ("scales", POINTER(c_float)),
        ("offsets", POINTER(c_int32)),
    )


class PerBlock(Structure):
    """A block's size along each axis, and a scale and an offset for each block."""

    _fields_ = (("sizes", POINTER(c_uint32)), ("pairs", c_void_p))


class PerBlockWithBitWidth(Structure):
    """Like `PerBlock`, with a number of bits."""

    _fields_ = (("bits", c_uint32), ("sizes", POINTER(c_uint32)), ("pairs", c_void_p))


class BlockExpansion(Structure):
    """A scale and an offset for each channel, and a whole factor for each of its blocks."""

    _fields_ = (
        ("axis", c_int32),
        ("pairs", c_void_p),
        ("blocks", c_uint32),
        ("_scale_bits", c_uint32),
        ("has_wide_scales", c_uint32),
        ("block_scales", c_void_p),
    )


class Quantization(Structure):
    """A tensor's quantization. `encoding` says which of the structures above lies in `parameters`."""

    _fields_ = (("definition", c_uint32), ("encoding", c_uint32), ("parameters", c_uint64 * 4))


class Tensor(Structure):
    """Qnn_Tensor_t: a tensor's description, and a pointer to its data."""

    _fields_ = (
        ("version", c_uint32),
        ("_padding", c_uint32),
        ("id", c_uint32),
        ("name", c_char_p),
        ("type", c_uint32),
        ("data_format", c_uint32),
        ("data_type", c_uint32),
        ("quantization", Quantization),
        ("rank", c_uint32),
        ("dimensions", POINTER(c_uint32)),
        ("memory_type", c_uint32),
        ("data", c_void_p),
        ("data_size", c_uint32),
        ("dynamic_axes", c_void_p),
        ("_version_2", c_uint64 * 2),
    )


class Scalar(Structure):
    """What a `Param` holds in place of its tensor, unless its type is PARAM_TENSOR."""

    _fields_ = (("data_type", c_uint32), ("value", c_uint64))


class Param(Structure):
    """Qnn_Param_t: a named parameter of an op, which is a tensor or a `Scalar`."""

    _fields_ = (("type", c_uint32), ("name", c_char_p), ("tensor", Tensor))


class OpConfig(Structure):
    """Qnn_OpConfig_t: an op with its parameters, inputs and outputs."""

    _fields_ = (
        ("version", c_uint32),
        ("name", c_char_p),
        ("package", c_char_p),
        ("type", c_char_p),
        ("param_count", c_uint32),
        ("params", POINTER(Param)),
        ("input_count", c_uint32),
        ("inputs", POINTER(Tensor)),
        ("output_count", c_uint32),
        ("outputs", POINTER(Tensor)),
    )


class HtpGraphBlob(Structure):
    """The HTP's own facts about a compiled graph."""

    _fields_ = (
        ("version", c_uint32),
        ("spill_fill", c_uint64),
        ("vtcm", c_uint32),
        ("o", c_uint32),
        ("_unused", c_uint64),
        ("hvx_threads", c_uint64),
    )


class HtpGraphSizes(Structure):
    """What newer releases put right after the `HtpGraphBlob`, with the version 2. The sizes are in bytes."""

    _fields_ = (
        ("version", c_uint32),
        ("_unused", c_uint64 * 3),
        ("io", c_uint64),
        ("op_data", c_uint64),
        ("weights", c_uint64),
        ("_unused_size", c_uint64),
        ("shared_weights", c_uint64),
    )


class GraphInfo(Structure):
    """One graph in a context binary's description."""

    _fields_ = (
        ("version", c_uint32),
        ("name", c_char_p),
        ("input_count", c_uint32),
        ("inputs", POINTER(Tensor)),
        ("output_count", c_uint32),
        ("outputs", POINTER(Tensor)),
        ("_unused", c_uint64 * 2),
        ("blob_size", c_uint32),
        ("blob", POINTER(HtpGraphBlob)),
        ("_unused_end", c_uint64),
    )


class BinaryInfoV1(Structure):
    """A context binary's description in version 1. Version 2 agrees with it in every field that is read."""

    _fields_ = (
        ("version", c_uint32),
        ("_padding", c_uint32),
        ("backend", c_uint32),
        ("build_id", c_char_p),
        ("_unused", c_char * 96),
        ("graph_count", c_uint32),
        ("graphs", POINTER(GraphInfo)),
    )


class BinaryInfoV3(Structure):
    """A context binary's description in version 3, which also states the SoC and the HTP's arch."""

    _fields_ = (
        ("version", c_uint32),
        ("_padding", c_uint32),
        ("backend", c_uint32),
        ("build_id", c_char_p),
        ("_unused", c_char * 72),
        ("graph_count", c_uint32),
        ("graphs", POINTER(GraphInfo)),
        ("_blob", c_uint64 * 2),
        ("metadata", POINTER(c_uint32)),
        ("soc_model", c_uint32),
    )


class Config(Structure):
    """A graph or device option. Option 0 hands `custom` to the backend."""

    _fields_ = (("option", c_uint32), ("custom", c_void_p))


class ProfileEvent(Structure):
    """One figure of a profile, such as a time or an op's cycles."""

    _fields_ = (("type", c_uint32), ("unit", c_uint32), ("value", c_uint64), ("name", c_char_p))


class Corners(Structure):
    """The least, the wanted and the highest voltage level of one clock."""

    _fields_ = (("is_set", c_uint32), ("least", c_uint32), ("target", c_uint32), ("most", c_uint32))


class DcvsConfig(Structure):
    """A power config of the option DCVS_V3. DCVS is the DSP's own scaling of its clocks and voltage."""

    _fields_ = (
        ("option", c_uint32),
        ("client", c_uint32),
        ("set_dcvs", c_uint32),
        ("dcvs", c_uint32),
        ("mode", c_uint32),
        ("set_sleep_latency", c_uint32),
        ("sleep_latency_us", c_uint32),
        ("_sleep_disable", c_uint32 * 2),
        ("bus", Corners),
        ("core", Corners),
    )


class PollingConfig(Structure):
    """A power config of the option RPC_POLLING_TIME."""

    _fields_ = (("option", c_uint32), ("time_us", c_uint32), ("_unused", c_uint32 * 15))
