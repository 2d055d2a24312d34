"""Well-known networks, from `numhlo.nn`'s layers and plain classes. Run it to see their summaries."""

import itertools

import numpy as np

from numhlo import nn


def mlp(sizes, rng):
    *hidden, last = itertools.pairwise(sizes)
    return nn.Sequential(*(nn.Dense(*pair, nn.gelu, rng=rng) for pair in hidden), nn.Dense(*last, rng=rng))


def conv_with_norm(inputs, outputs, kernel, stride, activation, rng):
    options = {"stride": stride, "padding": kernel // 2, "bias": False, "init": nn.initialisers.he_normal}
    return nn.Conv(inputs, outputs, kernel, rng=rng, **options), nn.BatchNorm(outputs, activation)


class ResidualBlock:
    def __init__(self, inputs, outputs, rng):
        stride = outputs // inputs
        self.body = nn.Sequential(
            *conv_with_norm(inputs, outputs, 3, stride, nn.relu, rng),
            *conv_with_norm(outputs, outputs, 3, 1, None, rng),
        )
        self.shortcut = nn.Sequential(*conv_with_norm(inputs, outputs, 1, stride, None, rng)) if stride > 1 else None

    def __call__(self, x):
        return nn.relu(self.body(x) + (x if self.shortcut is None else self.shortcut(x)))


def resnet(rng, blocks=3, width=16, classes=10):
    """ResNet-20, with the default three blocks in each of its three stages."""
    widths = [width, *(width * factor for factor in (1, 2, 4) for _ in range(blocks))]
    return nn.Sequential(
        *conv_with_norm(3, width, 3, 1, nn.relu, rng),
        *(ResidualBlock(*pair, rng) for pair in itertools.pairwise(widths)),
        nn.GlobalAvgPool(),
        nn.Dense(widths[-1], classes, rng=rng),
    )


def conv_mixer(rng, width=64, depth=4, kernel=5, patch=2, classes=10):
    layers = [nn.Conv(3, width, patch, nn.gelu, stride=patch, rng=rng), nn.BatchNorm(width)]
    for _ in range(depth):
        across_space = nn.Conv(width, width, kernel, nn.gelu, padding="same", groups=width, rng=rng)
        across_channels = nn.Conv(width, width, 1, nn.gelu, rng=rng)
        layers += [nn.Residual(across_space, nn.BatchNorm(width)), across_channels, nn.BatchNorm(width)]
    return nn.Sequential(*layers, nn.GlobalAvgPool(), nn.Dense(width, classes, rng=rng))


class Transformer:
    """Predicts each next token. Its output layer is tied to its embedding."""

    def __init__(self, vocabulary, length, width, heads, depth, rng):
        self.tokens = nn.Embedding(vocabulary, width, rng=rng)
        self.positions = rng.normal(0, 0.02, (length, width)).astype(np.float32)
        blocks = []
        for _ in range(depth):
            attention = nn.MultiHeadAttention(width, heads, causal=True, rng=rng)
            blocks += [
                nn.Residual(nn.LayerNorm(width), attention),
                nn.Residual(nn.LayerNorm(width), *mlp((width, 4 * width, width), rng)),
            ]
        self.blocks = nn.Sequential(*blocks, nn.LayerNorm(width))

    def __call__(self, tokens):
        return self.tokens.logits(self.blocks(self.tokens(tokens) + self.positions[: tokens.shape[-1]]))


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    for model in (resnet(rng), conv_mixer(rng), Transformer(256, 64, 128, 4, 2, rng)):
        print(nn.summary(model), end="\n\n")
