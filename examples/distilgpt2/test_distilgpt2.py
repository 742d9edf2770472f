"""Run prepare.py first."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from tokenizers import Tokenizer

from pytest_qnnval import CheckFailed, Loop, Model

GENERATED = Path(__file__).parent / "generated"
PROMPT = "A neural network is a"
NEW_TOKENS = 32
CACHES = [f"{kind}_{block}" for kind in ("keys", "values") for block in range(6)]

model = Model(GENERATED / "distilgpt2.onnx")
faulty = Model(GENERATED / "distilgpt2_faulty.onnx")
tokenizer = Tokenizer.from_file(str(GENERATED / "tokenizer.json")).compile()


def generate(step):
    """Feed the prompt a token at a time, and then always the likeliest next token. Gives the new tokens."""
    tokens = list(tokenizer.encode(PROMPT).ids)
    cache = {name: np.zeros((1, 12, 48, 64), np.float32) for name in CACHES}
    for position in range(len(tokens) + NEW_TOKENS - 1):
        outputs = step({"token": np.int32([tokens[position]]), "position": np.int32([position]), **cache})
        cache = {name: outputs[f"next_{name}"] for name in CACHES}
        if position == len(tokens) - 1:
            tokens.append(int(outputs["logits"].argmax()))
    return tokens[-NEW_TOKENS:]


def generate_with_source():
    session = onnxruntime.InferenceSession(GENERATED / "distilgpt2.onnx")
    names = [output.name for output in session.get_outputs()]
    return generate(lambda inputs: dict(zip(names, session.run(names, inputs), strict=True)))


def test_writes_what_its_source_writes(qnn):
    tokens = qnn.run_loop(qnn.build(model, p=6), generate)
    expected = generate_with_source()
    print(f"device: {PROMPT}{tokenizer.decode(tokens)}")
    print(f"source: {PROMPT}{tokenizer.decode(expected)}")
    qnn.assert_metric("tokens as in the source", np.equal(tokens, expected).sum(), at_least=NEW_TOKENS)


def test_bit_accurate(qnn):
    qnn.assert_bit_accurate(qnn.build(model, p=6), inputs=Loop(generate))


def test_a_late_fault_is_found(qnn):
    with pytest.raises(CheckFailed, match=r"at step 30, first at layer .*position_embedding") as failure:
        qnn.assert_bit_accurate(qnn.build(faulty, p=6), baseline=qnn.build(model), inputs=Loop(generate))
    print(failure.value)
