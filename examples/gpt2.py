"""GPT-2 in plain NumPy. All tokens come from one compiled loop. Needs `huggingface_hub` and `tokenizers`.

python examples/gpt2.py "Alan Turing theorized that computers would one day become"
"""

import json
import sys
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

import numhlo

MODEL = "openai-community/gpt2"


class Affine:
    def __init__(self, weights, name):
        self.weight, self.bias = weights[f"{name}.weight"], weights[f"{name}.bias"]

    def project(self, x):
        return x @ self.weight + self.bias

    def normalise(self, x):
        centred = x - x.mean(axis=-1, keepdims=True)
        return centred / np.sqrt((centred * centred).mean(axis=-1, keepdims=True) + 1e-5) * self.weight + self.bias


def gelu(x):
    return 0.5 * x * (1 + np.tanh(0.7978845608028654 * (x + 0.044715 * x * x * x)))


def softmax(x):
    shares = np.exp(x - x.max(axis=-1, keepdims=True))
    return shares / shares.sum(axis=-1, keepdims=True)


class Block:
    def __init__(self, weights, name):
        parts = ("ln_1", "attn.c_attn", "attn.c_proj", "ln_2", "mlp.c_fc", "mlp.c_proj")
        self.first_norm, self.attend, self.mix, self.second_norm, self.up, self.down = (
            Affine(weights, f"{name}.{part}") for part in parts
        )

    def __call__(self, x, start, keys, values):
        """`x` has a row for each position from `start` on. Their keys and values are added to the cache."""
        heads, room, width = keys.shape
        count = len(x)
        query, key, value = (
            self.attend.project(self.first_norm.normalise(x)).reshape(count, 3, heads, width).transpose(1, 2, 0, 3)
        )
        positions = start + np.arange(count)
        keys[:, start : start + count], values[:, start : start + count] = key, value
        scores = query @ keys.mT / width**0.5
        attended = softmax(np.where(np.arange(room) <= positions[:, None], scores, -np.inf)) @ values
        x = x + self.mix.project(attended.transpose(1, 0, 2).reshape(x.shape))
        return x + self.down.project(gelu(self.up.project(self.second_norm.normalise(x))))


class GPT2:
    """`weights` and `config` are as on the Hugging Face hub."""

    def __init__(self, weights, config):
        self.tokens, self.positions = weights["wte.weight"], weights["wpe.weight"]
        self.blocks = [Block(weights, f"h.{layer}") for layer in range(config["n_layer"])]
        self.norm = Affine(weights, "ln_f")
        self.heads = config["n_head"]

    def new_cache(self, room):
        shape, dtype = (self.heads, room, self.tokens.shape[1] // self.heads), self.tokens.dtype
        return [(np.zeros(shape, dtype), np.zeros(shape, dtype)) for _ in self.blocks]

    def next_logits(self, tokens, start, cache):
        x = self.tokens[tokens] + self.positions[start : start + len(tokens)]
        for block, (keys, values) in zip(self.blocks, cache, strict=True):
            x = block(x, start, keys, values)
        return self.tokens @ self.norm.normalise(x[-1])


def generate(model, prompt, count):
    """The `count` tokens that follow `prompt`, each the likeliest."""
    if not (len(prompt) and 0 < count <= len(model.positions) - len(prompt)):
        raise ValueError("the prompt and its continuation must not be empty, and must fit the model's context")
    cache = model.new_cache(len(prompt) + count)
    tokens = np.zeros(count, np.int64)
    tokens[0] = np.argmax(model.next_logits(prompt, 0, cache))
    for index in range(count - 1):
        tokens[index + 1] = np.argmax(model.next_logits(tokens[index : index + 1], len(prompt) + index, cache))
    return tokens


def download(name):
    from huggingface_hub import hf_hub_download

    return hf_hub_download(MODEL, name)


def load_weights():
    """The weights and the configuration."""
    return load_file(download("model.safetensors")), json.loads(Path(download("config.json")).read_text())


def load_tokenizer():
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(download("tokenizer.json"))
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # needed from version 1.0 on


def main(text, count=40):
    tokenizer, model = load_tokenizer(), numhlo.to_device(GPT2(*load_weights()))
    tokens = numhlo.compile(generate, strict=True)(model, np.array(tokenizer.encode(text).ids), count)
    print(text + tokenizer.decode(tokens.tolist()))


if __name__ == "__main__":
    main(" ".join(sys.argv[1:]) or sys.exit(__doc__))
