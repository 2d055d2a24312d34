"""GPT-2 and ResNet-18 with their real weights, beside NumPy, JAX and, if it is installed, PyTorch.

python benchmarks/models.py [gpt2] [resnet18] [--quick]

With --quick the models are tiny and random, and nothing is downloaded.
"""

import functools
import importlib.util
import sys
import time
from pathlib import Path

import model_references as references
import numpy as np

import numhlo

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
import gpt2
import resnet18


def compare(title, engines, rounds, *args):
    """The engines take turns, so that a noisy machine treats all alike."""
    results, times = {}, {name: [] for name in engines}
    for _ in range(1 + rounds):
        for name, engine in engines.items():
            start = time.perf_counter()
            results[name] = np.asarray(engine(*args))
            times[name].append(time.perf_counter() - start)
    print(title)
    for name, (first, *warm) in times.items():
        ratio, error = min(warm) / min(times["numhlo"][1:]), np.abs(results[name] - results["NumPy"]).max()
        print(f"  {name:<8} first {first:6.2f} s  warm {1e3 * min(warm):8.1f} ms  x{ratio:5.2f}  off by {error:.1g}")


def ours(function, model):
    compiled = functools.partial(numhlo.compile(function, strict=True), numhlo.to_device(model))
    return {"numhlo": compiled, "NumPy": functools.partial(function, model)}


def run_gpt2(rng, quick):
    weights, config = references.random_gpt2_weights(rng) if quick else gpt2.load_weights()
    engines = ours(gpt2.generate, gpt2.GPT2(weights, config)) | {"JAX": references.gpt2_in_jax(weights, config)}
    compare("GPT-2: 32 tokens after 10", engines, 3, rng.integers(len(weights["wte.weight"]), size=10), 32)


def run_resnet18(rng, quick):
    weights = references.random_resnet_weights(rng) if quick else resnet18.load_weights()
    engines = ours(resnet18.classify, resnet18.ResNet18(weights)) | {"JAX": references.resnet_in_jax(weights)}
    if importlib.util.find_spec("torch"):
        engines["PyTorch"] = references.resnet_in_torch(weights)
    for batch, size in [(1, 32)] if quick else [(1, 224), (8, 224)]:
        compare(f"ResNet-18: batch of {batch}", engines, 5, rng.standard_normal((batch, size, size, 3), np.float32))


if __name__ == "__main__":
    runs = {"gpt2": run_gpt2, "resnet18": run_resnet18}
    for chosen in [name for name in runs if name in sys.argv] or runs:
        runs[chosen](np.random.default_rng(0), "--quick" in sys.argv)
