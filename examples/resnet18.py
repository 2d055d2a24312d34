"""ResNet-18 with ImageNet weights, in NumPy and `numhlo.ops`. Needs `huggingface_hub`, and Pillow to read images.

python examples/resnet18.py photo.jpg
"""

import sys

import numpy as np
from safetensors.numpy import load_file

import numhlo
from numhlo import ops

MODEL = "timm/resnet18.a1_in1k"
MEAN, DEVIATION = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


class Convolution:
    """A convolution and the batch normalisation after it, which in inference is only a scale and a shift."""

    def __init__(self, weights, name, norm, stride=1):
        scale = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + 1e-5)
        self.kernel = np.ascontiguousarray(weights[f"{name}.weight"].transpose(2, 3, 1, 0) * scale)
        self.bias = weights[f"{norm}.bias"] - weights[f"{norm}.running_mean"] * scale
        self.stride = stride

    def __call__(self, x):
        return ops.conv(x, self.kernel, self.stride, len(self.kernel) // 2) + self.bias


class Block:
    def __init__(self, weights, name):
        shrinks = f"{name}.downsample.0.weight" in weights
        self.first = Convolution(weights, f"{name}.conv1", f"{name}.bn1", 2 if shrinks else 1)
        self.second = Convolution(weights, f"{name}.conv2", f"{name}.bn2")
        self.shortcut = Convolution(weights, f"{name}.downsample.0", f"{name}.downsample.1", 2) if shrinks else None

    def __call__(self, x):
        change = self.second(np.maximum(self.first(x), 0))
        return np.maximum(change + (x if self.shortcut is None else self.shortcut(x)), 0)


class ResNet18:
    """`weights` has PyTorch's names and layouts."""

    def __init__(self, weights):
        self.stem = Convolution(weights, "conv1", "bn1", 2)
        self.blocks = [Block(weights, f"layer{stage}.{block}") for stage in (1, 2, 3, 4) for block in (0, 1)]
        self.head, self.bias = np.ascontiguousarray(weights["fc.weight"].T), weights["fc.bias"]


def classify(model, images):
    """The logits of normalised images (batch, height, width, 3)."""
    x = ops.reduce_window(model.stem(images), "max", (1, 3, 3, 1), (1, 2, 2, 1), (0, 1, 1, 0))
    x = np.maximum(x, 0)
    for block in model.blocks:
        x = block(x)
    return x.mean(axis=(1, 2)) @ model.head + model.bias


def load_weights():
    from huggingface_hub import hf_hub_download

    return load_file(hf_hub_download(MODEL, "model.safetensors"))


def read_image(path):
    from PIL import Image, ImageOps

    with Image.open(path) as image:
        square = ImageOps.fit(image.convert("RGB"), (224, 224))
    return (np.asarray(square, np.float32) / 255 - MEAN) / DEVIATION


def main(paths):
    images = np.stack([read_image(path) for path in paths])
    model = numhlo.to_device(ResNet18(load_weights()))
    logits = numhlo.to_numpy(numhlo.compile(classify, strict=True)(model, images))
    for path, row in zip(paths, logits, strict=True):
        shares = np.exp(row - row.max())
        best = [f"{index} ({shares[index] / shares.sum():.0%})" for index in np.argsort(-row)[:3]]
        print(f"{path}: ImageNet classes {', '.join(best)}")


if __name__ == "__main__":
    main(sys.argv[1:] or sys.exit(__doc__))
