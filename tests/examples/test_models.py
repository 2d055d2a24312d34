"""GPT-2 and ResNet-18. The slow tests download their weights."""

import math
import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import numhlo

ROOT = Path(__file__).parents[2]


def load(path):
    return SimpleNamespace(**runpy.run_path(str(ROOT / path)))


gpt2, resnet18 = load("examples/gpt2.py"), load("examples/resnet18.py")
references = load("benchmarks/model_references.py")


def downloaded(fetch):
    pytest.importorskip("huggingface_hub")
    try:
        return fetch()
    except OSError as error:
        pytest.skip(f"the hub cannot be reached: {error}")


def moved_per_token(hlo, least):
    """The loop's copies and transpositions of at least that many elements."""
    names = set(re.findall(r"body=(%[\w.-]+)", hlo))  # products may have loops of their own
    body = "\n".join(hlo.partition(f"\n{name} (")[2].partition("\n}")[0] for name in names)
    assert "dynamic-update-slice" in body
    found = re.findall(r"^ *(%\S*(?:copy|transpose)\S*) = \w+\[([\d,]+)\]", body, re.MULTILINE)
    return [line for line in found if math.prod(map(int, line[1].split(","))) >= least]


def test_tiny_gpt2():
    weights, config = references.random_gpt2_weights(np.random.default_rng(0), width=128)
    model, prompt = gpt2.GPT2(weights, config), np.array([3, 1, 4, 1, 5])
    tokens = gpt2.generate(model, prompt, 20)
    assert len(set(tokens)) > 3
    without_cache = model.next_logits(np.append(prompt, tokens[:-1]), 0, model.new_cache(24))
    assert without_cache.argmax() == tokens[-1]
    compiled, on_device = numhlo.compile(gpt2.generate, strict=True), numhlo.to_device(model)
    assert compiled(on_device, prompt, 20).tolist() == tokens.tolist()
    if on_device.tokens.device.platform == "cpu":
        assert moved_per_token(compiled.lower(on_device, prompt, 20).optimized_hlo, 25 * 128) == []


def test_tiny_resnet18():
    rng = np.random.default_rng(0)
    weights, images = references.random_resnet_weights(rng), rng.standard_normal((2, 40, 33, 3), np.float32)
    model, expected = resnet18.ResNet18(weights), references.resnet_in_jax(weights)(images)
    for classify in (resnet18.classify, numhlo.compile(resnet18.classify, strict=True)):
        np.testing.assert_allclose(classify(model, images), expected, atol=1e-4)


@pytest.mark.slow
def test_real_gpt2():
    pytest.importorskip("tokenizers")
    tokenizer, model = downloaded(gpt2.load_tokenizer), gpt2.GPT2(*downloaded(gpt2.load_weights))
    prompt = np.array(tokenizer.encode("Alan Turing theorized that computers would one day become").ids)
    compiled, on_device = numhlo.compile(gpt2.generate, strict=True), numhlo.to_device(model)
    tokens = compiled(on_device, prompt, 40).tolist()
    assert tokens == gpt2.generate(model, prompt, 40).tolist()
    assert tokenizer.decode(tokens).startswith(" the most powerful machines on the planet.")
    if on_device.tokens.device.platform == "cpu":
        assert moved_per_token(compiled.lower(on_device, prompt, 40).optimized_hlo, 50 * 768) == []


@pytest.mark.slow
def test_real_resnet18():
    pytest.importorskip("torch")
    pytest.importorskip("PIL")
    photos = pytest.importorskip("sklearn.datasets").load_sample_images().filenames
    weights, images = downloaded(resnet18.load_weights), np.stack([resnet18.read_image(path) for path in photos])
    model, expected = resnet18.ResNet18(weights), references.resnet_in_torch(weights)(images)
    for classify in (resnet18.classify, numhlo.compile(resnet18.classify, strict=True)):
        np.testing.assert_allclose(classify(model, images), expected, rtol=0, atol=1e-3)
