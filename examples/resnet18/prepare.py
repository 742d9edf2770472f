"""Turn the pretrained timm/resnet18.a1_in1k (Apache-2.0) into a quantized ONNX model, with photographs as inputs.

Needs: pip install huggingface-hub safetensors scikit-image
The photographs are those that scikit-image ships; its documentation credits each.
"""

import sys
from pathlib import Path

import numpy as np
import onnx
import skimage
from huggingface_hub import hf_hub_download
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.quantization import CalibrationDataReader, quantize
from onnxruntime.quantization.execution_providers.qnn import get_qnn_qdq_config
from safetensors.numpy import load_file

PHOTOGRAPHS = ("chelsea", "coffee", "rocket", "astronaut")
FAULTY_CONVOLUTION = "layer2.1.conv1"


class Network:
    def __init__(self, weights):
        self.weights, self.nodes, self.constants = weights, [], []

    def node(self, op, name, inputs, **attributes):
        self.nodes.append(helper.make_node(op, inputs, [name], name=f"{name}/{op}", **attributes))
        return name

    def constant(self, name, value):
        self.constants.append(numpy_helper.from_array(value.astype(np.float32), name))
        return name

    def convolution(self, x, name, norm, stride=1):
        """A convolution with its batch normalization folded in."""
        gain = self.weights[f"{norm}.weight"] / np.sqrt(self.weights[f"{norm}.running_var"] + 1e-5)
        kernel = self.weights[f"{name}.weight"] * gain[:, None, None, None]
        bias = self.weights[f"{norm}.bias"] - self.weights[f"{norm}.running_mean"] * gain
        inputs = [x, self.constant(f"{name}.weight", kernel), self.constant(f"{name}.bias", bias)]
        return self.node("Conv", name, inputs, strides=[stride] * 2, pads=[kernel.shape[-1] // 2] * 4)

    def block(self, x, name, stride):
        y = self.node("Relu", f"{name}.act1", [self.convolution(x, f"{name}.conv1", f"{name}.bn1", stride)])
        y = self.convolution(y, f"{name}.conv2", f"{name}.bn2")
        if stride > 1:
            x = self.convolution(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        return self.node("Relu", f"{name}.act2", [self.node("Add", f"{name}.add", [x, y])])


def resnet18():
    net = Network(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    x = net.node("Relu", "act1", [net.convolution("image", "conv1", "bn1", 2)])
    x = net.node("MaxPool", "maxpool", [x], kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage in range(1, 5):
        x = net.block(net.block(x, f"layer{stage}.0", 1 if stage == 1 else 2), f"layer{stage}.1", 1)
    x = net.node("Flatten", "flatten", [net.node("GlobalAveragePool", "global_pool", [x])])
    net.node("Gemm", "logits", [x, *(net.constant(n, net.weights[n]) for n in ("fc.weight", "fc.bias"))], transB=1)
    image = helper.make_tensor_value_info("image", TensorProto.FLOAT, [1, 3, 224, 224])
    logits = helper.make_tensor_value_info("logits", TensorProto.FLOAT, [1, 1000])
    graph = helper.make_graph(net.nodes, "resnet18", [image], [logits], net.constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)


def photograph(name):
    pixels = getattr(skimage.data, name)()
    side = min(pixels.shape[:2])
    top, left = (pixels.shape[0] - side) // 2, (pixels.shape[1] - side) // 2
    pixels = skimage.transform.resize(pixels[top : top + side, left : left + side], (224, 224))
    return ((pixels - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)).transpose(2, 0, 1)[None].astype(np.float32)


class Calibration(CalibrationDataReader):
    def __init__(self, images):
        self.feeds = ({"image": image} for image in images)

    def get_next(self):
        return next(self.feeds, None)


def with_one_channel_changed(model, convolution):
    """The fault that a comparison should find: one output channel of the quantized weights is inverted."""
    tensor = next(t for t in model.graph.initializer if t.name == f"{convolution}.weight_quantized")
    weights = numpy_helper.to_array(tensor).copy()
    weights[0] = ~weights[0]
    tensor.CopyFrom(numpy_helper.from_array(weights, tensor.name))
    return model


def main(folder):
    (folder / "photos").mkdir(parents=True, exist_ok=True)
    images = [photograph(name) for name in PHOTOGRAPHS]
    for name, image in zip(PHOTOGRAPHS, images, strict=True):
        np.save(folder / "photos" / f"{name}.npy", image)
    source, quantized = folder / "resnet18_float.onnx", folder / "resnet18.onnx"
    onnx.save(resnet18(), source)
    quantize(source, quantized, get_qnn_qdq_config(source, Calibration(images), per_channel=True))
    onnx.save(with_one_channel_changed(onnx.load(quantized), FAULTY_CONVOLUTION), folder / "resnet18_faulty.onnx")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent / "generated")
