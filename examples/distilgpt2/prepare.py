"""Fetch the pretrained distilbert/distilgpt2 (Hugging Face, Apache-2.0), and write one step of it as an ONNX graph.

Needs: pip install huggingface-hub safetensors 'tokenizers>=1'
"""

import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnx import TensorProto, helper, numpy_helper
from safetensors.numpy import load_file

REPOSITORY = "distilbert/distilgpt2"
BLOCKS, HEADS, HEAD_SIZE, VOCABULARY = 6, 12, 64, 50257
POSITIONS = 48
DAMAGED_POSITION = 30


class Decoder:
    """Takes a token, its position and the cache. Gives the next token's logits, and the cache with this token in it."""

    def __init__(self, weights):
        self.weights = weights
        self.nodes, self.constants, self.caches = [], [], []

    def op(self, op_type, name, *inputs, **attributes):
        """Add a node, whose result has the same name. An input is the name of a tensor, or a constant."""
        names = []
        for number, value in enumerate(inputs):
            if not isinstance(value, str):
                self.constants.append(numpy_helper.from_array(np.asarray(value), f"{name}.constant{number}"))
                value = self.constants[-1].name
            names.append(value)
        self.nodes.append(helper.make_node(op_type, names, [name], name, **attributes))
        return name

    def with_weights(self, op_type, name, x):
        return self.op(op_type, name, x, self.weights[f"{name}.weight"], self.weights[f"{name}.bias"])

    def remember(self, cache, row):
        """Write a row into a cache, at this step's position."""
        self.caches.append(cache)
        return self.op("Where", f"next_{cache}", "is_now", row, cache)

    def attention(self, block, x):
        name = f"h.{block}.attn"
        x = self.with_weights("Gemm", f"{name}.c_attn", x)
        x = self.op("Reshape", f"{name}.heads", x, [3, HEADS, 1, HEAD_SIZE])
        query = self.op("Slice", f"{name}.query", x, [0], [1])
        keys = self.remember(f"keys_{block}", self.op("Slice", f"{name}.key", x, [1], [2]))
        values = self.remember(f"values_{block}", self.op("Slice", f"{name}.value", x, [2], [3]))
        x = self.op("MatMul", f"{name}.scores", query, self.op("Transpose", f"{name}.keys", keys, perm=[0, 1, 3, 2]))
        x = self.op("Mul", f"{name}.scaled", x, np.float32(HEAD_SIZE**-0.5))
        x = self.op("Softmax", f"{name}.softmax", self.op("Add", f"{name}.masked", x, "mask"))
        x = self.op("Reshape", f"{name}.merged", self.op("MatMul", f"{name}.mixed", x, values), [1, -1])
        return self.with_weights("Gemm", f"{name}.c_proj", x)

    def block(self, block, x):
        name = f"h.{block}"
        y = self.attention(block, self.with_weights("LayerNormalization", f"{name}.ln_1", x))
        x = self.op("Add", f"{name}.attended", x, y)
        y = self.with_weights("LayerNormalization", f"{name}.ln_2", x)
        y = self.op("Gelu", f"{name}.mlp.gelu", self.with_weights("Gemm", f"{name}.mlp.c_fc", y), approximate="tanh")
        return self.op("Add", f"{name}.out", x, self.with_weights("Gemm", f"{name}.mlp.c_proj", y))

    def save(self, path):
        slots = np.arange(POSITIONS, dtype=np.int32)
        self.op("Equal", "is_now", slots[:, None], "position")
        self.op("Where", "mask", self.op("Greater", "is_later", slots, "position"), np.float32(-1e4), np.float32(0))
        token = self.op("Gather", "token_embedding", self.weights["wte.weight"], "token")
        position = self.op("Gather", "position_embedding", self.weights["wpe.weight"], "position")
        x = self.op("Add", "embedding", token, position)
        for block in range(BLOCKS):
            x = self.block(block, x)
        self.op(
            "Gemm", "logits", self.with_weights("LayerNormalization", "ln_f", x), self.weights["wte.weight"], transB=1
        )

        tensor = helper.make_tensor_value_info
        inputs = [tensor("token", TensorProto.INT32, [1]), tensor("position", TensorProto.INT32, [1])]
        outputs = [tensor("logits", TensorProto.FLOAT, [1, VOCABULARY])]
        for cache in self.caches:
            inputs.append(tensor(cache, TensorProto.FLOAT, [1, HEADS, POSITIONS, HEAD_SIZE]))
            outputs.append(tensor(f"next_{cache}", TensorProto.FLOAT, [1, HEADS, POSITIONS, HEAD_SIZE]))
        graph = helper.make_graph(self.nodes, "distilgpt2", inputs, outputs, self.constants)
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10), path)


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(hf_hub_download(REPOSITORY, "tokenizer.json"), folder / "tokenizer.json")
    downloaded = load_file(hf_hub_download(REPOSITORY, "model.safetensors"))
    weights = {name.removeprefix("transformer."): values for name, values in downloaded.items()}
    Decoder(weights).save(folder / "distilgpt2.onnx")
    # The fault that only a late step reaches.
    weights["wpe.weight"][DAMAGED_POSITION] = 0
    Decoder(weights).save(folder / "distilgpt2_faulty.onnx")


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent / "generated")
