"""Train and quantize the demo's CNN, and write digits.onnx, digits.npy and held_out.npz beside this file.

Needs: pip install torch scikit-learn onnx onnxruntime

The data is "Optical Recognition of Handwritten Digits" (E. Alpaydin and C. Kaynak, 1998, UCI Machine Learning
Repository, CC BY 4.0), as scikit-learn ships it.
"""

import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from onnxruntime.quantization import CalibrationDataReader, quantize
from onnxruntime.quantization.execution_providers.qnn import get_qnn_qdq_config
from sklearn.datasets import load_digits
from torch import nn

HERE = Path(__file__).parent
HELD_OUT = 297


def convolution(inputs, outputs, stride=1):
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs))


class Residual(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.first, self.second = convolution(channels, channels), convolution(channels, channels)

    def forward(self, x):
        return torch.relu(x + self.second(torch.relu(self.first(x))))


class Digits(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.block1 = convolution(1, 8), Residual(8)
        self.down, self.block2 = convolution(8, 16, stride=2), Residual(16)
        self.head = nn.Linear(16, 10)

    def forward(self, x):
        x = self.block1(torch.relu(self.stem(x)))
        x = self.block2(torch.relu(self.down(x)))
        return self.head(nn.functional.adaptive_avg_pool2d(x, 1).flatten(1))


class Calibration(CalibrationDataReader):
    def __init__(self, images):
        self.feeds = ({"image": image[None]} for image in images)

    def get_next(self):
        return next(self.feeds, None)


def train(images, labels):
    torch.manual_seed(0)
    network = Digits()
    optimizer = torch.optim.Adam(network.parameters(), 5e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 30)
    for _ in range(30):
        for batch in torch.randperm(len(images)).split(50):
            optimizer.zero_grad()
            nn.functional.cross_entropy(network(images[batch]), labels[batch]).backward()
            optimizer.step()
        schedule.step()
    return network.eval()


def main():
    digits = load_digits()
    images = (digits.images[:, None] / 16).astype(np.float32)
    network = train(torch.from_numpy(images[:-HELD_OUT]), torch.from_numpy(digits.target[:-HELD_OUT]))
    with tempfile.TemporaryDirectory() as folder:
        exported = f"{folder}/float.onnx"
        example = (torch.from_numpy(images[:1]),)
        torch.onnx.export(network, example, exported, input_names=["image"], output_names=["logits"], dynamo=False)
        quantize(exported, HERE / "digits.onnx", get_qnn_qdq_config(exported, Calibration(images[:300])))

    images, labels = images[-HELD_OUT:], digits.target[-HELD_OUT:]
    session = onnxruntime.InferenceSession(HERE / "digits.onnx")
    answers = [session.run(None, {"image": image[None]})[0].argmax() for image in images]
    print(f"quantized accuracy on {HELD_OUT} held-out digits: {np.mean(answers == labels):.1%}")
    np.save(HERE / "digits.npy", np.stack([images[labels == digit][:1] for digit in (2, 0, 4, 7)]))
    np.savez_compressed(HERE / "held_out.npz", pixels=np.uint8(images * 16), labels=np.uint8(labels))


if __name__ == "__main__":
    main()
