"""Has AIMET quantize two tiny models of our own, and writes the files of this folder.

They were written by aimet-onnx 2.42.0. It is too large for the tests' own environment, so run this in another:
pip install aimet-onnx && python tests/aimet/write.py

MODEL.onnx and MODEL.data are the float model as AIMET exports it, and MODEL-SCHEME-VERSION.encodings its encodings.
MODEL.npz holds the inputs as `x`, and what AIMET's own simulation gives for them under each scheme's name.
"""

from pathlib import Path

import numpy as np
from aimet_onnx import QuantizationSimModel
from aimet_onnx.quantsim import set_blockwise_quantization_for_weights
from onnx import TensorProto, helper, numpy_helper

VERSIONS = ("0.6.1", "1.0.0", "2.0.0")
SCHEMES = {
    "w8a8": {"param_type": "int8", "activation_type": "int8", "config_file": "htp_v73"},
    "w4a16": {"param_type": "int4", "activation_type": "int16", "config_file": "htp_v73"},
}


def model_of(steps, shapes, input_shape, output_shape, **integers):
    random, constants = np.random.default_rng(0), []
    for name, shape in shapes.items():
        values = random.normal(size=shape) / np.sqrt(np.prod(shape[1:]))
        constants.append(numpy_helper.from_array(values.astype(np.float32), name))
    constants += [numpy_helper.from_array(np.array(values, np.int64), name) for name, values in integers.items()]
    nodes = []
    for op, inputs, output, attributes in steps:
        nodes.append(helper.make_node(op, inputs.split(), [output], f"{output}/{op}", **attributes))
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, input_shape)
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, output_shape)
    graph = helper.make_graph(nodes, "graph", [x], [y], constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)


def cnn():
    """Its weights are square, so that only the op which reads one tells the axis of its channels."""
    steps = [
        ("Conv", "x w1 b1", "conv", {"pads": [1] * 4}),
        ("Relu", "conv", "relu", {}),
        ("MaxPool", "relu", "pool", {"kernel_shape": [2, 2], "strides": [2, 2]}),
        ("ConvTranspose", "pool w2 b2", "up", {"strides": [2, 2]}),
        ("Add", "up relu", "sum", {}),
        ("Concat", "sum relu", "both", {"axis": 2}),
        ("GlobalAveragePool", "both", "mean", {}),
        ("Flatten", "mean", "flat", {}),
        ("Gemm", "flat w3 b3", "hidden", {"transB": 1}),
        ("Gemm", "hidden w4", "y", {}),
    ]
    shapes = {"w1": (4, 4, 3, 3), "b1": (4,), "w2": (4, 4, 2, 2), "b2": (4,), "w3": (4, 4), "b3": (4,), "w4": (4, 4)}
    return model_of(steps, shapes, [1, 4, 6, 6], [1, 4])


def attention():
    steps = [
        ("LayerNormalization", "x gain shift", "normal", {}),
        ("MatMul", "normal w1", "product", {}),
        ("Add", "product b1", "query", {}),
        ("Reshape", "query heads", "split", {}),
        ("Transpose", "split", "rows", {"perm": [0, 2, 1, 3]}),
        ("Transpose", "split", "columns", {"perm": [0, 2, 3, 1]}),
        ("MatMul", "rows columns", "scores", {}),
        ("Softmax", "scores", "shares", {}),
        ("MatMul", "shares rows", "mixed", {}),
        ("Transpose", "mixed", "turned", {"perm": [0, 2, 1, 3]}),
        ("Reshape", "turned whole", "joined", {}),
        ("MatMul", "joined w2", "projected", {}),
        ("Add", "projected x", "y", {}),
    ]
    shapes = {"gain": (8,), "shift": (8,), "w1": (8, 8), "b1": (8,), "w2": (8, 8)}
    return model_of(steps, shapes, [1, 6, 8], [1, 6, 8], heads=[1, 6, 2, 4], whole=[1, 6, 8])


def export(simulation, folder, name, scheme, version):
    simulation.export(str(folder), name, encoding_version=version)
    (folder / f"{name}.encodings").rename(folder / f"{name}-{scheme}-{version}.encodings")


def write(make_model, folder):
    name = make_model.__name__
    shape = [axis.dim_value for axis in make_model().graph.input[0].type.tensor_type.shape.dim]
    random = np.random.default_rng(1)
    x = (random.normal(size=(6, *shape)) + random.normal(size=(6, *shape[:2], *[1] * len(shape[2:])))).astype("f")
    arrays = {"x": x}
    for scheme, options in SCHEMES.items():
        simulation = QuantizationSimModel(make_model(), **options)
        simulation.compute_encodings({"x": each} for each in x)
        arrays[scheme] = np.array([simulation.session.run(None, {"x": each})[0] for each in x])
        for version in VERSIONS:
            export(simulation, folder, name, scheme, version)
    np.savez(folder / f"{name}.npz", **arrays)


def write_fp16(folder):
    simulation = QuantizationSimModel(cnn(), param_type="float16", activation_type="float16", config_file="htp_v73")
    for version in VERSIONS:
        export(simulation, folder, "cnn", "fp16", version)


def write_blocks(folder):
    simulation = QuantizationSimModel(attention(), **SCHEMES["w4a16"])
    set_blockwise_quantization_for_weights(simulation, "MatMul", bitwidth=4, symmetric=True, block_size=4)
    simulation.compute_encodings([{"x": np.ones((1, 6, 8), np.float32)}])
    for version in VERSIONS[1:]:
        export(simulation, folder, "attention", "blocks", version)


if __name__ == "__main__":
    here = Path(__file__).parent
    write(cnn, here)
    write(attention, here)
    write_fp16(here)
    write_blocks(here)
