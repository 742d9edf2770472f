"""Fetch the pretrained Xenova/all-MiniLM-L6-v2 (Apache-2.0), tokenize some sentences, and quantize it to 16 bits.

Needs: pip install huggingface-hub 'tokenizers>=1'
"""

import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnx import numpy_helper
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize
from onnxruntime.quantization.execution_providers.qnn import get_qnn_qdq_config, qnn_preprocess_model
from onnxruntime.tools.onnx_model_utils import fix_output_shapes, make_dim_param_fixed, optimize_model
from tokenizers import Padding, Tokenizer, Truncation

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
DIMS = {"batch_size": 1, "sequence_length": 32}
MASK = -100.0
# The fault that judging layers alone should rank first: one range that clips most of its values.
BAD_RANGE = {"/encoder/layer.3/attention/self/MatMul_1_output_0": [{"rmin": np.float32(-0.1), "rmax": np.float32(0.1)}]}
SENTENCES = {
    "cat": "The cat is asleep on the warm windowsill.",
    "kitten": "A kitten naps in the sun by the window.",
    "brakes": "Check the brake fluid before a long drive through the mountains, and top it up if it is low.",
    "invoice": "The invoice is due on Friday.",
}
CALIBRATION = (
    "Rain is expected in the north tomorrow.",
    "Where is the nearest charging station?",
    "She plays the cello in a small orchestra, and teaches two evenings a week at the school across the river.",
    "Turn left.",
    "The dog chased a ball across the garden.",
    "Prices rose by 3.2% last year, mostly because of energy, while wages stayed nearly where they had been.",
    "I would like to book a table for four people.",
    "Restart the phone if the update does not finish.",
)


def tokenize(sentences):
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.truncation = Truncation(DIMS["sequence_length"])
    tokenizer.padding = Padding(length=DIMS["sequence_length"])
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    return [
        {name: np.array([getattr(encoded, field)], np.int64) for name, field in fields.items()}
        for encoded in tokenizer.compile().encode_batch(list(sentences))
    ]


class Calibration(CalibrationDataReader):
    def __init__(self):
        self.feeds = iter(tokenize(CALIBRATION))

    def get_next(self):
        return next(self.feeds, None)


def write_quantizable(downloaded, path):
    """Fixed shapes, fused LayerNorm and GELU, and a mask that leaves 16 bits for the scores that it is added to."""
    model = onnx.version_converter.convert_version(onnx.load(downloaded), 21)
    for name, size in DIMS.items():
        make_dim_param_fixed(model.graph, name, size)
    fix_output_shapes(model)
    constants = (each.t for node in model.graph.node for each in node.attribute if each.name == "value")
    for tensor in (*constants, *model.graph.initializer):
        values = numpy_helper.to_array(tensor)
        if values.dtype == np.float32 and values.size == 1 and values < -1e30:
            tensor.CopyFrom(numpy_helper.from_array(np.full_like(values, MASK), tensor.name))
    onnx.save(model, path)
    optimize_model(path, folded := path.with_suffix(".folded.onnx"))
    if not qnn_preprocess_model(folded, path, fuse_layernorm=True):
        folded.replace(path)
    folded.unlink(missing_ok=True)


def main(folder):
    (folder / "sentences").mkdir(parents=True, exist_ok=True)
    for name, feeds in zip(SENTENCES, tokenize(SENTENCES.values()), strict=True):
        np.savez(folder / "sentences" / f"{name}.npz", **feeds)
    downloaded = shutil.copyfile(hf_hub_download(REPOSITORY, "onnx/model.onnx"), folder / "minilm.onnx")
    write_quantizable(downloaded, source := folder / "minilm_float.onnx")
    for name, overrides in (("minilm_a16.onnx", None), ("minilm_bad_range.onnx", BAD_RANGE)):
        types = {"activation_type": QuantType.QUInt16, "weight_type": QuantType.QUInt8}
        quantize(source, folder / name, get_qnn_qdq_config(source, Calibration(), init_overrides=overrides, **types))


if __name__ == "__main__":
    main(Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent / "generated")
